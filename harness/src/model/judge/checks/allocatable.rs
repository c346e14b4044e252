//! The `allocatable` check.

use super::advertisers::ResourceChecker;
use crate::k8s::capacity::{format_amount, is_extended_resource};
use crate::k8s::objects::{Node, Resources};
use crate::k8s::quantity::Quantity;
use crate::model::judge::{CheckResult, Finding};
use crate::model::observation::Observation;
use crate::model::plan::{NodeSet, Reason};

/// Checks that each of the nodes has exactly `wanted` of each resource.
pub fn check_allocatable(
    observation: &Observation,
    nodes: &NodeSet,
    wanted: &Resources,
) -> CheckResult {
    let nodes = observation.nodes_in(nodes)?;
    let plugins_by_node = observation.plugins();

    let mut findings = vec![];
    for (resource, amount) in wanted {
        let checker = ResourceChecker::new(observation, resource);
        for node in &nodes {
            let name = &node.metadata.name;
            let actual = allocatable(node, resource);
            if actual == *amount {
                continue;
            }

            let [found, expected] = [actual, *amount].map(|own| format_amount(resource, own));
            let cause = format!("{resource} is {found}, not {expected}");
            let mut finding = Finding::new(Reason::WrongCapacity, cause);
            let plugins = &plugins_by_node[name.as_str()];
            if plugins.plugins_for(resource).next().is_some() {
                checker.add_advertiser_basis(&mut finding, node, plugins);
            } else if is_extended_resource(resource) && actual == Quantity::default() {
                let cause = checker.explain_no_advertiser(node, plugins);
                finding.cause += &format!(": {}", cause.cause);
                finding = finding.caused_by(&cause);
                finding.involved = cause.involved;
            }
            findings.push(finding.on_node("on", name));
        }
    }
    Ok(findings)
}

fn allocatable(node: &Node, resource: &str) -> Quantity {
    node.status
        .allocatable
        .get(resource)
        .copied()
        .unwrap_or_default()
}
