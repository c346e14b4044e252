//! The verdict on one case, with all that reports say about it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::{Record, StepStart};
use crate::k8s::labels::Labels;
use crate::model::judge::{self, Failure, PlacementTable};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{self, Case};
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

#[derive(Debug, Clone)]
pub struct CaseResult {
    pub scenario: String,
    pub variant: Option<String>,
    pub location: String,
    pub description: Option<String>,
    pub bug: Option<String>,
    pub backend: &'static str,
    pub kubernetes: Option<String>,
    /// What was not real.
    pub simulated: Vec<String>,
    pub outcome: Outcome,
    /// Whether it failed exactly as its `reproduces` says, and so passed.
    pub reproduced: bool,
    pub took: Duration,
    pub failures: Vec<Failure>,
    /// Why it has no verdict, or why it was skipped.
    pub message: Option<String>,
    /// The log of whatever broke.
    pub log: Option<String>,
    pub warnings: Vec<String>,
    /// What was taken on trust.
    pub assumptions: Vec<String>,
    /// The nodes with a bound pod, by workload.
    pub placements: BTreeMap<String, Vec<String>>,
    pub nodes: BTreeMap<String, NodeState>,
    pub placement_table: PlacementTable,
    pub timeline: Vec<StepTiming>,
    /// Files to keep, by name.
    pub evidence: Vec<(String, String)>,
}

#[derive(Debug, Clone)]
pub struct NodeState {
    pub labels: Labels,
    pub taints: Vec<String>,
    /// By resource.
    pub advertisers: BTreeMap<String, Vec<String>>,
}

/// The time that one step took.
#[derive(Debug, Clone)]
pub struct StepTiming {
    pub step: &'static str,
    pub location: String,
    /// From the start of the case.
    pub began: Duration,
    pub took: Duration,
}

impl StepTiming {
    /// Each step lasts until the next begins, or the case ends.
    pub fn all(moments: &[StepStart], started: Instant, took: Duration) -> Vec<Self> {
        let ends = moments
            .iter()
            .skip(1)
            .map(|next| next.began)
            .chain([started + took]);
        let lap = |(
            StepStart {
                step,
                location,
                began,
            },
            end,
        ): (&StepStart, Instant)| Self {
            step,
            location: location.clone(),
            began: *began - started,
            took: end - *began,
        };
        moments.iter().zip(ends).map(lap).collect()
    }
}

impl CaseResult {
    pub fn title(&self) -> String {
        plan::title(&self.scenario, self.variant.as_deref())
    }

    /// Voids the verdict, and keeps what was found.
    pub fn add_fault(&mut self, fault: Error) {
        self.message = Some(crate::util::text::joined(
            self.message.iter().chain([&fault.message]),
            "; also, ",
        ));
        (self.outcome, self.log) = (Outcome::Error, self.log.take().or(fault.log));
    }

    pub fn skipped(case: &Case, backend: &'static str, reason: &str) -> Self {
        Self {
            scenario: case.scenario.clone(),
            variant: case.variant.clone(),
            location: case.location.clone(),
            description: case.description.clone(),
            bug: case.bug.clone(),
            backend,
            kubernetes: None,
            simulated: vec![],
            outcome: Outcome::Skipped,
            reproduced: false,
            took: Duration::ZERO,
            failures: vec![],
            message: Some(reason.into()),
            log: None,
            warnings: vec![],
            assumptions: vec![],
            placements: BTreeMap::new(),
            nodes: BTreeMap::new(),
            placement_table: PlacementTable::default(),
            timeline: vec![],
            evidence: vec![],
        }
    }

    pub fn judged(
        case: &Case,
        backend: &'static str,
        record: &Record,
        fault: Option<Error>,
        took: Duration,
    ) -> Self {
        let observation = &record.observation;
        let mut result = Self {
            took,
            simulated: record.simulated.clone(),
            warnings: record.warnings.clone(),
            assumptions: record.assumptions.clone(),
            placements: observation
                .workloads
                .iter()
                .map(|workload| (workload.id.clone(), placement(observation, workload)))
                .collect(),
            nodes: node_states(observation),
            message: None,
            ..Self::skipped(case, backend, "")
        };
        if let Some(Error { message, log }) = fault {
            return Self {
                outcome: Outcome::Error,
                message: Some(message),
                log,
                ..result
            };
        }
        result.failures = record.failures.clone();
        result.placement_table = PlacementTable::new(observation, &result.failures);
        if !case.reproduces.is_empty() {
            let complaints =
                judge::compare_with_expected(&case.reproduces, &result.failures, observation);
            result.reproduced = complaints.is_empty();
            result.failures.extend(
                (!result.reproduced)
                    .then(|| Failure::for_step("reproduces", &case.location, complaints)),
            );
        }
        result.outcome = if result.reproduced || result.failures.is_empty() {
            Outcome::Passed
        } else {
            Outcome::Failed
        };
        result
    }
}

fn placement(observation: &Observation, workload: &Workload) -> Vec<String> {
    let nodes = workload
        .current_pods()
        .filter_map(|pod| pod.node())
        .filter(|node| observation.objects.nodes.contains_key(*node));
    nodes
        .map(String::from)
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn node_states(observation: &Observation) -> BTreeMap<String, NodeState> {
    let states = observation
        .plugins()
        .into_iter()
        .zip(observation.objects.nodes.values())
        .map(|((name, plugins), node)| {
            let mut advertisers: BTreeMap<String, Vec<String>> = BTreeMap::new();
            for offer in plugins.all() {
                advertisers
                    .entry(offer.resource.clone())
                    .or_default()
                    .push(offer.advertiser.clone());
            }
            let taints = node.spec.taints.iter().map(ToString::to_string).collect();
            (
                name.into(),
                NodeState {
                    labels: node.metadata.labels.clone(),
                    taints,
                    advertisers,
                },
            )
        });
    states.collect()
}
