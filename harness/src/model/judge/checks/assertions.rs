//! The checks that compare API objects with an assertion tree: `match` and `each`.

use std::collections::HashMap;

use serde_json::Value;

use crate::k8s::manifest::object_id;
use crate::k8s::objects::Kind;
use crate::model::assertion::{Difference, Lookup, Scope, Tree, nearest_miss};
use crate::model::judge::placement::readiness::why_unfinished;
use crate::model::judge::{CheckResult, Finding, why_unplaced};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{Reason, Subjects};

/// Checks that at least one object that the lookup finds matches the tree. If none does, the
/// finding describes the object that differs least.
pub fn check_match(observation: &Observation, lookup: &Lookup, tree: &Tree) -> Vec<Finding> {
    let compared: Vec<(&Value, Vec<Difference>)> = observation
        .raw_objects
        .iter()
        .filter(|object| lookup.matches(object))
        .map(|object| (object, find_differences(tree, object)))
        .collect();
    let has_match = compared
        .iter()
        .any(|(_, differences)| differences.is_empty());
    if has_match {
        return vec![];
    }

    let Some((object, cause)) = nearest_miss(&compared) else {
        let cause = format!("there is no {lookup}");
        return vec![Finding::new(Reason::Mismatch, cause)];
    };
    let mut finding = Finding::new(Reason::Mismatch, cause);

    let id = object_id(object);
    let mut workloads = observation.workloads.iter();
    if let Some(workload) = workloads.find(|workload| workload.id == id) {
        append_workload_cause(&mut finding, observation, workload);
    }
    vec![finding]
}

/// Checks that every one of the workloads or nodes matches the tree.
pub fn check_each(observation: &Observation, subjects: &Subjects, tree: &Tree) -> CheckResult {
    let objects_by_id: HashMap<String, &Value> = observation
        .raw_objects
        .iter()
        .map(|object| (object_id(object), object))
        .collect();

    let mut findings = vec![];
    match subjects {
        Subjects::Workloads(set) => {
            for workload in observation.workloads_in(set)? {
                let object = objects_by_id.get(&workload.id).copied();
                if let Some(finding) = find_mismatch(tree, object) {
                    findings.push(finding.for_workload(&workload.id));
                }
            }
        }
        Subjects::Nodes(set) => {
            for node in observation.nodes_in(set)? {
                let name = &node.metadata.name;
                let id = format!("{}/{name}", Kind::Node.singular());
                let object = objects_by_id.get(&id).copied();
                if let Some(finding) = find_mismatch(tree, object) {
                    findings.push(finding.on_node("on", name));
                }
            }
        }
    }
    Ok(findings)
}

/// `object` is `None` if it was deleted before it could be read in full.
fn find_mismatch(tree: &Tree, object: Option<&Value>) -> Option<Finding> {
    let Some(object) = object else {
        let cause = "it was gone when it was read";
        return Some(Finding::new(Reason::Mismatch, cause));
    };

    let differences = find_differences(tree, object);
    if differences.is_empty() {
        return None;
    }
    let cause = format!("it differs:{}", Difference::format_list(&differences));
    Some(Finding::new(Reason::Mismatch, cause))
}

fn find_differences(tree: &Tree, object: &Value) -> Vec<Difference> {
    match tree.differences(object, &Scope::default()) {
        Ok(differences) => differences,
        // This should not happen: the loader rejects a check whose tree would query the cluster.
        Err(_) => vec![Difference {
            path: String::new(),
            message: "it asks the cluster".into(),
            is_undecided: true,
        }],
    }
}

/// Appends to a mismatch why its workload lacks pods or has unready ones, which is often the real
/// cause of the mismatch.
pub fn append_workload_cause(
    finding: &mut Finding,
    observation: &Observation,
    workload: &Workload,
) {
    finding.involved.push(workload.id.clone());

    let cause = why_unplaced(observation, workload)
        .into_iter()
        .next()
        .or_else(|| why_unfinished(observation, workload));
    if let Some(cause) = cause {
        finding.cause += &format!("\n{}", cause.message());
        finding.fix = cause.fix;
        finding.culprit = cause.culprit;
    }
}
