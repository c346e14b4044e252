//! Feeds each parser seeded mutations of valid input, none of which may make it panic. Set
//! `LANDFALL_FUZZ_ROUNDS` for a longer run.

use std::collections::{BTreeSet, HashSet};
use std::fmt::{Debug, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::str::FromStr;

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::cluster::read::{Extent, Source};
use crate::k8s::quantity::Quantity;
use crate::k8s::selector::Selector;
use crate::k8s::taint::Taint;
use crate::load;
use crate::model::assertion::{Scope, Tree};
use crate::model::plan::{ClusterHints, LabelEdit, LabelRule, TaintEdit, WorkloadName};
use crate::util::runtime::runtime;

const DEFAULT_ROUNDS: u64 = 3000;
/// A parser that reads files is slower, so it gets fewer rounds by this factor.
const FILE_ROUNDS_DIVISOR: u64 = 10;

/// What a mutation may insert, separated by white space.
const TOKENS: &str = r#"
    = == ! != : , ( ) [ ] { } - -> ~ . / \ | " ' ` $ @ * & e E 0 -1
    9999999999999999999999999999999999999999 e999999999 e-999 Ei n in notin é 𝄞 null true
    NoExecute ${{ }} &a *a <<: --- ? :: // % ||
"#;
/// The tokens that [`TOKENS`] can't hold.
const BLANK_TOKENS: [&str; 4] = [" ", "\n", "\0", ""];

fn configured_rounds() -> u64 {
    match std::env::var("LANDFALL_FUZZ_ROUNDS") {
        Ok(rounds) => rounds.parse().unwrap(),
        Err(_) => DEFAULT_ROUNDS,
    }
}

/// Picks a sample and makes up to three edits. Each replaces a few characters with a token, or with
/// a fragment of a sample.
fn mutate(rng: &mut Rng, samples: &[&str], tokens: &[&str]) -> String {
    let mut text: Vec<char> = rng.choice(samples).unwrap().chars().collect();
    for _ in 0..rng.usize(0..4) {
        let start = rng.usize(..=text.len());
        let end = text.len().min(start + rng.usize(..4));

        let other_sample = rng.choice(samples).unwrap();
        let fragment = other_sample
            .chars()
            .skip(rng.usize(..60))
            .take(rng.usize(..20));
        let replacement: String = if rng.u8(..4) == 0 {
            fragment.collect()
        } else {
            (*rng.choice(tokens).unwrap()).into()
        };
        text.splice(start..end, replacement.chars());
    }
    text.into_iter().collect()
}

/// Asserts that `accepts` never panics, and that it accepts some mutations and rejects others.
#[track_caller]
fn fuzz_for_rounds(rounds: u64, samples: &[&str], accepts: impl Fn(&str) -> bool) {
    let tokens: Vec<&str> = TOKENS.split_whitespace().chain(BLANK_TOKENS).collect();
    let mut verdicts = HashSet::new();
    for seed in 0..rounds {
        let text = mutate(&mut Rng::with_seed(seed), samples, &tokens);
        let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| accepts(&text))) else {
            panic!("on {text:?}");
        };
        verdicts.insert(is_accepted);
    }
    assert_eq!(verdicts.len(), 2);
}

/// Fuzzes a parser of strings.
#[track_caller]
fn fuzz(samples: &[&str], accepts: impl Fn(&str) -> bool) {
    fuzz_for_rounds(configured_rounds(), samples, accepts);
}

/// Fuzzes a parser of files. `accepts` gets a file that holds the mutation.
#[track_caller]
fn fuzz_file(samples: &[&str], accepts: impl Fn(&Path) -> bool) {
    let file = NamedTempFile::new().unwrap();
    let rounds = configured_rounds() / FILE_ROUNDS_DIVISOR;
    fuzz_for_rounds(rounds, samples, |text| {
        std::fs::write(&file, text).unwrap();
        accepts(file.path())
    });
}

/// Returns whether the text parses. If it does, asserts that its printed form reads back the same.
fn round_trips<T: FromStr<Err: Debug> + Display>(text: &str) -> bool {
    let Ok(value) = text.parse::<T>() else {
        return false;
    };
    let printed = value.to_string();
    assert_eq!(printed.parse::<T>().unwrap().to_string(), printed);
    true
}

#[test]
fn taints_labels_selectors_names_and_quantities() {
    let taints = [
        "nvidia.com/gpu=present:NoSchedule",
        "a:NoExecute",
        "a=:PreferNoSchedule-",
    ];
    fuzz(&taints, round_trips::<Taint>);
    fuzz(&taints, |text| text.parse::<TaintEdit>().is_ok());

    let labels = ["a.io/b=c", "!a", "a=", "a-"];
    fuzz(&labels, round_trips::<LabelRule>);
    fuzz(&labels, |text| text.parse::<LabelEdit>().is_ok());

    let selectors = ["a=b,!c,d", "a in (b, c),d notin (e)", "a!=b,c==d,e>1"];
    fuzz(&selectors, round_trips::<Selector>);

    let workload_names = ["ds/a*", "n/deployment/b"];
    fuzz(&workload_names, round_trips::<WorkloadName>);

    let quantities = ["1.5Gi", "100m", "12e3", "+.5k", "7Ei"];
    fuzz(&quantities, round_trips::<Quantity>);
}

/// Returns whether the tree parses. If it does, compares it with `data` and ignores the result.
fn parse_and_compare(tree: &Value, data: &Value) -> bool {
    let Ok(tree) = Tree::parse(tree) else {
        return false;
    };
    let _ = tree.differences(data, &Scope::default());
    true
}

#[test]
fn keys_and_values_of_assertion_trees() {
    let data = json!({"a": [{"b": 1, "c": "é𝄞x"}, {"b": -2}], "n": 0});
    let keys = [
        "~i.(a[?b > `0`].c)->x",
        r"\(a)\",
        "(length(a) * `2` - a[0].b % n // `3`)",
        "(let $v = a[::-1] in {k: $v[0], l: [n, !n]})",
        "(split(a[0].c, '', `1`)[1:] | join('-', @) | truncate(@, `2`))",
        "(replace(to_string(sort_by(a, &b)), 'b', 'c', `1`) == at(a, `0`))",
    ];
    fuzz(&keys, |text| {
        let is_valid_key = parse_and_compare(&json!({text: true}), &data);
        parse_and_compare(&json!({"n": text}), &data);
        is_valid_key
    });
}

#[test]
fn snapshots_and_dumps() {
    let snapshot = "\
kind: Snapshot
apiVersion: aicr.nvidia.com/v1alpha1
measurements:
- type: NodeTopology
  subtypes:
  - {subtype: summary, data: {node-count: 2}}
  - {subtype: label, data: {a.io/b.c: 'c|n1', a.io/b.d: 'd|n2', e: '|n1,n2 (+3 more)'}}
  - {subtype: taint, data: {k: 'NoSchedule|v|n1'}}";
    let dump = concat!(
        r#"{"kind": "List", "apiVersion": "v1", "items": [{"apiVersion": "v1", "kind": "Node","#,
        "\n",
        r#"        "metadata": {"name": "n", "labels": {"a": "b"}}, "#,
        r#""status": {"allocatable": {"nvidia.com/gpu": "8"}}}]}"#,
    );

    let runtime = runtime().unwrap();
    fuzz_file(&[snapshot, dump], |path| {
        let source = Source::Files(vec![path.into()]);
        let result = runtime.block_on(source.read(Extent::Workloads, &BTreeSet::new()));
        let Ok(reading) = result else {
            return false;
        };
        reading.observe(&ClusterHints::default(), &[]);
        true
    });
}

#[test]
fn scenarios() {
    // The starter scenario has to find its manifest from a temporary folder.
    let starter_dir = concat!(env!("CARGO_MANIFEST_DIR"), "/harness/src/cli/starter");
    let starter = include_str!("../cli/starter/scenario.yaml")
        .replace("../manifests", starter_dir)
        .replace("device-plugin.yaml", "manifest.yaml");

    fuzz_file(&[starter.as_str()], |path| {
        let request = load::Request {
            paths: vec![path.into()],
            ..Default::default()
        };
        let Err(problems) = load::cases(&request) else {
            return true;
        };
        // Rendering a problem must not panic either.
        for problem in &problems {
            problem.render(false);
        }
        false
    });
}
