//! Explains a workload's number of pods where no node is to blame for it.

use super::WorkloadPlacement;
use super::readiness::explain_first_unready_pod;
use crate::k8s::objects::Kind;
use crate::model::judge::Finding;
use crate::model::plan::Reason;
use crate::util::text::counted;

impl WorkloadPlacement<'_> {
    /// Explains a Job that has failed, whatever pods it has completed, and a workload that has no pod
    /// because it asks for none.
    pub fn explain_ended_or_idle(&self) -> Option<Finding> {
        let controller = self.controller()?;
        if let Some(failure) = controller.job_failure() {
            // A pod that its kubelet rejected has more to say than the Job.
            if self.find_unplaced_pod().is_some() {
                return None;
            }
            let cause = format!("it has failed: {}: {}", failure.reason, failure.message);
            return Some(Finding::new(Reason::NotReady, cause));
        }
        if !self.workload.pods.is_empty() {
            return None;
        }

        let cause = if let Some(manager) = controller.foreign_manager() {
            format!("it is managed by {manager}, which has made no pod")
        } else if controller.has_finished() {
            "it has completed, and its pods are gone".into()
        } else if controller.spec.suspend {
            "it is suspended".into()
        } else if self.workload.wanted_pods == 0 {
            "it is scaled to zero".into()
        } else if controller.spec.paused && self.workload.refusal.is_none() {
            "it is paused".into()
        } else {
            return None;
        };
        Some(Finding::new(Reason::NoPodsWanted, self.with_hold(cause)))
    }

    /// Explains why the workload has too few pods. Having no pod at all is too few even for a
    /// workload that wants none.
    pub fn explain_low_pod_count(&self) -> Option<Finding> {
        let workload = self.workload;
        let current = self.count_wanted_pods();
        let required = workload.wanted_pods.max(1);
        if current >= required {
            return None;
        }

        if workload.pods.iter().any(|pod| pod.has_failed()) {
            return Some(Finding::new(Reason::NotReady, "its pod has failed"));
        }

        let count = format!("it has {current} of {}", counted(required, "pod"));
        let has_delay = self
            .controller()
            .is_some_and(|own| own.spec.min_ready_seconds > 0);
        // A StatefulSet makes its next pod only once the last one is Ready.
        let pods = workload.current_pods().map(AsRef::as_ref);
        Some(match explain_first_unready_pod(self.observation, pods) {
            Some(mut unready) => {
                unready.cause = format!("{count}, and one is not Ready: {}", unready.cause);
                unready
            }
            None if workload.kind == Kind::StatefulSet && has_delay => {
                let cause = format!("{count}, and waits for its minReadySeconds");
                Finding::new(Reason::NotReady, cause)
                    .with_fix("Give the scenario a timeout that is long enough for every pod.")
            }
            None => Finding::new(Reason::NotReady, count),
        })
    }

    /// Counts the pods that make up the number that the workload wants. A Job that still wants pods
    /// wants them besides those that have completed.
    pub fn count_wanted_pods(&self) -> usize {
        let workload = self.workload;
        let counts_completed = workload.kind != Kind::Job || workload.wanted_pods == 0;
        let pods = workload.current_pods();
        pods.filter(|pod| counts_completed || !pod.has_ended())
            .count()
    }

    /// Says how many pods have a node, if some have and some have not.
    pub fn describe_partial_placement(&self) -> Option<String> {
        let wanted = self.workload.wanted_pods;
        let placed = self
            .workload
            .current_pods()
            .filter(|pod| pod.node().is_some() && !pod.has_ended() && !self.is_outdated(pod))
            .count();
        (placed > 0 && placed < wanted).then(|| format!("it has placed {placed} of {wanted} pods"))
    }
}
