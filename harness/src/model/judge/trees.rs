//! `match` and `each`.

use serde_json::Value;

use super::{Finding, why_unfinished, why_unplaced};
use crate::k8s::manifest::id_of;
use crate::k8s::objects::Kind;
use crate::model::assertion::{Difference, Lookup, Scope, Tree, nearest_miss};
use crate::model::observation::{Observation, Unmatched, Workload};
use crate::model::plan::{Reason, Subjects};

pub fn any_matches(observation: &Observation, lookup: &Lookup, tree: &Tree) -> Vec<Finding> {
    let candidates = observation
        .raw_objects
        .iter()
        .filter(|object| lookup.finds(object));
    let compared: Vec<_> = candidates
        .map(|object| (object, differences(tree, object)))
        .collect();
    if compared
        .iter()
        .any(|(_, differences)| differences.is_empty())
    {
        return vec![];
    }
    let Some((object, cause)) = nearest_miss(&compared) else {
        return vec![Finding::new(
            Reason::Mismatch,
            format!("there is no {lookup}"),
        )];
    };
    let mut finding = Finding::new(Reason::Mismatch, cause);
    observation
        .workloads
        .iter()
        .find(|own| own.id == id_of(object))
        .inspect(|own| add_cause(&mut finding, observation, own));
    vec![finding]
}

pub fn each_matches(
    observation: &Observation,
    subjects: &Subjects,
    tree: &Tree,
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    let whole: std::collections::HashMap<String, &Value> = observation
        .raw_objects
        .iter()
        .map(|object| (id_of(object), object))
        .collect();
    let judge = |id: &str| {
        let Some(object) = whole.get(id) else {
            return Some(Finding::new(
                Reason::Mismatch,
                "it was gone when it was read",
            ));
        };
        let differences = Some(differences(tree, object)).filter(|own| !own.is_empty())?;
        Some(Finding::new(
            Reason::Mismatch,
            format!("it differs:{}", Difference::list(&differences)),
        ))
    };
    Ok(match subjects {
        Subjects::Workloads(set) => observation
            .workloads_in(set)?
            .iter()
            .filter_map(|own| Some(judge(&own.id)?.of(&own.id)))
            .collect(),
        Subjects::Nodes(set) => {
            let names = observation
                .nodes_in(set)?
                .into_iter()
                .map(|node| &node.metadata.name);
            names
                .filter_map(|name| {
                    Some(judge(&format!("{}/{name}", Kind::Node.singular()))?.at("on", name))
                })
                .collect()
        }
    })
}

/// Loading has refused any tree that would ask the cluster.
fn differences(tree: &Tree, object: &Value) -> Vec<Difference> {
    let asks = |_| {
        vec![Difference {
            path: String::new(),
            complaint: "it asks the cluster".into(),
            is_undecided: true,
        }]
    };
    tree.differences(object, &Scope::default())
        .unwrap_or_else(asks)
}

/// Adds to a mismatch why its workload lacks pods or has unready ones, which is often what lies behind it.
pub fn add_cause(finding: &mut Finding, observation: &Observation, workload: &Workload) {
    finding.involved.push(workload.id.clone());
    if let Some(cause) = why_unplaced(observation, workload)
        .into_iter()
        .next()
        .or_else(|| why_unfinished(observation, workload))
    {
        finding.cause += &format!("\n{}", cause.message());
        finding.fix = cause.fix;
    }
}
