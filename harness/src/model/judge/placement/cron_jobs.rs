//! Judges a CronJob, which has no pod until its time comes, by the pod that it would have.

use super::WorkloadPlacement;
use super::fixes::suggest_rejection_fix;
use crate::k8s::controller::Controller;
use crate::k8s::kubelet::admission::find_unsupported;
use crate::k8s::objects::Node;
use crate::model::judge::Finding;
use crate::model::judge::checks::scheduled::NO_POD_ON;
use crate::model::plan::Reason;

impl WorkloadPlacement<'_> {
    /// Explains why none of `nodes` would take the CronJob's pod. The list is empty if one would.
    pub fn explain_unplaceable_template(&self, nodes: &[&Node]) -> Vec<Finding> {
        if let Some(cause) = self.controller().and_then(describe_idle_cron_job) {
            return vec![Finding::new(Reason::NoPodsWanted, cause)];
        }
        if let Some(refusal) = self.explain_refusal() {
            return vec![refusal];
        }

        let mut findings = Vec::new();
        for node in nodes {
            let mut causes = self.exclusion_causes(node);
            if causes.is_empty() {
                causes.extend(self.explain_later_obstacle(node));
            }
            if causes.is_empty() {
                return Vec::new();
            }
            let name = &node.metadata.name;
            findings.extend(
                causes
                    .into_iter()
                    .map(|cause| cause.on_node(NO_POD_ON, name)),
            );
        }
        findings
    }

    /// Explains why the CronJob's pod would not start.
    pub fn explain_unstartable_template(&self) -> Option<Finding> {
        let pod = self.workload.admitted_pod.as_ref()?;
        let failure = self.observation.start_failure(pod)?;
        let cause = format!("its pods would not start: {}", failure.describe());
        Some(Finding::new(Reason::NotReady, cause).with_fix(failure.fix))
    }

    /// Explains what would stop the pod although its own rules allow the node.
    fn explain_later_obstacle(&self, node: &Node) -> Option<Finding> {
        if let Some(wait) = self.observation.wait_of(self.workload) {
            return Some(Finding::new(Reason::Unschedulable, wait.description));
        }

        let mut pod = (**self.workload.admitted_pod.as_ref()?).clone();
        if let Some(name) = self.observation.find_missing_volume_claim(&pod) {
            let cause = format!("its PersistentVolumeClaim {name} does not exist");
            return Some(Finding::new(Reason::Unschedulable, cause));
        }
        let rejection = find_unsupported(&pod, node)?;
        let cause = format!(
            "the kubelet would turn it away: {}: {}",
            rejection.reason, rejection.message
        );
        pod.status.reason = rejection.reason;
        Some(Finding {
            fix: suggest_rejection_fix(&pod),
            ..Finding::new(Reason::Unschedulable, cause)
        })
    }
}

fn describe_idle_cron_job(cron_job: &Controller) -> Option<&'static str> {
    let job = cron_job.job_spec()?;
    if cron_job.spec.suspend {
        Some("it is suspended")
    } else if job.suspend {
        Some("its Jobs start suspended")
    } else if job.parallelism == Some(0) || job.completions == Some(0) {
        Some("its Jobs ask for no pods")
    } else {
        None
    }
}
