//! Tests of matching and evaluation, on examples and on random values.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{Difference, EvaluationError, Expression, Scope, Tree};
use crate::model::observation::builder::yaml;
use crate::util::json::{leaves, set};

fn differences(tree: &Value, value: &Value) -> Vec<Difference> {
    let tree = Tree::parse(tree).unwrap();
    tree.differences(value, &Scope::default()).unwrap()
}

/// Returns the path of each difference, followed by `?` if the difference is undecided.
fn differing_paths(tree: &str, value: &str) -> Vec<String> {
    differences(&yaml(tree), &yaml(value))
        .into_iter()
        .map(|difference| difference.path + if difference.is_undecided { "?" } else { "" })
        .collect()
}

/// Evaluates an expression with `$n` set to 3 and `$list` to `[1, 2]`.
fn evaluate(source: &str) -> Result<Value, EvaluationError> {
    let expression: Expression = source.parse().unwrap();
    let scope = Scope::default().with("n", 3).with("list", json!([1, 2]));
    expression.evaluate(&Value::Null, &scope)
}

#[test]
fn trees_match_as_in_chainsaw() {
    // Each case is a tree, a value, and the paths at which they differ.
    let cases: &[(&str, &str, &[&str])] = &[
        ("{a: 1}", "{a: 1.0, b: 2}", &[]),
        ("{a: {b: 1}}", "{a: {b: 2}}", &["a.b"]),
        ("{a: null}", "{}", &["a"]),
        ("{(a): null}", "{}", &[]),
        ("{a: {}}", "{a: 0}", &[]),
        ("{a: {}}", "{a: null}", &["a"]),
        ("{a: {b: 1}}", "{a: 1}", &["a.b?"]),
        ("{a: '1'}", "{a: 1}", &["a?"]),
        ("{a: [1]}", "{a: [1, 2]}", &["a"]),
        ("{a: [1, 2]}", "{a: [2, 1]}", &["a[0]", "a[1]"]),
        ("{a: '*'}", "{a: x}", &["a"]),
        ("{a: (`2`)}", "{a: 2}", &[]),
        ("{a: '(@ > `1`)'}", "{a: 2}", &["a?"]),
        ("{'~.a': {b: 1}}", "{a: [{b: 1}, {b: 2}]}", &["a[1].b"]),
        ("{'~.a': 1}", "{a: []}", &[]),
        ("{'~.(a)': 1}", "{}", &["(a)?"]),
        ("{'~k.a': ($k)}", "{a: {x: x, z: w}}", &["a[\"z\"]"]),
        ("{'(a)->own': {b: ($own.c)}}", "{a: {b: 1, c: 1}}", &[]),
        ("{'(a)->own': {}, z: ($own)}", "{a: 1, z: 1}", &["z?"]),
        (r"{'\(a)\': '\(b)\'}", "{(a): (b)}", &[]),
        (
            "{'(a == `0`)': true, '(b == true)': true}",
            "{a: 0, b: true}",
            &[],
        ),
        ("{'(b == true)': true}", "{}", &["(b == true)"]),
        ("{'(length(a) > `0`)': true}", "{}", &["(length(a) > `0`)?"]),
    ];
    for (tree, value, expected) in cases {
        assert_eq!(differing_paths(tree, value), *expected, "{tree} on {value}");
    }
}

#[test]
fn expressions_have_their_values() {
    let cases = [
        ("$n + `1` * `2` - `4` / `2`", json!(3)),
        ("($n + `1`) * `2` == `8` && $n % `2` != `0`", json!(true)),
        (
            "[$list[-1], $list[*] | length(@) + `1`, `7` // `2`, 'a+b']",
            json!([2, 3, 3, "a+b"]),
        ),
        (
            "let $m = $n - `1` in {double: $m * `2`}",
            json!({"double": 4}),
        ),
        (
            "[to_string($n / `2`), to_string(sum([`1`, `2`])), to_string([`1`])]",
            json!(["1.5", "3", "[1]"]),
        ),
        (
            "['héllo'[0:2], 'abc'[::-1], 'a'[1:], `[1, 2, 3]`[1:], $n[1:]]",
            json!(["hé", "cba", "", [2, 3], null]),
        ),
        (
            "[`[1, 2]`[1::2147483647], `[{}, {\"a\": 2}]`[1::2147483647].a]",
            json!([[2], [2]]),
        ),
        (
            "[trim_space(' a '), to_upper('a'), trim('xax', 'x'), \
             trim_prefix('ab', 'a'), concat('a', 'b')]",
            json!(["a", "A", "a", "b", "ab"]),
        ),
        (
            "[split('a,b,c', ',', `1`), replace_all('aa', 'a', 'b'), \
             replace('aa', 'a', 'b', `1`)]",
            json!([["a", "b,c"], "bb", "ba"]),
        ),
        (
            "[wildcard('a?*', 'abc'), pattern_match('b*', 'abc'), \
             regex_match('^[0-9]$', $n)]",
            json!([true, false, true]),
        ),
        (
            "[json_parse('[1]'), parse_yaml('a: yes'), base64_decode(base64_encode('x'))]",
            json!([[1], {"a": true}, "x"]),
        ),
        (
            "[semver_compare('1.2.3', '>= 1.2.0 <2.0.0'), \
             semver_compare('1.2.3', '<1.0.0 || >3.0.0')]",
            json!([true, false]),
        ),
        (
            "[at($list, `1`), lookup({a: $n}, 'a'), from_items(items({a: $n})), \
             label_match({a: 'x'}, {a: 'y'})]",
            json!([2, 3, {"a": 3}, false]),
        ),
        (
            "x_metrics_decode('up{job=\"a\"} 1 5')",
            json!([{
                "metric": {"__name__": "up", "job": "a"},
                "value": 1.0,
                "timestamp": 5,
            }]),
        ),
    ];
    for (source, expected) in cases {
        assert_eq!(evaluate(source), Ok(expected), "{source}");
    }

    for source in ["$n / `0`", "'a' + $n", "$other", "trim_space($n)"] {
        assert!(
            matches!(evaluate(source), Err(EvaluationError::Invalid(_))),
            "{source}"
        );
    }
}

#[test]
fn an_expression_asks_the_cluster_and_is_evaluated_again_with_the_answer() {
    let expression: Expression = "x_k8s_list(`null`, 'v1', 'Node').items".parse().unwrap();
    let mut scope = Scope::default();

    let Err(EvaluationError::NeedsCluster(question)) = expression.evaluate(&Value::Null, &scope)
    else {
        panic!("it did not ask")
    };
    assert_eq!(question.arguments, ["v1", "Node"]);

    scope.record_answer(&question, json!({"items": [1]}));
    assert_eq!(expression.evaluate(&Value::Null, &scope), Ok(json!([1])));
}

#[test]
fn secret_values_are_not_shown() {
    let tree = yaml("{data: {a: hunter1, (b == 'x'): true}}");
    let secret = yaml("{kind: Secret, data: {a: hunter2, b: hunter3}}");

    let message = Difference::format_list(&differences(&tree, &secret));
    assert!(
        message.contains("data.a") && !message.contains("hunter"),
        "{message}"
    );
}

/// Makes a value of at most `depth` levels, some of whose strings look like Chainsaw's syntax.
fn random_value(rng: &mut Rng, depth: usize) -> Value {
    let shapes = if depth == 0 { 0..3 } else { 1..6 };
    match rng.usize(shapes) {
        0 => rng.bool().into(),
        1 => rng.i64(-3..3).into(),
        2 => rng
            .choice(["a", "b c", "", "x->y", "(a)", "~.a"])
            .unwrap()
            .into(),
        3 => (0..rng.usize(0..4))
            .map(|_| random_value(rng, depth - 1))
            .collect(),
        _ => (0..rng.usize(1..4))
            .map(|index| (format!("k{index}"), random_value(rng, depth - 1)))
            .collect(),
    }
}

/// Makes a tree that the value matches. It leaves out some fields, and writes keys in every syntax.
fn random_matching_tree(rng: &mut Rng, value: &Value) -> Value {
    match value {
        Value::String(text) if !text.is_empty() => format!("\\{text}\\").into(),
        Value::Array(items) => items
            .iter()
            .map(|item| random_matching_tree(rng, item))
            .collect(),
        Value::Object(fields) => {
            let mut entries = Map::new();
            for (name, field) in fields {
                let is_left_out = rng.usize(0..4) == 0;
                if is_left_out {
                    continue;
                }
                let equivalent_keys = [
                    name.clone(),
                    format!("({name})"),
                    format!("\\{name}\\"),
                    format!("{name}->bound"),
                ];
                let key = rng.choice(equivalent_keys).unwrap();
                entries.insert(key, random_matching_tree(rng, field));
            }
            Value::Object(entries)
        }
        other if rng.bool() => format!("(`{other}`)").into(),
        other => other.clone(),
    }
}

#[test]
fn a_part_of_a_value_matches_it_until_any_one_leaf_is_changed() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let value = random_value(&mut rng, 4);
        let tree = random_matching_tree(&mut rng, &value);
        let count = differences(&tree, &value).len();
        assert_eq!(count, 0, "seed {seed}: {tree} on {value}");

        for (path, _) in leaves(&tree) {
            let replacements = [json!("other"), json!(99), json!({"absent": 1})];
            let mut changed = tree.clone();
            set(&mut changed, &path, rng.choice(replacements).unwrap());
            let count = differences(&changed, &value).len();
            assert_eq!(count, 1, "seed {seed}: {changed} on {value}");
        }
    }
}
