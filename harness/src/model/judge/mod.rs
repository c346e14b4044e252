//! Pure functions from an observation to findings. Nothing here waits, reads or prints.

mod advertisers;
mod causes;
mod chain;
mod finding;
mod gaps;
mod history;
mod mistakes;
mod nodes;
mod placement;
mod placement_table;
mod reproduces;
#[cfg(test)]
mod tests;
mod trees;
mod values;

pub use causes::reason_of;
pub use finding::{Failure, Finding};
pub use gaps::concerns_workload;
pub use mistakes::warnings;
pub use placement::{why_absent, why_unfinished, why_unplaced};
pub use placement_table::{Cell, PlacementTable};
pub use reproduces::unreproduced;
pub use trees::add_cause;

use super::observation::{Observation, Unmatched};
use super::plan::{Check, Reason, Rule, StandIn, StandInTarget};

/// The checks that do not hold.
pub fn failures(observation: &Observation, checks: &[Check]) -> Vec<Failure> {
    let failure = |check: &Check| Failure {
        check: check.rule.keyword(),
        title: check.rule.to_string(),
        location: check.location.clone(),
        name: check.name.clone(),
        remediation: check.remediation.clone(),
        findings: findings(observation, &check.rule).unwrap_or_else(Finding::of_unmatched),
    };
    checks
        .iter()
        .map(failure)
        .filter(|failure| !failure.findings.is_empty())
        .collect()
}

fn findings(observation: &Observation, rule: &Rule) -> Result<Vec<Finding>, Vec<Unmatched>> {
    if let Some(gap) = gaps::gap(observation, rule) {
        return Ok(vec![Finding::new(Reason::UnreadableSnapshot, gap)]);
    }
    match rule {
        Rule::Scheduled {
            workloads,
            nodes,
            only,
            ready,
        } => placement::for_each(observation, workloads, nodes, |subject, nodes| {
            subject.scheduled(nodes, *only, *ready)
        }),
        Rule::NotScheduled {
            workloads,
            nodes,
            because,
        } => placement::for_each(observation, workloads, nodes, |subject, nodes| {
            subject.not_scheduled(nodes, *because)
        }),
        Rule::EverythingScheduled { except } => {
            placement::everything_scheduled(observation, except)
        }
        Rule::SingleAdvertiser {
            resource,
            nodes,
            by,
        } => advertisers::single(observation, resource, nodes, by.as_ref()),
        Rule::Allocates { request, nodes } => advertisers::allocates(observation, request, nodes),
        Rule::Match { lookup, tree } => Ok(trees::any_matches(observation, lookup, tree)),
        Rule::Each { subjects, tree } => trees::each_matches(observation, subjects, tree),
        Rule::RolledOut { workloads } => history::rolled_out(observation, workloads),
        Rule::Undisturbed { workloads } => history::undisturbed(observation, workloads),
        Rule::NoLikelyMistake => {
            placement::applied(observation, &[]).map(|_| mistakes::likely(observation))
        }
        Rule::ValuesConsumed { except } => Ok(values::consumed(observation, except)),
        Rule::NodeCount { nodes, min, max } => nodes::count(observation, nodes, *min, *max),
        Rule::NodeLabel { nodes, rule } => nodes::label(observation, nodes, rule),
    }
}

/// A stand-in that covers no workload is a misspelling, and the scenario did not test what it says.
pub fn unused_stand_in(observation: &Observation, stand_in: &StandIn) -> Option<Failure> {
    let findings = match &stand_in.target {
        StandInTarget::Workloads(set) => {
            Finding::of_unmatched(observation.workloads_in(set).err()?)
        }
        StandInTarget::Image(_)
            if observation.workloads.iter().any(|own| {
                own.pods
                    .iter()
                    .map(|pod| &pod.spec)
                    .chain([&own.template])
                    .any(|pod| stand_in.covers(pod, Some(own)))
            }) =>
        {
            return None;
        }
        StandInTarget::Image(image) => {
            vec![Finding::new(
                Reason::NoSuchWorkload,
                format!("no workload has an image like {image}"),
            )]
        }
    };
    Some(Failure::of_step("standIns", &stand_in.location, findings))
}
