//! What `landfall explain` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use super::describe::{causes, indented};
use super::table;
use crate::k8s::objects::Kind;
use crate::k8s::placement::PlacementRules;
use crate::model::judge::{self, Failure, PlacementTable};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Reason;
use crate::util::text::{abbreviated_list, counted, printable};

const MAX_CAUSES: usize = 12;

#[derive(Default, Serialize)]
struct Eligibility<'a> {
    eligible: Vec<&'a str>,
    #[serde(serialize_with = "as_map")]
    excluded: Vec<(&'a str, Vec<Reason>)>,
}

fn as_map<S: Serializer>(pairs: &[(&str, Vec<Reason>)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(node, reasons)| (node, reasons)))
}

pub fn write_json(
    observation: &Observation,
    output: impl std::io::Write,
) -> serde_json::Result<()> {
    let mut rows: Vec<(&str, PlacementRules, Eligibility)> = observation
        .workloads
        .iter()
        .map(|own| (own.id.as_str(), own.rules(), Eligibility::default()))
        .collect();
    // Node by node, because the labels of thousands of nodes don't fit the processor's cache.
    for (name, node) in &observation.objects.nodes {
        for (_, rules, own) in &mut rows {
            match rules
                .blockers(node)
                .iter()
                .map(judge::blocker_reason)
                .collect::<BTreeSet<Reason>>()
            {
                reasons if reasons.is_empty() => own.eligible.push(name),
                reasons => own.excluded.push((name, Vec::from_iter(reasons))),
            }
        }
    }
    let workloads: BTreeMap<&str, Eligibility> =
        rows.into_iter().map(|(id, _, own)| (id, own)).collect();
    serde_json::to_writer(output, &BTreeMap::from([("workloads", workloads)]))
}

/// The table, with the causes for each DaemonSet that wants no pods, or with `in_full` for every workload.
pub fn text(observation: &Observation, in_full: bool) -> String {
    let wants_none = |workload: &&Workload| {
        let rules = workload.rules();
        workload.kind == Kind::DaemonSet
            && !observation
                .objects
                .nodes
                .values()
                .any(|node| rules.allows(node))
    };
    let idle: Vec<&Workload> = observation.workloads.iter().filter(wants_none).collect();
    let faults = idle
        .iter()
        .flat_map(|workload| judge::why_unplaced(observation, workload))
        .collect();
    let picture = PlacementTable::new(observation, &[Failure::for_step("explain", "", faults)]);
    let mut parts: Vec<String> = table::render(&picture).into_iter().collect();
    if !idle.is_empty() {
        parts.push(format!(
            "✗ {} no pods: {}",
            counted(idle.len(), "DaemonSet") + if idle.len() == 1 { " wants" } else { " want" },
            abbreviated_list(idle.iter().map(|workload| &workload.id))
        ));
    }
    for workload in observation.workloads.iter().filter(|_| in_full) {
        let findings = judge::why_absent(observation, workload);
        let lines = causes(&findings)
            .into_iter()
            .take(MAX_CAUSES)
            .map(|(line, finding)| {
                let fix = finding
                    .fix
                    .as_ref()
                    .map(|fix| format!("\n{}", indented(fix, "  ")))
                    .unwrap_or_default();
                format!("{}: {line}{fix}", finding.reason)
            });
        let placed = workload
            .current_pods()
            .filter_map(|pod| pod.node())
            .collect::<BTreeSet<_>>()
            .len();
        parts.push(
            format!(
                "{} is on {}.\n{}",
                workload.id,
                counted(placed, "node"),
                crate::util::text::joined(lines, "\n")
            )
            .trim_end()
            .into(),
        );
    }
    printable(&parts.join("\n\n"))
}
