use serde_json::{Value, json};

use super::*;
use crate::model::observation::builder::yaml;

/// `path`, or `path?` if it is undecided, for each difference.
fn differing(tree: &str, value: &str) -> Vec<String> {
    let differences = Tree::parse(&yaml(tree))
        .unwrap()
        .differences(&yaml(value), &Scope::default())
        .unwrap();
    differences
        .into_iter()
        .map(|own| own.path + if own.is_undecided { "?" } else { "" })
        .collect()
}

fn value_of(source: &str) -> Result<Value, Stop> {
    source.parse::<Expression>().unwrap().evaluate(
        &Value::Null,
        &Scope::default().with("n", 3).with("list", json!([1, 2])),
    )
}

#[test]
fn trees_match_as_chainsaws_do() {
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
        assert_eq!(differing(tree, value), *expected, "{tree} on {value}");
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
            "[trim_space(' a '), to_upper('a'), trim('xax', 'x'), trim_prefix('ab', 'a'), concat('a', 'b')]",
            json!(["a", "A", "a", "b", "ab"]),
        ),
        (
            "[split('a,b,c', ',', `1`), replace_all('aa', 'a', 'b'), replace('aa', 'a', 'b', `1`)]",
            json!([["a", "b,c"], "bb", "ba"]),
        ),
        (
            "[wildcard('a?*', 'abc'), pattern_match('b*', 'abc'), regex_match('^[0-9]$', $n)]",
            json!([true, false, true]),
        ),
        (
            "[json_parse('[1]'), parse_yaml('a: yes'), base64_decode(base64_encode('x'))]",
            json!([[1], {"a": true}, "x"]),
        ),
        (
            "[semver_compare('1.2.3', '>= 1.2.0 <2.0.0'), semver_compare('1.2.3', '<1.0.0 || >3.0.0')]",
            json!([true, false]),
        ),
        (
            "[at($list, `1`), lookup({a: $n}, 'a'), from_items(items({a: $n})), label_match({a: 'x'}, {a: 'y'})]",
            json!([2, 3, {"a": 3}, false]),
        ),
        (
            "x_metrics_decode('up{job=\"a\"} 1 5')",
            json!([{"metric": {"__name__": "up", "job": "a"}, "value": 1.0, "timestamp": 5}]),
        ),
    ];
    for (source, expected) in cases {
        assert_eq!(value_of(source), Ok(expected), "{source}");
    }
    for source in ["$n / `0`", "'a' + $n", "$other", "trim_space($n)"] {
        assert!(
            matches!(value_of(source), Err(Stop::Invalid(_))),
            "{source}"
        );
    }
}

#[test]
fn an_expression_asks_the_cluster_and_is_evaluated_again_with_the_answer() {
    let (expression, mut scope) = (
        "x_k8s_list(`null`, 'v1', 'Node').items"
            .parse::<Expression>()
            .unwrap(),
        Scope::default(),
    );
    let Err(Stop::Asks(question)) = expression.evaluate(&Value::Null, &scope) else {
        panic!("it did not ask")
    };
    assert_eq!(question.arguments, ["v1", "Node"]);
    scope.answer(&question, json!({"items": [1]}));
    assert_eq!(expression.evaluate(&Value::Null, &scope), Ok(json!([1])));
}

#[test]
fn a_secrets_values_are_not_shown() {
    let (tree, secret) = (
        yaml("{data: {a: hunter1, (b == 'x'): true}}"),
        yaml("{kind: Secret, data: {a: hunter2, b: hunter3}}"),
    );
    let told = Difference::list(
        &Tree::parse(&tree)
            .unwrap()
            .differences(&secret, &Scope::default())
            .unwrap(),
    );
    assert!(
        told.contains("data.a") && !told.contains("hunter"),
        "{told}"
    );
}

fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
    match random.usize(if depth == 0 { 0..3 } else { 1..6 }) {
        0 => random.bool().into(),
        1 => random.i64(-3..3).into(),
        2 => random
            .choice(["a", "b c", "", "x->y", "(a)", "~.a"])
            .unwrap()
            .into(),
        3 => (0..random.usize(0..4))
            .map(|_| random_value(random, depth - 1))
            .collect(),
        _ => (0..random.usize(1..4))
            .map(|index| (format!("k{index}"), random_value(random, depth - 1)))
            .collect(),
    }
}

/// A tree that the value matches, with fields left out and keys spelled in each way.
fn random_tree(random: &mut fastrand::Rng, value: &Value) -> Value {
    match value {
        Value::String(text) if !text.is_empty() => format!("\\{text}\\").into(),
        Value::Array(items) => items.iter().map(|item| random_tree(random, item)).collect(),
        Value::Object(fields) => {
            let entries = fields.iter().filter_map(|(key, field)| {
                let spellings = [
                    key.clone(),
                    format!("({key})"),
                    format!("\\{key}\\"),
                    format!("{key}->bound"),
                ];
                random.usize(0..4).ne(&0).then(|| {
                    (
                        random.choice(spellings).unwrap(),
                        random_tree(random, field),
                    )
                })
            });
            entries.collect()
        }
        other if random.bool() => format!("(`{other}`)").into(),
        other => other.clone(),
    }
}

#[test]
fn a_part_of_a_value_matches_it_until_any_one_leaf_is_changed() {
    for seed in 0..500 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let value = random_value(random, 4);
        let tree = random_tree(random, &value);
        let count = |tree: &Value| {
            Tree::parse(tree)
                .unwrap()
                .differences(&value, &Scope::default())
                .unwrap()
                .len()
        };
        assert_eq!(count(&tree), 0, "seed {seed}: {tree} on {value}");
        for (path, _) in crate::util::json::leaves(&tree) {
            let mut changed = tree.clone();
            crate::util::json::set(
                &mut changed,
                &path,
                random
                    .choice([json!("other"), json!(99), json!({"absent": 1})])
                    .unwrap(),
            );
            assert_eq!(count(&changed), 1, "seed {seed}: {changed} on {value}");
        }
    }
}
