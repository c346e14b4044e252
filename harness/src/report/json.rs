//! `report.json`. These types write it, read it back for a merge, and yield its JSON Schema.
//!
//! The format is public: add fields, but never rename, change or remove one. A new field needs a
//! default, so that older reports still open. The doc comments are the schema's descriptions.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::shards::ShardId;
use crate::model::judge::{Failure, Finding};
use crate::model::plan;
use crate::run::{CaseResult, NodeState, Outcome, StepTiming};
use crate::util::error::{Context, Error, Result};

const VERSION: u32 = 1;

/// Later releases may add fields and reasons. They never change or remove one.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "Landfall's report.json")]
pub struct Report {
    #[schemars(extend("const" = VERSION))]
    version: u32,
    /// Which part of a suite the run was. A merged report has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardId>,
    /// One for each variant, in the order of the files.
    pub results: Vec<ResultEntry>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "result", extend("required" = [
    "scenario", "variant", "backend", "outcome", "reproduced", "seconds", "findings", "placements",
    "nodes", "simulated",
]))]
pub struct ResultEntry {
    /// The leg of the lane that it ran on. Only a merged report has this.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(skip)]
    pub leg: String,
    pub scenario: String,
    pub variant: Option<String>,
    /// The scenario's file and line.
    #[serde(default)]
    pub location: String,
    pub description: Option<String>,
    pub bug: Option<String>,
    #[serde(default)]
    pub backend: String,
    /// The cluster's minor version, if a cluster started.
    pub kubernetes: Option<String>,
    pub outcome: Outcome,
    /// It failed exactly as its `reproduces` says, and so passed.
    #[serde(default)]
    pub reproduced: bool,
    /// Includes the reset before it, but not the start of a new cluster.
    pub seconds: f64,
    /// Why there is no verdict, or why it was skipped.
    pub message: Option<String>,
    /// The end of the log of whatever broke.
    pub log: Option<String>,
    pub findings: Vec<FindingEntry>,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// What Landfall assumed, as sentences that name the object.
    #[serde(default)]
    pub assumptions: Vec<String>,
    /// For each workload, the nodes that had a bound pod at the last `expect`.
    #[serde(default)]
    pub placements: BTreeMap<String, Vec<String>>,
    /// The nodes at the last `expect`.
    #[serde(default)]
    pub nodes: BTreeMap<String, NodeEntry>,
    /// What was not real.
    #[serde(default)]
    pub simulated: Vec<String>,
    /// The steps that were begun.
    #[serde(default)]
    pub timeline: Vec<StepEntry>,
    /// The folder of objects, events and logs, relative to this file.
    pub evidence: Option<String>,
    #[serde(flatten)]
    newer_fields: NewerFields,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "finding", extend("required" = [
    "check", "reason", "workload", "node", "message",
]))]
pub struct FindingEntry {
    /// The key of the check or step, such as `scheduled`.
    pub check: String,
    /// The check's own `name`.
    pub name: Option<String>,
    pub location: String,
    pub reason: String,
    /// NAMESPACE/KIND/NAME.
    pub workload: Option<String>,
    pub node: Option<String>,
    pub message: String,
    /// Landfall's suggestion.
    pub fix: Option<String>,
    /// The check's own `remediation`.
    pub remediation: Option<String>,
    /// The Helm value that decides it, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<ValueEntry>,
    #[serde(flatten)]
    newer_fields: NewerFields,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "value")]
pub struct ValueEntry {
    /// NAMESPACE/NAME.
    pub release: String,
    /// As `--set` spells it.
    pub path: String,
    /// The file and line that set it. It is null for a chart's default.
    pub location: Option<String>,
    #[serde(flatten)]
    newer_fields: NewerFields,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "node")]
pub struct NodeEntry {
    pub labels: BTreeMap<String, String>,
    /// As kubectl spells them.
    pub taints: Vec<String>,
    /// For each resource, the workloads that advertise it, or `host`.
    pub advertisers: BTreeMap<String, Vec<String>>,
    /// How much of each resource pods may use, as a Kubernetes quantity. Older reports lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocatable: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    newer_fields: NewerFields,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "lap")]
pub struct StepEntry {
    /// The step's key, such as `apply`.
    pub step: String,
    /// The release, Application or Kustomization that it installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub location: String,
    /// In seconds from the start of the variant.
    pub began: f64,
    pub seconds: f64,
    #[serde(flatten)]
    newer_fields: NewerFields,
}

/// The fields that a later release wrote. A merge passes them on unchanged.
type NewerFields = Map<String, Value>;

impl Report {
    pub fn new(shard: Option<ShardId>, results: Vec<ResultEntry>) -> Self {
        Self {
            version: VERSION,
            shard,
            results,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).context(path.display())?;
        let json: Value = serde_json::from_slice(&bytes).context(path.display())?;
        let not_a_report = format!(
            "{} is not a report of Landfall's, in version {VERSION}",
            path.display()
        );
        if json["version"] != VERSION {
            return Err(Error::new(not_a_report));
        }
        serde_json::from_value(json).context(not_a_report)
    }

    /// The text of the file, with its keys in alphabetical order.
    pub fn to_json(&self) -> Result<String> {
        let mut json = serde_json::to_value(self).context("making the JSON report")?;
        // Without evidence, a run's result has `evidence: null`, and a merged one lacks the key.
        for (index, result) in self.results.iter().enumerate() {
            if !result.leg.is_empty()
                && result.evidence.is_none()
                && let Some(fields) = json["results"][index].as_object_mut()
            {
                fields.remove("evidence");
            }
        }
        Ok(format!("{json:#}\n"))
    }

    pub fn schema() -> Value {
        schemars::schema_for!(Self).to_value()
    }
}

impl ResultEntry {
    /// `evidence` is the folder that holds the result's files, if it has any.
    pub fn new(result: &CaseResult, evidence: Option<String>) -> Self {
        let findings = result.failures.iter().flat_map(|failure| {
            failure
                .findings
                .iter()
                .map(|finding| FindingEntry::new(failure, finding))
        });
        let nodes = result
            .nodes
            .iter()
            .map(|(name, node)| (name.clone(), NodeEntry::new(node)));
        Self {
            leg: String::new(),
            scenario: result.scenario.clone(),
            variant: result.variant.clone(),
            location: result.location.clone(),
            description: result.description.clone(),
            bug: result.bug.clone(),
            backend: result.backend.into(),
            kubernetes: result.kubernetes.clone(),
            outcome: result.outcome,
            reproduced: result.reproduced,
            seconds: seconds(result.took),
            message: result.message.clone(),
            log: result.log.clone(),
            findings: findings.collect(),
            warnings: result.warnings.clone(),
            assumptions: result.assumptions.clone(),
            placements: result.placements.clone(),
            nodes: nodes.collect(),
            simulated: result.simulated.clone(),
            timeline: result.timeline.iter().map(StepEntry::new).collect(),
            evidence,
            newer_fields: NewerFields::new(),
        }
    }

    pub fn title(&self) -> String {
        plan::title(&self.scenario, self.variant.as_deref())
    }
}

impl FindingEntry {
    fn new(failure: &Failure, finding: &Finding) -> Self {
        Self {
            check: failure.check.into(),
            name: failure.name.clone(),
            location: failure.location.clone(),
            reason: finding.reason.name().into(),
            workload: finding.workload.clone(),
            node: finding.node.clone(),
            message: finding.message(),
            fix: match finding.value.as_ref().filter(|_| finding.culprit.is_some()) {
                Some(value) => Some(format!(
                    "{} decides this. {}",
                    value.describe(),
                    finding.fix.as_deref().unwrap_or_default()
                )),
                None => finding.fix.clone(),
            },
            value: finding.value.as_ref().map(|value| ValueEntry {
                release: value.release.clone(),
                path: value.path.clone(),
                location: value.location.clone(),
                newer_fields: NewerFields::new(),
            }),
            remediation: failure.remediation.clone(),
            newer_fields: NewerFields::new(),
        }
    }
}

impl NodeEntry {
    fn new(node: &NodeState) -> Self {
        Self {
            labels: node.labels.clone(),
            taints: node.taints.clone(),
            advertisers: node.advertisers.clone(),
            allocatable: Some(node.allocatable.clone()),
            newer_fields: NewerFields::new(),
        }
    }
}

impl StepEntry {
    fn new(timing: &StepTiming) -> Self {
        Self {
            step: timing.step.into(),
            name: timing.name.clone(),
            location: timing.location.clone(),
            began: seconds(timing.began),
            seconds: seconds(timing.took),
            newer_fields: NewerFields::new(),
        }
    }
}

/// Rounds to milliseconds.
fn seconds(duration: Duration) -> f64 {
    (duration.as_secs_f64() * 1000.0).round() / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../reports/sample/report.json");

    fn read_and_write(json: &Value) -> Value {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, json.to_string()).unwrap();
        let text = Report::read(file.path()).unwrap().to_json().unwrap();
        serde_json::from_str(&text).unwrap()
    }

    #[test]
    fn the_published_schema_is_the_one_that_the_types_yield() {
        let published: Value =
            serde_json::from_str(include_str!("../../../reports/report.schema.json")).unwrap();
        assert!(
            published == Report::schema(),
            "run `landfall schema --report >reports/report.schema.json`"
        );
    }

    #[test]
    fn a_report_is_read_whole_even_with_fields_of_a_later_release() {
        let mut json: Value = serde_json::from_str(SAMPLE).unwrap();
        let result = &mut json["results"][0];
        result["later"] = 1.into();
        result["findings"][0]["later"] = 2.into();
        result["findings"][0]["reason"] = "LaterReason".into();
        result["nodes"]["vgpu-1"]["later"] = 3.into();
        result["timeline"][0]["later"] = 4.into();
        assert_eq!(read_and_write(&json), json);
    }

    #[test]
    fn a_report_of_the_first_release_opens() {
        let mut expected: Value = serde_json::from_str(SAMPLE).unwrap();
        expected.as_object_mut().unwrap().remove("shard");
        let mut first_release = expected.clone();
        for result in first_release["results"].as_array_mut().unwrap() {
            result.as_object_mut().unwrap().remove("assumptions");
        }
        assert_eq!(read_and_write(&first_release), expected);
    }
}
