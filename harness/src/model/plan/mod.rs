//! The validated plan that loading produces and running consumes.
//!
//! A plan is plain data. Nothing here reads a file or talks to a cluster.

mod actors;
pub mod chainsaw;
mod chart;
mod check;
mod cluster;
mod gitops;
mod helm;
mod kubernetes_version;
mod last_settled;
mod node_groups;
mod profile;
mod reason;
mod sets;
mod stand_in;
mod step;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

pub use actors::{
    ArgumentUse, ControllerPlan, OperatorError, OperatorPlan, OperatorResources, OperatorStatus,
    Program, ReplacedContainer, SelectorMerge,
};
pub use chart::Chart;
pub use check::{Advertiser, Check, CheckKind, LabelRule, Request, Rule, Subjects};
pub use cluster::{ApiServerPlan, ClusterPlan, Inventory, NodePlan, Vendor};
pub use gitops::{GitOpsPlan, Installation, Part, SyncPlan, SyncSource};
pub use helm::{Assignment, HelmOptions, HelmPlan, Values, ValuesSource};
pub use kubernetes_version::{DEFAULT_KUBERNETES, KubernetesVersions};
pub use last_settled::{LastSettled, LoadedConfig, MigState};
pub use node_groups::{MAX_NODES, NodeGroup, NodeGroups};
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
    /// The name of the scenario, or of a Chainsaw Test that runs by itself.
    pub scenario: String,
    /// The name of the variant. `None` if the scenario has no variants.
    pub variant: Option<String>,
    /// The scenario's `file:line`.
    pub location: String,
    pub description: Option<String>,
    /// A link to the bug report that the scenario is about.
    pub bug: Option<String>,
    /// The tags by which `--tag` selects cases.
    pub tags: Vec<String>,
    /// Whether the case is skipped on a backend that only simulates kubelets.
    pub requires_kubelet: bool,
    /// Why the case must not run, if its file says that it must not.
    pub skip_reason: Option<String>,
    /// Whether the case is skipped once another case has not passed.
    pub fail_fast: bool,
    /// Whether the scenario is the whole cluster, so that nothing outside it is assumed.
    pub is_strict: bool,
    /// Whether the CRDs of other add-ons are taken to exist, unless the case is strict.
    pub assumes_crds: bool,
    /// What loading found that is worth a warning in the case's result.
    pub warnings: Vec<String>,
    /// The limit on each wait, not on the case as a whole.
    pub timeout: Duration,
    pub cluster: ClusterPlan,
    pub stand_ins: Vec<StandIn>,
    /// The images that really run, with no stand-in.
    pub real_images: Vec<String>,
    pub steps: Vec<Step>,
    /// The findings that the case is expected to fail with. Empty if it is expected to pass.
    pub reproduces: Vec<ExpectedFinding>,
    /// The folder that `${{ scratch }}` stands for. It exists only while the case runs.
    pub scratch: PathBuf,
    /// Which steps install the two sides, if the case is one of `landfall diff`.
    pub diff: Option<DiffPlan>,
    /// A last layer of values for some releases, by `namespace/name`. `--fix` tries its cures so.
    pub extra_values: BTreeMap<String, Value>,
    /// The starts of temporary paths, each with what the result calls it instead.
    pub aliases: Vec<(String, String)>,
}

/// The positions of the steps that install each side of a diff. Each is followed by its `expect`.
#[derive(Debug, Clone)]
pub struct DiffPlan {
    pub before: Range<usize>,
    pub after: Range<usize>,
    /// What has been taken on trust in making the two sides.
    pub assumptions: Vec<String>,
}

impl Case {
    /// Returns whether Landfall runs Helm for any of the steps.
    pub fn needs_helm(&self) -> bool {
        self.steps.iter().any(|step| step.action.needs_helm())
    }

    /// Returns whether a script mentions Helm, and so may need it on its `PATH`.
    pub fn mentions_helm(&self) -> bool {
        self.steps.iter().any(|step| match &step.action {
            Action::Run { script, .. } => script.contains("helm"),
            Action::Chainsaw(tests) => tests.iter().any(|test| test.mentions("helm")),
            _ => false,
        })
    }

    /// Returns whether a real program runs as a pod's container, or in the place of one.
    pub fn has_real_containers(&self) -> bool {
        !self.real_images.is_empty() || self.replacing_programs().next().is_some()
    }

    /// Returns whether a command runs in the place of a container.
    pub fn needs_bubblewrap(&self) -> bool {
        self.replacing_programs()
            .any(|program| matches!(program, Program::Command(_)))
    }

    fn replacing_programs(&self) -> impl Iterator<Item = &Program> {
        self.steps.iter().filter_map(|step| match &step.action {
            Action::Controller(plan) if plan.replaces.is_some() => Some(&plan.program),
            _ => None,
        })
    }

    /// Lets the repositories that the case installs from run their own commands.
    pub fn allow_exec(&mut self) {
        self.repositories_mut()
            .for_each(|plan| plan.allows_exec = true);
    }

    pub fn repositories_mut(&mut self) -> impl Iterator<Item = &mut GitOpsPlan> {
        self.steps
            .iter_mut()
            .filter_map(|step| match &mut step.action {
                Action::GitOps(plan) => Some(plan),
                _ => None,
            })
    }

    /// Iterates over the checks of all the `expect` steps.
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.expect_steps().flatten()
    }

    /// Iterates over the `expect` steps, yielding the checks of each.
    pub fn expect_steps(&self) -> impl Iterator<Item = &[Check]> {
        self.steps.iter().filter_map(|step| match &step.action {
            Action::Expect { checks, .. } => Some(checks.as_slice()),
            _ => None,
        })
    }

    /// Returns the nodes that the cluster starts with, and then those that steps add.
    pub fn all_nodes(&self) -> Vec<NodePlan> {
        self.node_groups().flat_map(NodeGroups::expand).collect()
    }

    /// Counts [`Self::all_nodes`] without making them.
    pub fn node_count(&self) -> usize {
        self.node_groups().map(NodeGroups::node_count).sum()
    }

    fn node_groups(&self) -> impl Iterator<Item = &NodeGroups> {
        let added = self.steps.iter().filter_map(|step| match &step.action {
            Action::AddNodes(groups) => Some(groups),
            _ => None,
        });
        [&self.cluster.nodes].into_iter().chain(added)
    }

    /// Returns the name of the case in reports.
    pub fn title(&self) -> String {
        title(&self.scenario, self.variant.as_deref())
    }
}

/// Returns `scenario/variant`, or the scenario's name alone if it has no variants.
pub fn title(scenario: &str, variant: Option<&str>) -> String {
    match variant {
        Some(variant) => format!("{scenario}/{variant}"),
        None => scenario.into(),
    }
}

/// A finding that a case is expected to fail with: one item of `reproduces`.
#[derive(Debug, Clone)]
pub struct ExpectedFinding {
    pub reason: Reason,
    /// The workload that the finding must be about. `None` accepts any.
    pub workload: Option<WorkloadName>,
    /// The node or node group that the finding must be about. `None` accepts any.
    pub node: Option<String>,
}

impl fmt::Display for ExpectedFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.reason)?;
        if let Some(workload) = &self.workload {
            write!(f, " for {workload}")?;
        }
        if let Some(node) = &self.node {
            write!(f, " on {node}")?;
        }
        Ok(())
    }
}

/// What the scenarios are loaded for, which decides what they may contain.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Purpose {
    /// To run them on a cluster that Landfall creates.
    #[default]
    Run,
    /// To run them on an existing cluster that the user named.
    Existing,
    /// To judge a cluster that is only read.
    Check,
    /// To lint or list them, which accepts both scenarios for `run` and scenarios for `check`.
    Either,
}
