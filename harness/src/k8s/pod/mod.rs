//! Pods, reduced to the fields that decide placement and that tell whether a pod runs.

mod inputs;
mod references;
mod spec;

use serde::Deserialize;

pub use inputs::{ContainerInputs, MountedFile, Unreadable};
pub use references::{ConfigSources, ConfigUse, EnvVar, ROOT_CERTIFICATE, Volume};
pub use spec::*;

use super::admission::is_admission_denial;
use super::kubelet::startup::START_FAILURE_REASONS;
use super::objects::{Condition, Meta, Objects, is_condition_true};
use super::placement::PlacementRules;

/// The reasons for which a container waits during a normal start.
const STARTING_REASONS: [&str; 3] = ["ContainerCreating", "PodInitializing", ""];
/// The reasons for which a container waits when its image is not available.
const IMAGE_ERROR_REASONS: [&str; 3] =
    ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

/// How a kubelet begins the message of a pod that it has not admitted.
pub const REJECTION_PREFIX: &str = "Pod was rejected: ";

/// A Pod, with only the fields that Landfall reads.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

impl Pod {
    /// Returns the name of the node that the pod is bound to.
    pub fn node(&self) -> Option<&str> {
        self.spec.node_name.as_deref()
    }

    /// Returns the node that the pod is bound to, or else the one node that its affinity pins it
    /// to. The DaemonSet controller pins its pods in that way.
    pub fn target_node(&self) -> Option<&str> {
        if let Some(node) = self.node() {
            return Some(node);
        }
        match self.spec.node_terms()? {
            [term] => term.pinned_node(),
            _ => None,
        }
    }

    /// Whether the pod has succeeded or failed.
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether the pod has ended without doing its work. A pod that its kubelet stops has the phase
    /// `Succeeded` if its containers exit with 0 when they are told to.
    pub fn has_failed(&self) -> bool {
        self.status.phase == "Failed" || self.termination_by_kubelet().is_some()
    }

    /// Returns why the pod's kubelet has evicted or preempted it, if it has.
    pub fn termination_by_kubelet(&self) -> Option<&str> {
        let condition = self.disruption().filter(|_| self.has_ended())?;
        (condition.reason == "TerminationByKubelet").then_some(&condition.message)
    }

    /// Whether the pod has failed for a cause other than its own containers.
    pub fn is_ended_by_kubelet(&self) -> bool {
        (self.has_failed() && !self.status.reason.is_empty())
            || self.termination_by_kubelet().is_some()
    }

    /// Whether the pod's controller counts it as one of its replicas.
    pub fn is_active(&self) -> bool {
        !self.has_ended() && !self.metadata.is_being_deleted()
    }

    pub fn is_running(&self) -> bool {
        self.status.phase == "Running"
    }

    pub fn is_ready(&self) -> bool {
        is_condition_true(&self.status.conditions, "Ready")
    }

    /// Returns the condition types of the readiness gates that keep the pod from being Ready.
    pub fn unmet_readiness_gates(&self) -> Vec<&str> {
        self.spec
            .readiness_gates
            .iter()
            .map(|gate| gate.condition_type.as_str())
            .filter(|gate| !is_condition_true(&self.status.conditions, gate))
            .collect()
    }

    /// Returns the first container that the kubelet has tried and failed to keep running, with a
    /// description of the failure.
    pub fn stuck_container(&self) -> Option<(&Container, String)> {
        self.status.all_container_statuses().find_map(|status| {
            let description = self.describe_container_failure(status)?;
            let container = self.spec.find_container(&status.name)?;
            Some((container, description))
        })
    }

    /// Describes why a container is stuck, or returns `None` if it is not.
    fn describe_container_failure(&self, status: &ContainerStatus) -> Option<String> {
        let crash = self.persistent_crash(status);
        let failure = status.waiting_error().or(crash)?;

        let cause = format!(
            "container {}: {}: {}",
            status.name, failure.reason, failure.message
        );
        // The reason and the message may be empty.
        let cause = cause.trim_end_matches(": ");

        match crash.or(status.last_state.terminated.as_ref()) {
            Some(exit) => Some(format!("{cause}; it exited with code {}", exit.exit_code)),
            None => Some(cause.to_owned()),
        }
    }

    /// Returns the container's terminated state if it has crashed and is not expected to recover.
    fn persistent_crash<'a>(
        &self,
        status: &'a ContainerStatus,
    ) -> Option<&'a ContainerStateDetails> {
        // After a first crash the kubelet restarts the container at once, and it may then run.
        let may_recover =
            status.restart_count == 0 && self.spec.restart_policy.as_deref() != Some("Never");
        if may_recover {
            return None;
        }

        let terminated = status.state.terminated.as_ref();
        terminated.filter(|terminated| terminated.exit_code != 0)
    }

    /// Whether a taint on the pod's node will evict it, at the latest when its toleration expires.
    pub fn has_pending_eviction(&self, objects: &Objects) -> bool {
        let Some(node) = self.node().and_then(|name| objects.nodes.get(name)) else {
            return false;
        };
        PlacementRules::for_pod(&self.spec).is_evicted_from(node, i64::MAX)
    }

    /// Whether a container can't even be created, because its image is not available.
    pub fn has_image_error(&self) -> bool {
        self.status
            .all_container_statuses()
            .filter_map(|status| status.state.waiting.as_ref())
            .any(|waiting| IMAGE_ERROR_REASONS.contains(&waiting.reason.as_str()))
    }

    /// Returns the condition that says why Kubernetes is about to stop the pod, if it is.
    pub fn disruption(&self) -> Option<&Condition> {
        self.condition("DisruptionTarget")
            .filter(|condition| condition.status == "True")
    }

    pub fn is_evicted_by_taint(&self) -> bool {
        self.disruption()
            .is_some_and(|condition| condition.reason == "DeletionByTaintManager")
    }

    /// Returns why the pod's kubelet did not admit it, if it did not.
    pub fn rejection(&self) -> Option<&str> {
        self.status.message.strip_prefix(REJECTION_PREFIX)
    }

    /// Returns the state of the first container that the kubelet could not create.
    pub fn start_error(&self) -> Option<&ContainerStateDetails> {
        self.waiting_errors()
            .find(|waiting| START_FAILURE_REASONS.contains(&waiting.reason.as_str()))
    }

    /// Iterates over the states of the containers that wait because of an error.
    pub fn waiting_errors(&self) -> impl Iterator<Item = &ContainerStateDetails> {
        let statuses = self.status.all_container_statuses();
        statuses.filter_map(ContainerStatus::waiting_error)
    }

    /// Returns the message of the scheduler's last attempt if that ended in an error, as opposed to
    /// finding no node.
    pub fn scheduler_error(&self) -> Option<&str> {
        let condition = self.condition("PodScheduled")?;
        let is_error = condition.reason == "SchedulerError" && self.node().is_none();
        is_error.then_some(condition.message.as_str())
    }

    /// Returns what the scheduler last said about the pod.
    pub fn scheduler_message(&self) -> &str {
        self.condition("PodScheduled")
            .map_or("", |condition| &condition.message)
    }

    /// Whether the scheduler has found no node for the pod.
    pub fn is_unschedulable(&self) -> bool {
        self.condition("PodScheduled")
            .is_some_and(|condition| condition.reason == "Unschedulable")
    }

    /// Returns the error message if admission denied the scheduler's last attempt to bind the pod.
    pub fn binding_denial(&self) -> Option<&str> {
        let message = self.scheduler_error()?;
        // The scheduler prefixes the API server's error with the quoted name of its plugin.
        let cause = message
            .split_once("\": ")
            .map_or(message, |(_, cause)| cause);
        is_admission_denial(cause).then_some(cause)
    }

    /// Returns the condition of type `name`, whatever its status.
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.name == name)
    }
}

/// The `status` of a [`Pod`].
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    pub nominated_node_name: Option<String>,
    /// The entries of `resourceClaims` whose claims have been made from their templates.
    pub resource_claim_statuses: Vec<Named>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

impl PodStatus {
    /// Iterates over the statuses of the init containers, then those of the other containers.
    fn all_container_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses
            .iter()
            .chain(&self.container_statuses)
    }
}

/// The kubelet's report on one container.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub state: ContainerState,
    pub last_state: ContainerState,
    pub restart_count: u32,
}

impl ContainerStatus {
    /// Returns the container's waiting state, unless it is part of a normal start, which has no
    /// message.
    fn waiting_error(&self) -> Option<&ContainerStateDetails> {
        let waiting = self.state.waiting.as_ref();
        waiting.filter(|waiting| {
            !STARTING_REASONS.contains(&waiting.reason.as_str()) || !waiting.message.is_empty()
        })
    }
}

/// The state of a container. Both fields are `None` while it runs.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct ContainerState {
    pub waiting: Option<ContainerStateDetails>,
    pub terminated: Option<ContainerStateDetails>,
}

/// The details of a container that is waiting or has terminated.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStateDetails {
    /// The exit code of a terminated container. It is 0 for a waiting one.
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Describes the failure of a pod's only container, which has the given status.
    fn describe_failure(restart_policy: &str, mut status: Value) -> Option<String> {
        status["name"] = "c".into();
        let pod = json!({
            "spec": {"restartPolicy": restart_policy, "containers": [{"name": "c"}]},
            "status": {"containerStatuses": [status]},
        });
        let pod: Pod = serde_json::from_value(pod).unwrap();
        pod.stuck_container().map(|(_, description)| description)
    }

    #[test]
    fn a_pod_that_its_kubelet_stopped_has_failed_even_if_it_exited_cleanly() {
        let stopped = json!([{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]);
        let has_failed = |phase: &str, conditions: &Value| {
            let pod = json!({"status": {"phase": phase, "conditions": conditions}});
            serde_json::from_value::<Pod>(pod).unwrap().has_failed()
        };

        assert!(has_failed("Succeeded", &stopped));
        assert!(!has_failed("Succeeded", &json!([])));
        assert!(!has_failed("Running", &stopped));
    }

    #[test]
    fn a_crash_is_final_once_it_repeats_and_names_its_exit_code() {
        let crashed = json!({"terminated": {"exitCode": 7, "reason": "Error"}});
        let first_crash = json!({"state": crashed});
        let second_crash = json!({"state": crashed, "restartCount": 1});
        let expected = Some("container c: Error; it exited with code 7".to_owned());

        assert_eq!(describe_failure("Always", first_crash.clone()), None);
        assert_eq!(describe_failure("Always", second_crash), expected);
        assert_eq!(describe_failure("Never", first_crash), expected);

        let backing_off = json!({
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": crashed,
        });
        assert_eq!(
            describe_failure("Always", backing_off).unwrap(),
            "container c: CrashLoopBackOff; it exited with code 7"
        );
    }
}
