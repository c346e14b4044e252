//! The result of a failed check: a [`Failure`], and the [`Finding`]s that explain it.

use super::{Culprit, DecidingValue};
use crate::model::observation::Unmatched;
use crate::model::plan::Reason;

/// The reasons that have nothing to do with where pods are placed.
const NON_PLACEMENT_REASONS: [Reason; 11] = [
    Reason::Forbidden,
    Reason::ApplyRejected,
    Reason::ScriptFailed,
    Reason::DroppedValue,
    Reason::PrunedField,
    Reason::LabelMissing,
    Reason::LabelDiffers,
    Reason::LabelPresent,
    Reason::WrongNodeCount,
    Reason::UnreadableSnapshot,
    Reason::Mismatch,
];

/// A check or step that did not hold.
#[derive(Debug, Clone)]
pub struct Failure {
    /// The key of the check or step in the scenario, such as `scheduled`.
    pub check: &'static str,
    /// A short summary of what the check asked for.
    pub title: String,
    /// Where the check or step is written, as `file:line`.
    pub location: String,
    /// The name that the scenario gives the check.
    pub name: Option<String>,
    /// The advice that the scenario gives for when the check fails.
    pub remediation: Option<String>,
    pub findings: Vec<Finding>,
}

impl Failure {
    /// Creates the failure of a step, which has no name or remediation, unlike a check.
    pub fn for_step(keyword: &'static str, location: &str, findings: Vec<Finding>) -> Self {
        Self {
            check: keyword,
            title: keyword.into(),
            location: location.into(),
            name: None,
            remediation: None,
            findings,
        }
    }

    /// Whether the check, or a part of it, has no verdict.
    pub fn is_unmodelled(&self) -> bool {
        let mut findings = self.findings.iter();
        findings.any(|finding| finding.reason == Reason::Unmodelled)
    }

    /// Whether the placement table would help a reader understand this failure.
    pub fn is_about_placement(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| !NON_PLACEMENT_REASONS.contains(&finding.reason))
    }
}

/// One reason for a failure, about at most one workload and one node.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    /// The ID of the workload that the finding is about.
    pub workload: Option<String>,
    /// The name of the node that the finding is about.
    pub node: Option<String>,
    /// The words before the node's name, such as "no pod on". They are kept apart from the cause so
    /// that findings which differ only in their node can share a line.
    pub prefix: &'static str,
    /// What went wrong, in words.
    pub cause: String,
    /// What the user could change to make the check hold.
    pub fix: Option<String>,
    /// Other workloads that share the blame, such as each of two advertisers.
    pub involved: Vec<String>,
    /// The setting that it goes back to, if there is just one.
    pub culprit: Option<Box<Culprit>>,
    pub value: Option<Box<DecidingValue>>,
}

impl Finding {
    /// Creates a finding with no workload, node or fix.
    pub fn new(reason: Reason, cause: impl Into<String>) -> Self {
        Self {
            reason,
            workload: None,
            node: None,
            prefix: "on",
            cause: cause.into(),
            fix: None,
            involved: vec![],
            culprit: None,
            value: None,
        }
    }

    /// Creates a finding for each node or workload name that matched nothing.
    pub fn from_unmatched(unmatched: Vec<Unmatched>) -> Vec<Self> {
        let mut findings = vec![];
        for item in unmatched {
            let mut finding = Self::new(item.reason, item.message);
            if item.reason == Reason::NoSuchWorkload {
                finding.involved.push(item.name);
            }
            findings.push(finding);
        }
        findings
    }

    /// Sets the workload that the finding is about.
    pub fn for_workload(self, workload: &str) -> Self {
        Self {
            workload: Some(workload.into()),
            ..self
        }
    }

    /// Sets the node that the finding is about, and the words that go before the node's name.
    pub fn on_node(self, prefix: &'static str, node: &str) -> Self {
        Self {
            prefix,
            node: Some(node.into()),
            ..self
        }
    }

    /// Sets the suggested fix.
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: Some(fix.into()),
            ..self
        }
    }

    /// Takes over the fix of the finding that this one follows from, and the setting at fault.
    pub fn caused_by(self, cause: &Self) -> Self {
        Self {
            fix: cause.fix.clone(),
            culprit: cause.culprit.clone(),
            ..self
        }
    }

    /// Formats the workload, the node and the cause as one message. The fix is left out.
    pub fn message(&self) -> String {
        self.message_for(self.node.as_deref())
    }

    /// Like [`Self::message`], but names `nodes` instead of the finding's own node.
    pub fn message_for(&self, nodes: Option<&str>) -> String {
        let mut message = String::new();
        if let Some(workload) = &self.workload {
            message += &format!("{workload}: ");
        }
        if let Some(nodes) = nodes {
            message += &format!("{} {nodes}: ", self.prefix);
        }
        message + &self.cause
    }
}
