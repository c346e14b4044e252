//! Takes the verdict away from a check whose answer lies with something that is only simulated.

use crate::model::judge::checks::advertisers::may_advertise;
use crate::model::judge::{Finding, concerns_workload};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{Reason, Rule};

/// The reasons that a workload's wait for another program can cause.
const CONSEQUENCES_OF_WAITING: [Reason; 6] = [
    Reason::Unschedulable,
    Reason::NoPodsWanted,
    Reason::NotReady,
    Reason::RolloutStalled,
    Reason::OtherReason,
    Reason::Mismatch,
];

/// A workload whose pods something that is only simulated might have placed.
struct Undecided<'a> {
    workload: &'a Workload,
    finding: Finding,
    /// Whether it waits for a new node, which may have any labels and taints.
    needs_node: bool,
}

/// Replaces the findings that depend on an undecided workload with one `Unmodelled` finding. A check
/// that holds gets one too, if the workload could have made it fail.
pub fn void_dependent_findings(
    observation: &Observation,
    rule: &Rule,
    mut findings: Vec<Finding>,
) -> Vec<Finding> {
    let mut unmodelled: Option<Finding> = None;
    for undecided in find_undecided(observation) {
        let count = findings.len();
        findings.retain(|finding| !undecided.is_behind(finding, rule));
        if findings.len() == count && !undecided.could_fail(observation, rule) {
            continue;
        }
        match &mut unmodelled {
            Some(first) => first.involved.push(undecided.workload.id.clone()),
            None => unmodelled = Some(undecided.finding),
        }
    }
    findings.extend(unmodelled);
    findings
}

fn find_undecided(observation: &Observation) -> impl Iterator<Item = Undecided<'_>> {
    observation.workloads.iter().filter_map(|workload| {
        let (finding, needs_node) = match explain_decider(observation, workload) {
            Some(finding) => (finding, false),
            None => (explain_autoscaler(observation, workload)?, true),
        };
        Some(Undecided {
            workload,
            finding: finding.for_workload(&workload.id),
            needs_node,
        })
    })
}

fn explain_decider(observation: &Observation, workload: &Workload) -> Option<Finding> {
    let decider = observation.simulated.deciders.get(&workload.id)?;
    let wait = observation.wait_of(workload)?;
    let cause = format!(
        "{}; {decider} may {}, so it could be what decides, but it is only simulated",
        wait.description,
        wait.permission.describe()
    );
    let fix = format!(
        "Run the real program with `controller: {{as: {decider}, command: …}}`, or leave {} out with \
         `except`. If {decider} has no part in this, say so:\n    standIns: [{{workloads: {decider}}}]",
        workload.id
    );
    Some(Finding {
        involved: vec![decider.clone()],
        ..Finding::new(Reason::Unmodelled, cause).with_fix(fix)
    })
}

fn explain_autoscaler(observation: &Observation, workload: &Workload) -> Option<Finding> {
    let pool = observation.simulated.autoscaler.as_ref()?;
    if !observation.needs_another_node(workload) {
        return None;
    }
    let cause =
        format!("its pod fits no node; an autoscaler could add one for {pool}, but none runs");
    let fix = format!(
        "Add that node in a `node` step, run the autoscaler in a `controller` step, or leave {} \
         out with `except`.",
        workload.id
    );
    Some(Finding::new(Reason::Unmodelled, cause).with_fix(fix))
}

impl Undecided<'_> {
    /// Whether `finding` could be gone if the workload's wait were over.
    fn is_behind(&self, finding: &Finding, rule: &Rule) -> bool {
        let id = &self.workload.id;
        if finding.workload.as_ref() != Some(id) {
            return finding.involved.contains(id);
        }
        // `notScheduled` is about the nodes that there are, to which a new node makes no difference.
        if self.needs_node && matches!(rule, Rule::NotScheduled { .. }) {
            return false;
        }
        CONSEQUENCES_OF_WAITING.contains(&finding.reason)
            || (self.needs_node
                && finding.reason.is_placement_rule()
                && !matches!(rule, Rule::NoLikelyMistake))
    }

    /// Whether the check could stop holding if the workload's wait were over.
    fn could_fail(&self, observation: &Observation, rule: &Rule) -> bool {
        if self.needs_node {
            return false;
        }
        match rule {
            Rule::NotScheduled { because, .. } => {
                *because == Some(Reason::Unschedulable)
                    && concerns_workload(observation, rule, self.workload)
            }
            Rule::SingleAdvertiser { .. } | Rule::NoLikelyMistake => {
                may_advertise(observation, self.workload)
            }
            _ => false,
        }
    }
}
