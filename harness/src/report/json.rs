//! `report.json`. Its fields are a public format: add to them, and never change or remove one.

use serde_json::{Value, json};

use super::shards::ShardId;
use crate::model::judge::{Failure, Finding};
use crate::run::{CaseResult, StepTiming};

pub const VERSION: u32 = 1;

/// `evidence` gives the folder that holds a result's files, if it has any.
pub fn render(
    results: &[CaseResult],
    shard: &ShardId,
    evidence: impl Fn(usize) -> Option<String>,
) -> String {
    let results: Value = results
        .iter()
        .enumerate()
        .map(|(index, result)| entry(result, evidence(index)))
        .collect();
    format!(
        "{:#}\n",
        json!({"version": VERSION, "shard": shard, "results": results})
    )
}

fn entry(result: &CaseResult, evidence: Option<String>) -> Value {
    let findings = result.failures.iter().flat_map(|failure| {
        failure
            .findings
            .iter()
            .map(move |own| finding(failure, own))
    });
    json!({
        "scenario": result.scenario,
        "variant": result.variant,
        "location": result.location,
        "description": result.description,
        "bug": result.bug,
        "backend": result.backend,
        "kubernetes": result.kubernetes,
        "outcome": result.outcome,
        "reproduced": result.reproduced,
        "seconds": seconds(result.took),
        "message": result.message,
        "log": result.log,
        "findings": findings.collect::<Value>(),
        "warnings": result.warnings,
        "assumptions": result.assumptions,
        "placements": result.placements,
        "nodes": result.nodes,
        "simulated": result.simulated,
        "timeline": result.timeline.iter().map(lap).collect::<Value>(),
        "evidence": evidence,
    })
}

fn lap(
    StepTiming {
        step,
        location,
        began,
        took,
    }: &StepTiming,
) -> Value {
    json!({"step": step, "location": location, "began": seconds(*began), "seconds": seconds(*took)})
}

fn seconds(duration: std::time::Duration) -> f64 {
    (duration.as_secs_f64() * 1000.0).round() / 1000.0
}

fn finding(failure: &Failure, finding: &Finding) -> Value {
    json!({
        "check": failure.check,
        "name": failure.name,
        "location": failure.location,
        "reason": finding.reason,
        "workload": finding.workload,
        "node": finding.node,
        "message": finding.message(),
        "fix": finding.fix,
        "remediation": failure.remediation,
    })
}
