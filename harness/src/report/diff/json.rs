//! The JSON of `landfall diff`. The format is public: add keys, but never change or remove one.

use serde_json::{Value, json};

use crate::report::json::ResultEntry;
use crate::run::CaseResult;

const VERSION: u32 = 1;

pub fn render(results: &[CaseResult]) -> String {
    let clusters: Vec<Value> = results.iter().map(describe_cluster).collect();
    format!("{:#}", json!({"version": VERSION, "clusters": clusters}))
}

fn describe_cluster(result: &CaseResult) -> Value {
    let changes = result.changes.clone().unwrap_or_default();
    json!({
        "name": result.scenario,
        "outcome": result.outcome,
        "message": result.message,
        "workloads": changes.workloads,
        "allocatable": changes.allocatable,
        "allocatableAfterRestart": changes.on_restart,
        "findings": ResultEntry::new(result, None).findings,
        "warnings": result.warnings,
        "assumptions": result.assumptions,
    })
}
