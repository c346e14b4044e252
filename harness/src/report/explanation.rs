//! What `landfall explain` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::account::{causes, indented};
use super::table;
use crate::judge::{self, Failure, Picture};
use crate::kubernetes::objects::Kind;
use crate::observe::{Observation, Workload};
use crate::plan::Reason;
use crate::text::{counted, printable, some_of};

const MAX_CAUSES: usize = 12;

#[derive(Default, Serialize)]
struct Eligibility<'a> {
    eligible: Vec<&'a str>,
    excluded: BTreeMap<&'a str, BTreeSet<Reason>>,
}

pub fn write_json(observation: &Observation, output: impl std::io::Write) -> serde_json::Result<()> {
    let of = |workload: &Workload| {
        let (rules, mut own) = (workload.rules(), Eligibility::default());
        for (name, node) in &observation.objects.nodes {
            match rules.blockers(node).iter().map(judge::reason_of).collect::<BTreeSet<Reason>>() {
                reasons if reasons.is_empty() => own.eligible.push(name),
                reasons => drop(own.excluded.insert(name, reasons)),
            }
        }
        own
    };
    let workloads: BTreeMap<&str, Eligibility> =
        observation.workloads.iter().map(|workload| (workload.id.as_str(), of(workload))).collect();
    serde_json::to_writer(output, &BTreeMap::from([("workloads", workloads)]))
}

/// The table, with the causes for each DaemonSet that wants no pods, or with `in_full` for every workload.
pub fn text(observation: &Observation, in_full: bool) -> String {
    let wants_none = |workload: &&Workload| {
        let rules = workload.rules();
        workload.kind == Kind::DaemonSet && !observation.objects.nodes.values().any(|node| rules.allows(node))
    };
    let idle: Vec<&Workload> = observation.workloads.iter().filter(wants_none).collect();
    let faults = idle.iter().flat_map(|workload| judge::why_unplaced(observation, workload)).collect();
    let picture = Picture::of(observation, &[Failure::of_step("explain", "", faults)]);
    let mut parts: Vec<String> = table::render(&picture).into_iter().collect();
    if !idle.is_empty() {
        parts.push(format!(
            "✗ {} no pods: {}",
            counted(idle.len(), "DaemonSet") + if idle.len() == 1 { " wants" } else { " want" },
            some_of(idle.iter().map(|workload| &workload.id))
        ));
    }
    for workload in observation.workloads.iter().filter(|_| in_full) {
        let findings = judge::why_absent(observation, workload);
        let lines = causes(&findings).into_iter().take(MAX_CAUSES).map(|(line, finding)| {
            let fix = finding.fix.as_ref().map(|fix| format!("\n{}", indented(fix, "  "))).unwrap_or_default();
            format!("{}: {line}{fix}", finding.reason)
        });
        let placed = workload.standing_pods().filter_map(|pod| pod.node()).collect::<BTreeSet<_>>().len();
        parts.push(
            format!("{} is on {}.\n{}", workload.id, counted(placed, "node"), crate::text::joined(lines, "\n"))
                .trim_end()
                .into(),
        );
    }
    printable(&parts.join("\n\n"))
}
