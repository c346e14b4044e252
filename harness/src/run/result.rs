//! The verdict on one case, with everything that reports say about it.
//!
//! A result is plain data, so it outlives the cluster that the case ran on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::{Record, ReleaseSummary, StepStart};
use crate::k8s::capacity::format_amount;
use crate::k8s::labels::Labels;
use crate::model::diff::changes::Changes;
use crate::model::judge::{self, Failure, PlacementTable};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{self, Case, Reason};
use crate::util::error::Error;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Outcome {
    Passed,
    Failed,
    Error,
    Skipped,
}

const UNMODELLED_MESSAGE: &str =
    "there is no verdict, because it lies with something that is only simulated";

/// The result of running, checking or skipping one case.
#[derive(Debug, Clone)]
pub struct CaseResult {
    pub scenario: String,
    pub variant: Option<String>,
    /// Where the scenario is written, as `file:line`.
    pub location: String,
    pub description: Option<String>,
    pub bug: Option<String>,
    /// The name of the backend or, for `landfall check`, the type of source that was read.
    pub backend: &'static str,
    /// The cluster's version of Kubernetes. `None` if the case did not run on a cluster.
    pub kubernetes: Option<String>,
    /// The parts of the cluster that were not real.
    pub simulated: Vec<String>,
    pub outcome: Outcome,
    /// Whether the case failed exactly as its `reproduces` says, and so passed.
    pub reproduced: bool,
    pub took: Duration,
    pub failures: Vec<Failure>,
    /// Why the case has no verdict, or why it was skipped.
    pub message: Option<String>,
    /// The log of whatever broke.
    pub log: Option<String>,
    pub warnings: Vec<String>,
    /// What Landfall assumed without checking it.
    pub assumptions: Vec<String>,
    /// The names of the nodes that have a bound pod, by workload ID.
    pub placements: BTreeMap<String, Vec<String>>,
    /// The state of each node, by its name.
    pub nodes: BTreeMap<String, NodeState>,
    pub placement_table: PlacementTable,
    /// The steps that were begun, in order.
    pub timeline: Vec<StepTiming>,
    pub releases: Vec<ReleaseSummary>,
    /// What the upgrade has changed, if the case is one of `landfall diff` and got that far.
    pub changes: Option<Changes>,
    /// The name and content of each file to keep with the report.
    pub evidence: Vec<(String, String)>,
}

impl CaseResult {
    /// Creates the result of a case that did not run.
    pub fn skipped(case: &Case, backend: &'static str, reason: &str) -> Self {
        Self {
            message: Some(reason.into()),
            ..Self::empty(case, backend, Outcome::Skipped)
        }
    }

    /// Creates a result from what a case has recorded. With an `error` there is no verdict, so the
    /// recorded failures are left out.
    pub fn from_record(
        case: &Case,
        backend: &'static str,
        record: &Record,
        error: Option<Error>,
        took: Duration,
    ) -> Self {
        let observation = &record.observation;
        let mut result = Self {
            took,
            simulated: record.simulated.clone(),
            warnings: [&case.warnings[..], &record.warnings].concat(),
            assumptions: record.assumptions.clone(),
            releases: record.releases.clone(),
            placements: placements(observation),
            nodes: node_states(observation),
            ..Self::empty(case, backend, Outcome::Passed)
        };
        if let Some(error) = error {
            result.add_error(error);
            return result;
        }

        result.failures = record.failures.clone();
        result.changes = record.changes.clone();
        result.placement_table = PlacementTable::new(observation, &result.failures);

        if result.failures.iter().any(Failure::is_unmodelled) {
            result.outcome = outcome_beside_unmodelled(case, &result.failures);
            if result.outcome == Outcome::Error {
                result.message = Some(UNMODELLED_MESSAGE.into());
            }
            return result;
        }

        if !case.reproduces.is_empty() {
            let mismatches =
                judge::compare_with_expected(&case.reproduces, &result.failures, observation);
            if mismatches.is_empty() {
                result.reproduced = true;
            } else {
                let failure = Failure::for_step("reproduces", &case.location, mismatches);
                result.failures.push(failure);
            }
        }
        if !result.reproduced && !result.failures.is_empty() {
            result.outcome = Outcome::Failed;
        }
        result
    }

    /// Creates a result that names `case`, and has nothing to report about it yet.
    fn empty(case: &Case, backend: &'static str, outcome: Outcome) -> Self {
        Self {
            scenario: case.scenario.clone(),
            variant: case.variant.clone(),
            location: case.location.clone(),
            description: case.description.clone(),
            bug: case.bug.clone(),
            backend,
            kubernetes: None,
            simulated: Vec::new(),
            outcome,
            reproduced: false,
            took: Duration::ZERO,
            failures: Vec::new(),
            message: None,
            log: None,
            warnings: Vec::new(),
            assumptions: Vec::new(),
            placements: BTreeMap::new(),
            nodes: BTreeMap::new(),
            placement_table: PlacementTable::default(),
            timeline: Vec::new(),
            releases: Vec::new(),
            changes: None,
            evidence: Vec::new(),
        }
    }

    /// Returns `scenario/variant`, or the scenario alone if it has no variants.
    pub fn title(&self) -> String {
        plan::title(&self.scenario, self.variant.as_deref())
    }

    /// Gives temporary paths the names by which the user knows their files.
    pub fn apply_aliases(&mut self, aliases: &[(String, String)]) {
        let findings = self
            .failures
            .iter_mut()
            .flat_map(|failure| &mut failure.findings);
        let places = findings
            .map(|finding| &mut finding.cause)
            .chain(self.timeline.iter_mut().map(|step| &mut step.location));
        for text in places
            .chain(&mut self.message)
            .chain(&mut self.warnings)
            .chain(&mut self.assumptions)
        {
            for (start, alias) in aliases {
                *text = text
                    .replace(start, alias)
                    .replace(start.trim_end_matches('/'), alias);
            }
        }
        for step in &mut self.timeline {
            for (start, alias) in aliases {
                step.name = step.name.take().map(|name| name.replace(start, alias));
            }
        }
    }

    /// Replaces the verdict with [`Outcome::Error`]. The failures, any earlier message and any
    /// earlier log are kept.
    pub fn add_error(&mut self, error: Error) {
        self.outcome = Outcome::Error;
        self.message = Some(match &self.message {
            Some(earlier) => format!("{earlier}; also, {}", error.message),
            None => error.message,
        });
        if self.log.is_none() {
            self.log = error.log;
        }
    }
}

/// A node as the case last observed it.
#[derive(Debug, Clone)]
pub struct NodeState {
    /// The group that it was declared in.
    pub group: String,
    pub labels: Labels,
    pub taints: Vec<String>,
    /// The device plugins and DRA drivers on the node, by the resource that they advertise.
    pub advertisers: BTreeMap<String, Vec<String>>,
    /// The node's `status.allocatable`.
    pub allocatable: BTreeMap<String, String>,
}

/// The time that one step took.
#[derive(Debug, Clone)]
pub struct StepTiming {
    /// The step's key, such as `apply`.
    pub step: &'static str,
    /// The release or Application that it installed.
    pub name: Option<String>,
    /// Where the step is written, as `file:line`.
    pub location: String,
    /// The time from the start of the case to the start of the step.
    pub began: Duration,
    pub took: Duration,
}

impl StepTiming {
    /// Times the steps of a case. Each lasts until the next one begins, or until the case ends.
    pub fn from_starts(
        starts: &[StepStart],
        case_started: Instant,
        case_took: Duration,
    ) -> Vec<Self> {
        let next_starts = starts.iter().skip(1).map(|next| next.began);
        let ends = next_starts.chain([case_started + case_took]);
        starts
            .iter()
            .zip(ends)
            .map(|(start, end)| Self {
                step: start.step,
                name: start.name.clone(),
                location: start.location.clone(),
                began: start.began - case_started,
                took: end - start.began,
            })
            .collect()
    }
}

/// A check without a verdict takes nothing away from another that has failed. But nothing can tell
/// whether it would have given the findings that `reproduces` lists.
fn outcome_beside_unmodelled(case: &Case, failures: &[Failure]) -> Outcome {
    let mut findings = failures.iter().flat_map(|failure| &failure.findings);
    let has_failed = findings.any(|finding| finding.reason != Reason::Unmodelled);
    if has_failed && case.reproduces.is_empty() {
        Outcome::Failed
    } else {
        Outcome::Error
    }
}

fn placements(observation: &Observation) -> BTreeMap<String, Vec<String>> {
    observation
        .workloads
        .iter()
        .map(|workload| (workload.id.clone(), bound_nodes(observation, workload)))
        .collect()
}

/// Returns the sorted names of the nodes that still exist and have a current pod of `workload`.
fn bound_nodes(observation: &Observation, workload: &Workload) -> Vec<String> {
    let names: BTreeSet<String> = workload
        .current_pods()
        .filter_map(|pod| pod.node())
        .filter(|node| observation.objects.nodes.contains_key(*node))
        .map(String::from)
        .collect();
    names.into_iter().collect()
}

fn node_states(observation: &Observation) -> BTreeMap<String, NodeState> {
    // Both maps have an entry for every node, and are sorted by its name.
    let plugins_by_node = observation.plugins();
    let nodes = observation.objects.nodes.values();

    let mut states = BTreeMap::new();
    for ((name, plugins), node) in plugins_by_node.into_iter().zip(nodes) {
        let mut advertisers: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for advertisement in plugins.all() {
            advertisers
                .entry(advertisement.resource.clone())
                .or_default()
                .push(advertisement.advertiser.clone());
        }
        let allocatable = node.status.allocatable.iter();
        let state = NodeState {
            group: observation.group_of(name).into(),
            labels: node.metadata.labels.clone(),
            taints: node.spec.taints.iter().map(ToString::to_string).collect(),
            advertisers,
            allocatable: allocatable
                .map(|(name, amount)| (name.clone(), format_amount(name, *amount)))
                .collect(),
        };
        states.insert(name.to_owned(), state);
    }
    states
}
