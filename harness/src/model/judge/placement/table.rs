//! The workload-by-node table that reports show beside a failure.
//!
//! Nodes that are alike share a column, which keeps the table small on a large cluster.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::WorkloadPlacement;
use crate::k8s::capacity::is_extended_resource;
use crate::k8s::objects::{Node, Resources};
use crate::k8s::quantity::Quantity;
use crate::model::judge::Failure;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Reason;

/// No report shows more workloads than this. A fleet's other workloads would only split the columns.
pub const MAX_ROWS: usize = 100;

/// Where each workload has pods, and what keeps it off the other nodes.
#[derive(Debug, Clone, Default)]
pub struct PlacementTable {
    /// Each column's heading, with the number of nodes that the column stands for.
    pub columns: Vec<(String, usize)>,
    /// Each workload's ID, with a cell for each column.
    pub rows: Vec<(String, Vec<Cell>)>,
    /// The IDs of the workloads that there was no room for.
    pub omitted_rows: Vec<String>,
    /// Each extended resource and size of huge pages, with how much one node of each column has.
    pub resources: Vec<(String, Vec<Quantity>)>,
}

/// The state of one workload on the nodes of one column.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub has_pod: bool,
    /// What keeps the workload off these nodes, if anything does.
    pub reasons: BTreeSet<Reason>,
    /// Whether a finding is about this workload on these nodes.
    pub has_finding: bool,
}

impl PlacementTable {
    /// Builds the table, and marks the cells that the failures are about.
    pub fn new(observation: &Observation, failures: &[Failure]) -> Self {
        let findings = FindingIndex::new(failures);
        let mut workloads: Vec<&Workload> = observation.workloads.iter().collect();
        workloads.sort_by_cached_key(|workload| !findings.marks(workload));
        let omitted = workloads.split_off(workloads.len().min(MAX_ROWS));
        workloads.sort_by_key(|workload| &workload.id);
        let columns = build_columns(observation, &workloads, &findings);

        let mut rows = vec![];
        for (index, workload) in workloads.iter().enumerate() {
            let cells: Vec<Cell> = columns
                .iter()
                .map(|column| column.cells[index].clone())
                .collect();
            rows.push((workload.id.clone(), cells));
        }

        let headings = columns
            .iter()
            .map(|column| (column.heading(), column.node_names.len()))
            .collect();
        let names: BTreeSet<&String> = columns
            .iter()
            .flat_map(|column| column.resources.keys())
            .collect();
        let amounts = |name: &String| {
            columns
                .iter()
                .map(|column| column.resources.get(name).copied().unwrap_or_default())
                .collect()
        };
        Self {
            columns: headings,
            rows,
            omitted_rows: omitted.iter().map(|workload| workload.id.clone()).collect(),
            resources: names
                .into_iter()
                .map(|name| (name.clone(), amounts(name)))
                .collect(),
        }
    }
}

/// Nodes that belong to the same group and have the same resources, and the same cell for every
/// workload.
struct Column<'a> {
    group: &'a str,
    /// The names in order. There is always at least one.
    node_names: Vec<&'a str>,
    /// One cell for each workload, in the order of the rows.
    cells: Vec<Cell>,
    resources: Resources,
}

impl Column<'_> {
    fn heading(&self) -> String {
        if self.node_names.len() == 1 {
            self.node_names[0].to_owned()
        } else {
            self.group.to_owned()
        }
    }
}

/// Groups the nodes into columns, which are sorted by the name of their first node.
fn build_columns<'a>(
    observation: &'a Observation,
    workloads: &[&Workload],
    findings: &FindingIndex,
) -> Vec<Column<'a>> {
    let pods_by_node = observation.objects.pods_by_node();
    let placements: Vec<WorkloadPlacement> = workloads
        .iter()
        .map(|workload| WorkloadPlacement::new(observation, workload, &pods_by_node))
        .collect();

    let mut alike_nodes: BTreeMap<(&str, Vec<Cell>, Resources), Vec<&str>> = BTreeMap::new();
    for (name, node) in &observation.objects.nodes {
        let group = observation.group_of(name);
        let cells = placements
            .iter()
            .map(|placement| build_cell(placement, node, findings))
            .collect();
        let mut resources = node.status.allocatable.clone();
        resources.retain(|name, amount| {
            (is_extended_resource(name) || name.starts_with("hugepages-"))
                && *amount > Quantity::default()
        });
        alike_nodes
            .entry((group, cells, resources))
            .or_default()
            .push(name);
    }

    let mut columns: Vec<Column> = alike_nodes
        .into_iter()
        .map(|((group, cells, resources), node_names)| Column {
            group,
            node_names,
            cells,
            resources,
        })
        .collect();
    columns.sort_by_key(|column| column.node_names[0]);
    columns
}

fn build_cell(placement: &WorkloadPlacement, node: &Node, findings: &FindingIndex) -> Cell {
    let has_pod = placement.has_pod_on(node);
    let reasons = if has_pod {
        BTreeSet::new()
    } else {
        placement.exclusion_reasons(node)
    };

    // Findings about refused pods and stalled rollouts may name no node, so they mark every cell
    // that they affect.
    let id = placement.workload.id.as_str();
    let is_refused =
        findings.locations.contains(&(id, None)) && reasons.contains(&Reason::AdmissionRefused);
    let is_stalled = has_pod && findings.stalled_workloads.contains(id);
    let node_name = node.metadata.name.as_str();
    let is_named = findings.locations.contains(&(id, Some(node_name)));

    Cell {
        has_pod,
        reasons,
        has_finding: is_refused || is_stalled || is_named,
    }
}

/// The workloads and nodes that findings are about.
#[derive(Default)]
struct FindingIndex<'a> {
    /// Pairs of a workload's ID and a node's name. The node is `None` if the finding names none.
    locations: HashSet<(&'a str, Option<&'a str>)>,
    /// The IDs of the workloads whose rollout has stalled.
    stalled_workloads: HashSet<&'a str>,
    /// The IDs of the workloads in `locations` that have a node there.
    located_workloads: HashSet<&'a str>,
}

impl<'a> FindingIndex<'a> {
    fn new(failures: &'a [Failure]) -> Self {
        let mut index = Self::default();
        for finding in failures.iter().flat_map(|failure| &failure.findings) {
            let node = finding.node.as_deref();
            for id in finding.workload.iter().chain(&finding.involved) {
                index.locations.insert((id.as_str(), node));
                index.located_workloads.extend(node.and(Some(id.as_str())));
            }
            if finding.reason == Reason::RolloutStalled
                && let Some(id) = &finding.workload
            {
                index.stalled_workloads.insert(id);
            }
        }
        index
    }

    /// Whether some cell in the workload's row would be marked.
    fn marks(&self, workload: &Workload) -> bool {
        let id = workload.id.as_str();
        self.located_workloads.contains(id)
            || self.stalled_workloads.contains(id)
            || (workload.refusal.is_some() && self.locations.contains(&(id, None)))
    }
}
