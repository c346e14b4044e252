//! Warns where `notScheduled` can't tell a real controller's refusal from its being broken.

use super::concerns_workload;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{Check, Reason, Rule};

pub fn refusal_warnings(observation: &Observation, checks: &[Check]) -> Vec<String> {
    if !observation.inventory.has_real_controller {
        return Vec::new();
    }
    let mut warnings = Vec::new();
    for check in checks {
        let Rule::NotScheduled {
            because: Some(reason),
            ..
        } = check.rule
        else {
            continue;
        };
        for workload in &observation.workloads {
            if concerns_workload(observation, &check.rule, workload)
                && let Some(doubt) = find_doubt(observation, workload, reason)
            {
                warnings.push(format!(
                    "{}: nothing has refused {}: {doubt}",
                    check.location, workload.id
                ));
            }
        }
    }
    warnings
}

fn find_doubt(observation: &Observation, workload: &Workload, reason: Reason) -> Option<String> {
    match reason {
        Reason::AdmissionRefused => {
            let refusal = workload.refusal.as_ref()?;
            refusal
                .contains("failed calling webhook")
                .then(|| format!("a call failed instead: {refusal}"))
        }
        Reason::Unschedulable if !observation.holds.contains_key(&workload.id) => {
            let wait = observation.wait_of(workload)?;
            Some(format!(
                "{}, and no real program has said why",
                wait.description
            ))
        }
        _ => None,
    }
}
