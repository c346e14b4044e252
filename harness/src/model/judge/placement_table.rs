//! The workload-by-node table, with like nodes in one column and a reason in each cell.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Failure;
use super::causes::Subject;
use crate::k8s::objects::Node;
use crate::model::observation::Observation;
use crate::model::plan::Reason;

#[derive(Debug, Clone, Default)]
pub struct PlacementTable {
    /// Each column's heading, with the number of its nodes.
    pub columns: Vec<(String, usize)>,
    /// Each workload's ID, with a cell for each column.
    pub rows: Vec<(String, Vec<Cell>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub has_pod: bool,
    /// What keeps the workload away, if anything does.
    pub reasons: BTreeSet<Reason>,
    /// Whether a finding points here.
    pub has_finding: bool,
}

impl PlacementTable {
    pub fn of(observation: &Observation, failures: &[Failure]) -> Self {
        let findings = failures.iter().flat_map(|failure| &failure.findings);
        let stalls = findings
            .clone()
            .filter(|finding| finding.reason == Reason::RolloutStalled);
        let stalled: Vec<&str> = stalls
            .filter_map(|finding| finding.workload.as_deref())
            .collect();
        let faults: HashSet<(&str, Option<&str>)> = findings
            .flat_map(|finding| {
                finding
                    .workload
                    .iter()
                    .chain(&finding.involved)
                    .map(|id| (id.as_str(), finding.node.as_deref()))
            })
            .collect();
        let neighbours = observation.objects.pods_by_node();
        let subjects: Vec<Subject> = observation
            .workloads
            .iter()
            .map(|workload| Subject::new(observation, workload, &neighbours))
            .collect();
        let cell = |subject: &Subject, node: &Node| {
            let (has_pod, id) = (subject.is_on(node), subject.workload.id.as_str());
            let reasons: BTreeSet<Reason> = if has_pod {
                BTreeSet::new()
            } else {
                subject.reasons_away(node)
            };
            let is_refused =
                faults.contains(&(id, None)) && reasons.contains(&Reason::AdmissionRefused);
            let is_stalled = has_pod && stalled.contains(&id);
            Cell {
                has_pod,
                reasons,
                has_finding: is_refused
                    || is_stalled
                    || faults.contains(&(id, Some(&node.metadata.name))),
            }
        };

        // Nodes share a column if they are of one group and every workload fares alike on them.
        let mut alike: BTreeMap<(&str, Vec<Cell>), Vec<&str>> = BTreeMap::new();
        for (name, node) in &observation.objects.nodes {
            let cells = subjects.iter().map(|subject| cell(subject, node)).collect();
            alike
                .entry((observation.group_of(name), cells))
                .or_default()
                .push(name);
        }
        let mut columns: Vec<_> = alike.iter().collect();
        columns.sort_by_key(|(_, names)| names[0]);
        let heading = |((group, _), names): &(&(&str, Vec<Cell>), &Vec<&str>)| {
            (
                if names.len() == 1 {
                    names[0].to_owned()
                } else {
                    (*group).to_owned()
                },
                names.len(),
            )
        };
        let row = |(index, subject): (usize, &Subject)| {
            (
                subject.workload.id.clone(),
                columns
                    .iter()
                    .map(|((_, cells), _)| cells[index].clone())
                    .collect(),
            )
        };
        Self {
            columns: columns.iter().map(heading).collect(),
            rows: subjects.iter().enumerate().map(row).collect(),
        }
    }
}
