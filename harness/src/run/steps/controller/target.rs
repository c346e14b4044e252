//! Finds the workload that `as` names, and the pod in whose place its program runs.

use std::sync::Arc;

use crate::k8s::pod::Pod;
use crate::model::judge::{self, Finding};
use crate::model::observation::{Observation, Workload, is_from_current_template};
use crate::model::plan::{Check, NodeItem, Reason, Rule, Set, WorkloadItem, WorkloadName};
use crate::run::steps::{StepError, StepResult};
use crate::util::error::Error;
use crate::util::text::abbreviated_list;

/// Returns the one workload with this name, and a running pod of it. If it can have none, the step
/// fails as `scheduled` would.
pub fn find<'a>(
    observation: &'a Observation,
    name: &WorkloadName,
) -> StepResult<(&'a Workload, &'a Arc<Pod>)> {
    let set = Set::from_item(WorkloadItem::Name(name.clone()));
    let workloads = observation.workloads_in(&set)?;
    let [workload] = workloads[..] else {
        let ids = abbreviated_list(workloads.iter().map(|workload| &workload.id));
        return Err(Error::new(format!(
            "`as` has to name one workload, and {name} matches {ids}"
        ))
        .into());
    };
    if let Some(pod) = pick_pod(observation, &workload.id, None) {
        return Ok((workload, pod));
    }

    let mut findings = judge::why_unplaced(observation, workload);
    if findings.is_empty() {
        let rule = Rule::Scheduled {
            workloads: set,
            nodes: Set::from_item(NodeItem::Selected),
            only: false,
            ready: true,
        };
        let check = Check {
            rule,
            name: None,
            remediation: None,
            location: String::new(),
        };
        let failures = judge::failures(observation, &[check]);
        findings.extend(failures.into_iter().flat_map(|failure| failure.findings));
    }
    if findings.is_empty() {
        findings.push(
            Finding::new(Reason::NotReady, "it has no running pod").for_workload(&workload.id),
        );
    }
    Err(StepError::Failed(findings))
}

/// Returns the pod in whose place the program should run now. That is the one with `current_uid` for
/// as long as it runs, and then preferably one of the newest template.
pub fn pick_pod<'a>(
    observation: &'a Observation,
    id: &str,
    current_uid: Option<&str>,
) -> Option<&'a Arc<Pod>> {
    let workload = observation.workloads.iter().find(|own| own.id == id)?;
    let objects = &observation.objects;
    let controller = objects.controllers.get(&workload.meta.uid);
    workload
        .current_pods()
        .filter(|pod| pod.is_running() && pod.stuck_container().is_none())
        .max_by_key(|pod| {
            let is_newest =
                controller.is_none_or(|own| is_from_current_template(objects, own, pod));
            (Some(pod.metadata.uid.as_str()) == current_uid, is_newest)
        })
}
