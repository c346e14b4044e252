//! What a failed check says.

use crate::model::observation::Unmatched;
use crate::model::plan::Reason;

/// A check or step that did not hold.
#[derive(Debug, Clone)]
pub struct Failure {
    /// Its key in the scenario, such as `scheduled`.
    pub check: &'static str,
    /// What it asked, in short.
    pub title: String,
    /// `file:line`.
    pub location: String,
    pub name: Option<String>,
    pub remediation: Option<String>,
    pub findings: Vec<Finding>,
}

impl Failure {
    /// Whether a picture of the placements would help with it.
    pub fn is_about_placement(&self) -> bool {
        let elsewhere = [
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
        self.findings
            .iter()
            .any(|finding| !elsewhere.contains(&finding.reason))
    }

    pub fn of_step(keyword: &'static str, location: &str, findings: Vec<Finding>) -> Self {
        Self {
            check: keyword,
            title: keyword.into(),
            location: location.into(),
            name: None,
            remediation: None,
            findings,
        }
    }
}

/// One reason, for one workload on one node.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    pub workload: Option<String>,
    pub node: Option<String>,
    /// The words before the node's name, such as "no pod on", so that like findings can share a line.
    pub lead: &'static str,
    pub cause: String,
    pub fix: Option<String>,
    /// Other workloads that share the blame, such as each of two advertisers.
    pub involved: Vec<String>,
}

impl Finding {
    pub fn new(reason: Reason, cause: impl Into<String>) -> Self {
        Self {
            reason,
            workload: None,
            node: None,
            lead: "on",
            cause: cause.into(),
            fix: None,
            involved: vec![],
        }
    }

    pub fn of(self, workload: &str) -> Self {
        Self {
            workload: Some(workload.into()),
            ..self
        }
    }

    pub fn at(self, lead: &'static str, node: &str) -> Self {
        Self {
            lead,
            node: Some(node.into()),
            ..self
        }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: Some(fix.into()),
            ..self
        }
    }

    pub fn of_unmatched(unmatched: Vec<Unmatched>) -> Vec<Self> {
        let finding = |unmatched: Unmatched| {
            let involved = (unmatched.reason == Reason::NoSuchWorkload)
                .then_some(unmatched.name)
                .into_iter()
                .collect();
            Self {
                involved,
                ..Self::new(unmatched.reason, unmatched.message)
            }
        };
        unmatched.into_iter().map(finding).collect()
    }

    pub fn message(&self) -> String {
        self.message_for(self.node.as_deref())
    }

    /// The message, with `nodes` in the place of its own node.
    pub fn message_for(&self, nodes: Option<&str>) -> String {
        let workload = self
            .workload
            .as_ref()
            .map(|workload| format!("{workload}: "))
            .unwrap_or_default();
        let place = nodes
            .map(|nodes| format!("{} {nodes}: ", self.lead))
            .unwrap_or_default();
        format!("{workload}{place}{}", self.cause)
    }
}
