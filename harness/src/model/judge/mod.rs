//! Evaluates a scenario's checks against an [`Observation`] and explains the ones that fail.
//!
//! Everything here is a pure function: nothing waits, reads or prints.
//!
//! A new check needs an arm in both [`evaluate`] and [`concerns_workload`]. Neither match has a
//! wildcard arm, so that the compiler points out an omission.

mod assumptions;
pub mod checks;
mod culprit;
mod finding;
mod gpu_operator;
mod no_verdict;
pub mod placement;
mod programs;
mod refusals;
mod reproduces;
#[cfg(test)]
mod tests;
mod warnings;

pub use assumptions::{assumptions, config_assumption};
pub use checks::assertions::append_workload_cause;
pub use checks::history::explain_never_had_pods;
pub use checks::scheduled::{why_absent, why_unplaced};
pub use culprit::{Culprit, DecidingValue, PodField};
pub use finding::{Failure, Finding};
pub use placement::blocker_reason;
pub use placement::readiness::why_unfinished;
pub use placement::table::{Cell, MAX_ROWS as MAX_TABLE_ROWS, PlacementTable};
pub use programs::config_warnings;
pub use refusals::refusal_warnings;
pub use reproduces::compare_with_expected;
pub use warnings::warnings;

use checks::{advertisers, allocatable, assertions, history, mistakes, nodes, scheduled, values};
use no_verdict::{gaps, unknown_hardware, unmodelled};

use crate::k8s::objects::Node;
use crate::model::observation::{Observation, Unmatched, Workload};
use crate::model::plan::{Check, Reason, Rule, StandIn, StandInTarget, Subjects};

/// The findings of one check, which holds if there are none. The error lists the node or workload
/// names in the check that match nothing.
type CheckResult = Result<Vec<Finding>, Vec<Unmatched>>;

/// Evaluates the checks, and returns a [`Failure`] for each one that does not hold.
pub fn failures(observation: &Observation, checks: &[Check]) -> Vec<Failure> {
    let mut failures: Vec<Failure> = vec![];
    for check in checks {
        let mut findings =
            evaluate(observation, &check.rule).unwrap_or_else(Finding::from_unmatched);
        gpu_operator::add_operator_cause(observation, &mut findings);
        unknown_hardware::void_dependent_findings(observation, &check.rule, &mut findings);
        let mut findings = unmodelled::void_dependent_findings(observation, &check.rule, findings);
        // One such finding is enough, however many checks it voids.
        if failures.iter().any(Failure::is_unmodelled) {
            findings.retain(|finding| finding.reason != Reason::Unmodelled);
        }
        if findings.is_empty() {
            continue;
        }
        failures.push(Failure {
            check: check.rule.keyword(),
            title: check.rule.to_string(),
            location: check.location.clone(),
            name: check.name.clone(),
            remediation: check.remediation.clone(),
            findings,
        });
    }
    failures
}

fn evaluate(observation: &Observation, rule: &Rule) -> CheckResult {
    if let Some(gap) = gaps::find_gap(observation, rule) {
        return Ok(vec![Finding::new(Reason::UnreadableSnapshot, gap)]);
    }

    match rule {
        Rule::Scheduled {
            workloads,
            nodes,
            only,
            ready,
        } => scheduled::check_scheduled(observation, workloads, nodes, *only, *ready),
        Rule::NotScheduled {
            workloads,
            nodes,
            because,
        } => scheduled::check_not_scheduled(observation, workloads, nodes, *because),
        Rule::EverythingScheduled { except } => {
            scheduled::check_everything_scheduled(observation, except)
        }
        Rule::SingleAdvertiser {
            resource,
            nodes,
            by,
        } => advertisers::check_single_advertiser(observation, resource, nodes, by.as_ref()),
        Rule::Allocates { request, nodes } => {
            advertisers::check_allocates(observation, request, nodes)
        }
        Rule::Allocatable { nodes, resources } => {
            allocatable::check_allocatable(observation, nodes, resources)
        }
        Rule::Match { lookup, tree } => Ok(assertions::check_match(observation, lookup, tree)),
        Rule::Each { subjects, tree } => assertions::check_each(observation, subjects, tree),
        Rule::RolledOut { workloads } => history::check_rolled_out(observation, workloads),
        Rule::Undisturbed { workloads } => history::check_undisturbed(observation, workloads),
        Rule::NoLikelyMistake => mistakes::check_no_likely_mistake(observation),
        Rule::ValuesConsumed { except } => Ok(values::check_values_consumed(observation, except)),
        Rule::NodeCount { nodes, min, max } => {
            nodes::check_node_count(observation, nodes, *min, *max)
        }
        Rule::NodeLabel { nodes, rule } => nodes::check_node_label(observation, nodes, rule),
    }
}

/// Whether a check is about this workload, so that its verdict needs the workload's pods to be
/// complete and up to date.
pub fn concerns_workload(observation: &Observation, rule: &Rule, workload: &Workload) -> bool {
    match rule {
        Rule::Scheduled { workloads, .. }
        | Rule::NotScheduled { workloads, .. }
        | Rule::Each {
            subjects: Subjects::Workloads(workloads),
            ..
        }
        | Rule::RolledOut { workloads }
        | Rule::Undisturbed { workloads } => workload.is_in(workloads),
        Rule::EverythingScheduled { except } => {
            is_applied_by_case(observation, workload)
                && !except.iter().any(|item| workload.matches(item))
        }
        Rule::NoLikelyMistake => is_applied_by_case(observation, workload),
        Rule::SingleAdvertiser { .. } => advertisers::may_advertise(observation, workload),
        Rule::Allocates { .. }
        | Rule::Allocatable { .. }
        | Rule::Match { .. }
        | Rule::Each {
            subjects: Subjects::Nodes(_),
            ..
        }
        | Rule::ValuesConsumed { .. }
        | Rule::NodeCount { .. }
        | Rule::NodeLabel { .. } => false,
    }
}

/// Returns a failure if the stand-in covers no workload. Its target is then misspelled, and the
/// scenario did not test what it claims to.
pub fn unused_stand_in(observation: &Observation, stand_in: &StandIn) -> Option<Failure> {
    let findings = match &stand_in.target {
        StandInTarget::Workloads(set) => {
            let unmatched = observation.workloads_in(set).err()?;
            Finding::from_unmatched(unmatched)
        }
        StandInTarget::Image(image) => {
            let mut workloads = observation.workloads.iter();
            if workloads.any(|workload| covers_pod_or_template(stand_in, workload)) {
                return None;
            }
            let cause = format!("no workload has an image like {image}");
            vec![Finding::new(Reason::NoSuchWorkload, cause)]
        }
    };
    Some(Failure::for_step("standIns", &stand_in.location, findings))
}

fn covers_pod_or_template(stand_in: &StandIn, workload: &Workload) -> bool {
    let pod_specs = workload.pods.iter().map(|pod| &pod.spec);
    pod_specs
        .chain([&workload.template])
        .any(|spec| stand_in.covers(spec, Some(workload)))
}

/// Whether the case applied the workload, rather than finding it in the cluster.
fn is_applied_by_case(observation: &Observation, workload: &Workload) -> bool {
    let preexisting = &observation.inventory.preexisting_workloads;
    !preexisting.contains(&workload.id)
}

/// Every node of the cluster, in name order.
pub fn all_nodes(observation: &Observation) -> impl Iterator<Item = &Node> {
    observation.objects.nodes.values().map(|node| &**node)
}
