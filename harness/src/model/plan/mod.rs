//! A validated plan: what loading produces and running consumes. Plain data, with no behaviour.

mod actors;
pub mod chainsaw;
mod check;
mod cluster;
mod helm;
mod kubernetes_version;
mod profile;
mod reason;
mod sets;
mod stand_in;
mod step;

use std::path::PathBuf;
use std::time::Duration;

pub use actors::{ControllerPlan, OperatorPlan, Program, SelectorMerge};
pub use check::{Advertiser, Check, CheckKind, LabelRule, Request, Rule, Subjects};
pub use cluster::{ApiServerPlan, ClusterPlan, Inventory, NodePlan, Vendor};
pub use helm::{Assignment, Chart, HelmPlan, Values, ValuesSource};
pub use kubernetes_version::{DEFAULT_KUBERNETES, KubernetesVersions};
pub use profile::{ClusterHints, HostService, NodeFact, NodeScope, Profile};
pub use reason::Reason;
pub use sets::{NodeItem, NodeSet, Set, WorkloadItem, WorkloadName, WorkloadSet};
pub use stand_in::{Behaviour, StandIn, StandInTarget};
pub use step::{
    Action, Deletion, ExternalInput, LabelEdit, Manifests, NodeEdit, Replacements, Step, StepKind,
    TaintEdit,
};

/// One variant of one scenario: the unit that runs on a clean cluster and gets a verdict.
#[derive(Debug, Clone, Default)]
pub struct Case {
    pub scenario: String,
    pub variant: Option<String>,
    /// `file:line` of the scenario.
    pub location: String,
    pub description: Option<String>,
    pub bug: Option<String>,
    pub tags: Vec<String>,
    pub requires_kubelet: bool,
    /// Why its file says that it must not run.
    pub skip: Option<String>,
    /// Whether it is skipped once another has not passed.
    pub fail_fast: bool,
    /// The limit on each wait.
    pub timeout: Duration,
    pub cluster: ClusterPlan,
    pub stand_ins: Vec<StandIn>,
    pub real_images: Vec<String>,
    pub steps: Vec<Step>,
    /// The findings that it is meant to fail with; none if it is meant to hold.
    pub reproduces: Vec<ExpectedFinding>,
    /// What `${{ scratch }}` stands for. It exists only while the case runs.
    pub scratch: PathBuf,
}

impl Case {
    /// Whether a step needs Helm itself.
    pub fn needs_helm(&self) -> bool {
        self.steps.iter().any(|step| step.action.needs_helm())
    }

    /// Whether a script may want Helm on its `PATH`.
    pub fn mentions_helm(&self) -> bool {
        self.steps.iter().any(|step| match &step.action {
            Action::Run { script, .. } => script.contains("helm"),
            Action::Chainsaw(tests) => tests.iter().any(|test| test.mentions("helm")),
            _ => false,
        })
    }

    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.expects().flatten()
    }

    /// The checks of each `expect` step.
    pub fn expects(&self) -> impl Iterator<Item = &[Check]> {
        self.steps.iter().filter_map(|step| match &step.action {
            Action::Expect(checks) => Some(checks.as_slice()),
            _ => None,
        })
    }

    /// The cluster's nodes, and those that steps add.
    pub fn all_nodes(&self) -> impl Iterator<Item = &NodePlan> {
        let added = self.steps.iter().flat_map(|step| match &step.action {
            Action::AddNodes(nodes) => nodes.as_slice(),
            _ => &[],
        });
        self.cluster.nodes.iter().chain(added)
    }

    pub fn title(&self) -> String {
        title(&self.scenario, self.variant.as_deref())
    }
}

/// `scenario/variant`, or the scenario alone if it has no variants.
pub fn title(scenario: &str, variant: Option<&str>) -> String {
    variant.map_or_else(
        || scenario.into(),
        |variant| format!("{scenario}/{variant}"),
    )
}

/// One item of `reproduces`.
#[derive(Debug, Clone)]
pub struct ExpectedFinding {
    pub reason: Reason,
    pub workload: Option<WorkloadName>,
    pub node: Option<String>,
}

impl std::fmt::Display for ExpectedFinding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.reason)?;
        if let Some(workload) = &self.workload {
            write!(f, " for {workload}")?;
        }
        self.node
            .as_ref()
            .map_or(Ok(()), |node| write!(f, " on {node}"))
    }
}

/// What the scenarios are loaded for.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Run,
    /// To run on a cluster that the user named.
    Existing,
    /// To judge a cluster that is only read.
    Check,
    /// To lint or list them, which takes both sorts.
    Either,
}
