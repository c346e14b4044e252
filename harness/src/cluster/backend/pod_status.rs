//! Builds the pod status that a real kubelet would report.

use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::pending_writes::PendingWrite;
use crate::k8s::kubelet::admission::Rejection;
use crate::k8s::kubelet::startup::{CONTAINER_CREATING, StartFailure};
use crate::k8s::objects::Kind;
use crate::k8s::pod::{Container, Pod, REJECTION_PREFIX};
use crate::model::plan::Behaviour;
use crate::util::text::joined;

const FAILURE_MESSAGE: &str = "its stand-in fails";

/// How far a pod gets with its behaviour.
struct Progress {
    phase: &'static str,
    /// The state of each container that is not an init container.
    container_state: Value,
    /// Why the pod is not Ready. `None` means that it is.
    not_ready_message: Option<String>,
}

impl Progress {
    /// `running` is the state of a running container.
    fn for_pod(pod: &Pod, behaviour: Behaviour, running: &Value) -> Self {
        match behaviour {
            Behaviour::HangsInInit => Self {
                phase: "Pending",
                container_state: json!({"waiting": {"reason": "PodInitializing"}}),
                not_ready_message: Some("it never gets past its init containers".into()),
            },
            Behaviour::Fails if pod.spec.restart_policy.as_deref() == Some("Never") => Self {
                phase: "Failed",
                container_state: json!({
                    "terminated": {"exitCode": 1, "reason": "Error", "message": FAILURE_MESSAGE},
                }),
                not_ready_message: Some(FAILURE_MESSAGE.into()),
            },
            Behaviour::Fails => Self {
                phase: "Running",
                container_state: json!({
                    "waiting": {"reason": "CrashLoopBackOff", "message": FAILURE_MESSAGE},
                }),
                not_ready_message: Some(FAILURE_MESSAGE.into()),
            },
            Behaviour::Runs | Behaviour::Succeeds => Self {
                phase: "Running",
                container_state: running.clone(),
                not_ready_message: describe_unmet_gates(pod),
            },
        }
    }

    /// Builds a pod condition. A false one says why the pod is not Ready.
    fn condition(&self, name: &str, is_true: bool, now: &str) -> Value {
        let status = if is_true { "True" } else { "False" };
        let message = match &self.not_ready_message {
            Some(message) if !is_true => message.as_str(),
            _ => "",
        };
        json!({
            "type": name,
            "status": status,
            "message": message,
            "lastTransitionTime": now,
        })
    }
}

/// Returns the status of a pod that has got as far as its behaviour allows, short of succeeding.
pub fn started(pod: &Pod, behaviour: Behaviour) -> Value {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let running = json!({"running": {"startedAt": now}});
    let completed = json!({"terminated": {"exitCode": 0, "reason": "Completed"}});
    let progress = Progress::for_pod(pod, behaviour, &running);
    let containers_ready = !behaviour.is_broken();
    let hangs_in_init = behaviour == Behaviour::HangsInInit;

    let container_statuses: Value = pod
        .spec
        .containers
        .iter()
        .map(|container| container_status(container, &progress.container_state, containers_ready))
        .collect();

    let mut init_container_statuses = vec![];
    for (index, container) in pod.spec.init_containers.iter().enumerate() {
        // In a pod that hangs, the first init container keeps running and the others wait for it.
        let state = if hangs_in_init && index > 0 {
            &progress.container_state
        } else if hangs_in_init || container.is_sidecar() {
            &running
        } else {
            &completed
        };
        init_container_statuses.push(container_status(container, state, containers_ready));
    }

    let conditions = [
        progress.condition("Initialized", !hangs_in_init, &now),
        progress.condition("ContainersReady", containers_ready, &now),
        progress.condition("Ready", progress.not_ready_message.is_none(), &now),
    ];
    json!({
        "phase": progress.phase,
        "startTime": now,
        "conditions": conditions,
        "containerStatuses": container_statuses,
        "initContainerStatuses": init_container_statuses,
    })
}

/// Returns the write that shows a start failure in a pod's status, unless that shows it already.
pub fn write_failure(pod: &Arc<Pod>, failure: StartFailure) -> Option<PendingWrite> {
    (!shows(pod, &failure)).then(|| write(pod, move |pod| unstarted(pod, &failure)))
}

/// Whether a pod's status has this failure.
pub fn shows(pod: &Pod, failure: &StartFailure) -> bool {
    pod.waiting_errors()
        .any(|error| error.message == failure.message)
}

/// Returns a patch of the pod's status. `build_status` runs only if the patch is sent.
pub fn write(
    pod: &Arc<Pod>,
    build_status: impl FnOnce(&Pod) -> Value + Send + Sync + 'static,
) -> PendingWrite {
    let shared_pod = Arc::clone(pod);
    let build_patch = move || json!({"status": build_status(&shared_pod)});
    PendingWrite::patch(Kind::Pod, &pod.metadata, "/status", build_patch)
}

fn unstarted(pod: &Pod, failure: &StartFailure) -> Value {
    let statuses = |containers: &[Container]| -> Value {
        let status = |container: &Container| {
            let waiting = if container.name == failure.container {
                json!({"reason": failure.reason, "message": failure.message})
            } else {
                json!({"reason": CONTAINER_CREATING})
            };
            container_status(container, &json!({"waiting": waiting}), false)
        };
        containers.iter().map(status).collect()
    };
    let unmet = |name: &str| json!({"type": name, "status": "False"});
    json!({
        "phase": "Pending",
        "conditions": [unmet("ContainersReady"), unmet("Ready")],
        "containerStatuses": statuses(&pod.spec.containers),
        "initContainerStatuses": statuses(&pod.spec.init_containers),
    })
}

/// Returns the status of a pod that its kubelet has not admitted.
pub fn rejected(rejection: &Rejection) -> Value {
    let message = format!("{REJECTION_PREFIX}{}", rejection.message);
    ended("Failed", &rejection.reason, &message)
}

/// Returns the status of a pod that its kubelet has stopped in favour of a critical pod.
pub fn preempted() -> Value {
    let message = "Preempted in order to admit critical pod";
    let mut status = ended("Failed", "Preempting", message);
    status["conditions"] = json!([
        {"type": "Ready", "status": "False"},
        {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet",
         "message": "Pod was preempted by Kubelet to accommodate a critical pod."},
    ]);
    status
}

/// Returns the status of a pod in a terminal phase, `Succeeded` or `Failed`.
pub fn ended(phase: &str, reason: &str, message: &str) -> Value {
    json!({
        "phase": phase,
        "reason": reason,
        "message": message,
        "conditions": [{"type": "Ready", "status": "False"}],
    })
}

fn container_status(container: &Container, state: &Value, is_ready: bool) -> Value {
    let is_running = state.get("running").is_some();
    json!({
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "ready": is_ready,
        "started": is_running,
        "restartCount": 0,
        "state": state,
    })
}

fn describe_unmet_gates(pod: &Pod) -> Option<String> {
    let gates = pod.unmet_readiness_gates();
    if gates.is_empty() {
        return None;
    }
    Some(format!(
        "its readiness gate {} is not met",
        joined(gates, ", ")
    ))
}
