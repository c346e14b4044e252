//! Feeds each parser seeded mutations of valid input. `LANDFALL_FUZZ_ROUNDS` makes the run longer.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use fastrand::Rng;

use crate::cluster::read::{Extent, Source};
use crate::k8s::quantity::Quantity;
use crate::k8s::selector::Selector;
use crate::k8s::taint::Taint;
use crate::model::assertion::{Scope, Tree};
use crate::model::plan::{LabelEdit, LabelRule, TaintEdit, WorkloadName};

const PIECES: &str = r#"= == ! != : , ( ) [ ] { } - -> ~ . / \ | " ' ` $ @ * & e E 0 -1 9999999999999999999999999999999999999999
    e999999999 e-999 Ei n in notin é 𝄞 null true NoExecute ${{ }} &a *a <<: --- ? :: // % ||"#;

fn mutations(seeds: &[&str], share: u64) -> impl Iterator<Item = String> {
    let rounds =
        std::env::var("LANDFALL_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let pieces: Vec<&str> = PIECES
        .split_whitespace()
        .chain([" ", "\n", "\0", ""])
        .collect();
    (0..rounds / share).map(move |seed| {
        let mut random = Rng::with_seed(seed);
        let mut text: Vec<char> = random.choice(seeds).unwrap().chars().collect();
        for _ in 0..random.usize(0..4) {
            let start = random.usize(..=text.len());
            let end = text.len().min(start + random.usize(..4));
            let other = random
                .choice(seeds)
                .unwrap()
                .chars()
                .skip(random.usize(..60))
                .take(random.usize(..20));
            let piece: String = if random.u8(..4) == 0 {
                other.collect()
            } else {
                (*random.choice(&pieces).unwrap()).into()
            };
            text.splice(start..end, piece.chars());
        }
        text.into_iter().collect()
    })
}

/// `accepts` must not panic, and must take some of the mutations and refuse others.
#[track_caller]
fn fuzz(seeds: &[&str], share: u64, accepts: impl Fn(&str) -> bool) {
    let verdicts: std::collections::HashSet<bool> = mutations(seeds, share)
        .map(|text| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| accepts(&text)))
                .unwrap_or_else(|_| panic!("on {text:?}"))
        })
        .collect();
    assert_eq!(verdicts.len(), 2);
}

/// What is accepted is printed in a form that reads back the same.
fn round_trips<T: FromStr<Err: Debug> + Display>(text: &str) -> bool {
    let printed = text.parse::<T>().map(|value| value.to_string());
    printed
        .inspect(|printed| assert_eq!(printed.parse::<T>().unwrap().to_string(), *printed))
        .is_ok()
}

#[test]
fn taints_labels_selectors_names_and_quantities() {
    let taints = [
        "nvidia.com/gpu=present:NoSchedule",
        "a:NoExecute",
        "a=:PreferNoSchedule-",
    ];
    let labels = ["a.io/b=c", "!a", "a=", "a-"];
    fuzz(&taints, 1, round_trips::<Taint>);
    fuzz(&taints, 1, |text| text.parse::<TaintEdit>().is_ok());
    fuzz(&labels, 1, round_trips::<LabelRule>);
    fuzz(&labels, 1, |text| text.parse::<LabelEdit>().is_ok());
    fuzz(
        &["a=b,!c,d", "a in (b, c),d notin (e)", "a!=b,c==d,e>1"],
        1,
        round_trips::<Selector>,
    );
    fuzz(&["ds/a*", "n/deployment/b"], 1, round_trips::<WorkloadName>);
    fuzz(
        &["1.5Gi", "100m", "12e3", "+.5k", "7Ei"],
        1,
        round_trips::<Quantity>,
    );
}

#[test]
fn the_keys_and_values_of_trees() {
    let data = serde_json::json!({"a": [{"b": 1, "c": "é𝄞x"}, {"b": -2}], "n": 0});
    let keys = [
        "~i.(a[?b > `0`].c)->x",
        r"\(a)\",
        "(length(a) * `2` - a[0].b % n // `3`)",
        "(let $v = a[::-1] in {k: $v[0], l: [n, !n]})",
        "(split(a[0].c, '', `1`)[1:] | join('-', @) | truncate(@, `2`))",
        "(replace(to_string(sort_by(a, &b)), 'b', 'c', `1`) == at(a, `0`))",
    ];
    fuzz(&keys, 1, |key| {
        let trees = [
            serde_json::json!({key: true}),
            serde_json::json!({"n": key}),
        ];
        trees.map(|tree| {
            Tree::parse(&tree)
                .map(|tree| tree.differences(&data, &Scope::default()))
                .is_ok()
        })[0]
    });
}

#[test]
fn snapshots_and_dumps() {
    let snapshot =
        "kind: Snapshot\napiVersion: aicr.nvidia.com/v1alpha1\nmeasurements:\n- type: NodeTopology\n  subtypes:
  - {subtype: summary, data: {node-count: 2}}
  - {subtype: label, data: {a.io/b.c: 'c|n1', a.io/b.d: 'd|n2', e: '|n1,n2 (+3 more)'}}
  - {subtype: taint, data: {k: 'NoSchedule|v|n1'}}";
    let dump = r#"{"kind": "List", "apiVersion": "v1", "items": [{"apiVersion": "v1", "kind": "Node",
        "metadata": {"name": "n", "labels": {"a": "b"}}, "status": {"allocatable": {"nvidia.com/gpu": "8"}}}]}"#;
    let (file, runtime) = (
        tempfile::NamedTempFile::new().unwrap(),
        crate::util::runtime::runtime().unwrap(),
    );
    fuzz(&[snapshot, dump], 10, |text| {
        std::fs::write(&file, text).unwrap();
        let reading = runtime.block_on(
            Source::Files(vec![file.path().into()]).read(Extent::Workloads, &Default::default()),
        );
        reading
            .map(|reading| reading.observe(&Default::default(), &[]))
            .is_ok()
    });
}

#[test]
fn scenarios() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let starter = include_str!("../cli/starter/scenario.yaml").replace(
        "../manifests",
        concat!(env!("CARGO_MANIFEST_DIR"), "/harness/src/cli/starter"),
    );
    fuzz(
        &[&starter.replace("device-plugin.yaml", "manifest.yaml")],
        10,
        |text| {
            std::fs::write(&file, text).unwrap();
            let loaded = crate::load::cases(&crate::load::Request {
                paths: vec![file.path().into()],
                ..Default::default()
            });
            loaded
                .map_err(|problems| {
                    problems
                        .iter()
                        .map(|own| own.render(false))
                        .collect::<String>()
                })
                .is_ok()
        },
    );
}
