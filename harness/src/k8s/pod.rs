//! Pods and pod templates, cut down to the fields that decide placement.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::labels::Labels;
use super::objects::{Condition, Meta, Resources, is_condition_true};
use super::selector::{Operator, Requirement};
use super::taint::Toleration;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

impl Pod {
    /// The node that it is bound to.
    pub fn node(&self) -> Option<&str> {
        self.spec.node_name.as_deref()
    }

    /// The node that it is bound to or, like a DaemonSet's pod, the only one that it may go to.
    pub fn target(&self) -> Option<&str> {
        self.node().or_else(|| match self.spec.node_terms()? {
            [term] => term.only_node(),
            _ => None,
        })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether its controller counts it as one of its replicas.
    pub fn is_active(&self) -> bool {
        !self.has_ended() && !self.metadata.is_being_deleted()
    }

    pub fn is_running(&self) -> bool {
        self.status.phase == "Running"
    }

    pub fn is_ready(&self) -> bool {
        is_condition_true(&self.status.conditions, "Ready")
    }

    /// The readiness gates that hold it back.
    pub fn unmet_readiness_gates(&self) -> Vec<&str> {
        let gates = self
            .spec
            .readiness_gates
            .iter()
            .map(|gate| gate.condition_type.as_str());
        gates
            .filter(|gate| !is_condition_true(&self.status.conditions, gate))
            .collect()
    }

    /// A container that the kubelet has tried and failed to keep running, and why.
    pub fn stuck_container(&self) -> Option<(&Container, String)> {
        self.status
            .init_container_statuses
            .iter()
            .chain(&self.status.container_statuses)
            .find_map(|status| {
                let is_passing = |waiting: &&Stop| {
                    ["ContainerCreating", "PodInitializing", ""].contains(&waiting.reason.as_str())
                };
                // After a first crash the kubelet starts it again at once, and it may then run.
                let is_final = status.restart_count > 0
                    || self.spec.restart_policy.as_deref() == Some("Never");
                let ended = status
                    .state
                    .terminated
                    .as_ref()
                    .filter(|ended| ended.exit_code != 0 && is_final);
                let stop = status
                    .state
                    .waiting
                    .as_ref()
                    .filter(|waiting| !is_passing(waiting))
                    .or(ended)?;
                let container = self
                    .spec
                    .containers
                    .iter()
                    .chain(&self.spec.init_containers)
                    .find(|own| own.name == status.name)?;
                let cause = format!(
                    "container {}: {}: {}",
                    status.name, stop.reason, stop.message
                );
                let exit = ended.or(status.last_state.terminated.as_ref());
                let exit = exit
                    .map(|exit| format!("; it exited with code {}", exit.exit_code))
                    .unwrap_or_default();
                Some((container, format!("{}{exit}", cause.trim_end_matches(": "))))
            })
    }

    /// Whether a taint will evict it once its toleration runs out.
    pub fn has_pending_timer(&self, objects: &super::objects::Objects) -> bool {
        let node = self.node().and_then(|name| objects.nodes.get(name));
        node.is_some_and(|node| {
            super::placement::PlacementRules::of_pod(&self.spec).is_evicted_from(node, i64::MAX)
        })
    }

    /// Whether a container can't even be made, as when its image can't be pulled.
    pub fn is_waiting_in_vain(&self) -> bool {
        let mut stops = self
            .status
            .init_container_statuses
            .iter()
            .chain(&self.status.container_statuses)
            .filter_map(|own| own.state.waiting.as_ref());
        stops.any(|stop| {
            ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"]
                .contains(&stop.reason.as_str())
        })
    }

    /// Why Kubernetes is about to stop it, if it is.
    pub fn disruption(&self) -> Option<&Condition> {
        self.condition("DisruptionTarget")
            .filter(|condition| condition.status == "True")
    }

    /// Why admission refused the scheduler's last try to bind it, if it did.
    pub fn binding_refusal(&self) -> Option<&str> {
        let condition = self
            .condition("PodScheduled")
            .filter(|condition| condition.reason == "SchedulerError")?;
        let (_plugin, cause) = condition
            .message
            .split_once("\": ")
            .unwrap_or(("", &condition.message));
        (self.node().is_none() && super::admission::is_admission_denial(cause)).then_some(cause)
    }

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.name == name)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    pub nominated_node_name: Option<String>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub state: ContainerState,
    pub last_state: ContainerState,
    pub restart_count: u32,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct ContainerState {
    pub waiting: Option<Stop>,
    pub terminated: Option<Stop>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stop {
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub host_network: bool,
    pub restart_policy: Option<String>,
    pub priority: i32,
    pub priority_class_name: Option<String>,
    pub preemption_policy: Option<String>,
    pub scheduler_name: Option<String>,
    pub scheduling_gates: Vec<Named>,
    pub readiness_gates: Vec<ReadinessGate>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Demands,
    pub overhead: Resources,
    pub volumes: Vec<Volume>,
    pub topology_spread_constraints: Vec<IgnoredAny>,
    pub resource_claims: Vec<IgnoredAny>,
}

impl PodSpec {
    /// The terms of the required node affinity, of which one must hold.
    pub fn node_terms(&self) -> Option<&[NodeTerm]> {
        Some(
            &self
                .affinity
                .node_affinity
                .required
                .as_ref()?
                .node_selector_terms,
        )
    }

    /// The containers that run for as long as the pod does.
    pub fn long_running_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(
            self.init_containers
                .iter()
                .filter(|container| container.is_sidecar()),
        )
    }

    /// Whether its containers stay ended once they have succeeded.
    pub fn may_end(&self) -> bool {
        self.restart_policy
            .as_deref()
            .is_some_and(|policy| policy != "Always")
    }

    /// The scheduler that it names, if that is not the cluster's own.
    pub fn foreign_scheduler(&self) -> Option<&str> {
        self.scheduler_name
            .as_deref()
            .filter(|name| *name != "default-scheduler")
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: Option<IgnoredAny>,
    pub pod_anti_affinity: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeTerms>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerms {
    pub node_selector_terms: Vec<NodeTerm>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    pub match_expressions: Vec<Requirement>,
    /// Requirements on `metadata.name`, the only field that Kubernetes allows here.
    pub match_fields: Vec<Requirement>,
}

impl NodeTerm {
    fn only_node(&self) -> Option<&str> {
        let pin = self
            .match_fields
            .iter()
            .find(|field| field.operator == Operator::In)?;
        pin.values.first().map(String::as_str)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub restart_policy: Option<String>,
    pub resources: Demands,
    pub ports: Vec<Port>,
    pub volume_mounts: Vec<Mount>,
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Demands {
    pub requests: Resources,
    pub limits: Resources,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mount {
    pub name: String,
    pub mount_path: String,
    pub sub_path: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub host_path: Option<HostPath>,
    pub persistent_volume_claim: Option<IgnoredAny>,
    pub ephemeral: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub path: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cause(policy: &str, mut status: Value) -> Option<String> {
        status["name"] = "c".into();
        let spec = json!({"restartPolicy": policy, "containers": [{"name": "c"}]});
        let pod: Pod = serde_json::from_value(
            json!({"spec": spec, "status": {"containerStatuses": [status]}}),
        )
        .unwrap();
        pod.stuck_container().map(|(_, cause)| cause)
    }

    #[test]
    fn a_crash_is_final_once_it_repeats_and_names_its_exit_code() {
        let crashed = json!({"terminated": {"exitCode": 7, "reason": "Error"}});
        let named = Some("container c: Error; it exited with code 7".to_owned());
        assert_eq!(cause("Always", json!({"state": crashed})), None);
        assert_eq!(
            cause("Always", json!({"state": crashed, "restartCount": 1})),
            named
        );
        assert_eq!(cause("Never", json!({"state": crashed})), named);
        let backing_off =
            json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": crashed});
        assert_eq!(
            cause("Always", backing_off).unwrap(),
            "container c: CrashLoopBackOff; it exited with code 7"
        );
    }
}
