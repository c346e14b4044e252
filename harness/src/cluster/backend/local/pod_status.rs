//! What a kubelet would report of a pod.

use serde_json::{Value, json};

use crate::k8s::pod::{Container, Pod};
use crate::model::plan::Behaviour;
use crate::util::text::joined;

const FAILS: &str = "its stand-in fails";

/// The status of a pod that has got as far as its behaviour lets it, short of succeeding.
pub fn started(pod: &Pod, behaviour: Behaviour) -> Value {
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    let running = json!({"running": {"startedAt": now}});
    let completed = json!({"terminated": {"exitCode": 0, "reason": "Completed"}});
    let (phase, state, problem) = match behaviour {
        Behaviour::HangsInInit => (
            "Pending",
            json!({"waiting": {"reason": "PodInitializing"}}),
            "it never gets past its init containers".into(),
        ),
        Behaviour::Fails if pod.spec.restart_policy.as_deref() == Some("Never") => (
            "Failed",
            json!({"terminated": {"exitCode": 1, "reason": "Error", "message": FAILS}}),
            FAILS.into(),
        ),
        Behaviour::Fails => (
            "Running",
            json!({"waiting": {"reason": "CrashLoopBackOff", "message": FAILS}}),
            FAILS.into(),
        ),
        _ if pod.unmet_readiness_gates().is_empty() => ("Running", running.clone(), String::new()),
        _ => (
            "Running",
            running.clone(),
            format!(
                "its readiness gate {} is not met",
                joined(pod.unmet_readiness_gates(), ", ")
            ),
        ),
    };
    let condition = |name: &str, holds: bool| {
        let (status, message) = if holds {
            ("True", "")
        } else {
            ("False", problem.as_str())
        };
        json!({"type": name, "status": status, "message": message, "lastTransitionTime": now})
    };
    let (works, hangs) = (!behaviour.is_broken(), behaviour == Behaviour::HangsInInit);
    let container = |own: &Container, state: &Value| json!({"name": own.name, "image": own.image, "imageID": "", "ready": works, "started": *state == running, "restartCount": 0, "state": state});
    let first = |(index, own): (usize, &Container)| match (hangs, index) {
        (true, 1..) => container(own, &state),
        _ => container(
            own,
            if hangs || own.is_sidecar() {
                &running
            } else {
                &completed
            },
        ),
    };
    json!({
        "phase": phase,
        "startTime": now,
        "conditions": [condition("Initialized", !hangs), condition("ContainersReady", works), condition("Ready", problem.is_empty())],
        "containerStatuses": pod.spec.containers.iter().map(|own| container(own, &state)).collect::<Value>(),
        "initContainerStatuses": pod.spec.init_containers.iter().enumerate().map(first).collect::<Value>(),
    })
}

pub fn ended(phase: &str, reason: &str, message: &str) -> Value {
    json!({"phase": phase, "reason": reason, "message": message, "conditions": [{"type": "Ready", "status": "False"}]})
}
