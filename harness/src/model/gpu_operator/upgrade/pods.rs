//! Decides which pods a driver upgrade waits for, evicts, or is held up by.

use std::sync::Arc;

use serde_json::Value;

use crate::k8s::objects::Kind;
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;
use crate::k8s::selector::Selector;
use crate::k8s::taint::{Taint, UNSCHEDULABLE};
use crate::model::gpu_operator::labels::DEPLOY_LABEL_PREFIX;
use crate::model::hardware::Fault;
use crate::model::observation::{Observation, find_workload_id, requests_nvidia_gpu};

const SKIP_DRAIN_LABEL: &str = "nvidia.com/gpu-driver-upgrade-drain.skip";
const VISIBLE_DEVICES_VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";

/// The pods on one node.
pub struct NodePods<'a, 'p> {
    pub observation: &'a Observation,
    pub pods: &'p [&'a Arc<Pod>],
    pub evicts_claims: bool,
}

impl<'a> NodePods<'a, '_> {
    fn active(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pods.iter().copied().filter(|pod| pod.is_active())
    }

    /// Whether a pod may be the replacement of an evicted one. It tolerates the cordon, so evicting
    /// it in its turn would never end.
    fn has_returned(&self, pod: &Pod) -> bool {
        let earlier_pods = &self.observation.inventory.last_settled.gpu_node_pods;
        let ignores_cordon = pod.metadata.has_preset_node_name
            || PlacementRules::for_pod(&pod.spec).tolerates(&Taint::no_schedule(UNSCHEDULABLE));
        ignores_cordon
            && !is_of_daemon_set(pod)
            && pod.metadata.controller().is_some()
            && !earlier_pods.contains(&pod.metadata.uid)
    }

    pub fn returned_gpu_pods(&self) -> Vec<&'a Arc<Pod>> {
        let pods = self
            .active()
            .filter(|pod| pod.is_running() && !pod.metadata.has_preset_node_name);
        pods.filter(|pod| self.has_returned(pod) && requests_nvidia_gpu(pod))
            .collect()
    }

    fn id_of(&self, pod: &Pod) -> String {
        find_workload_id(&self.observation.objects, pod)
    }

    /// Finds a pod that `waitForCompletion` waits for without end.
    pub fn find_awaited(&self, settings: &Value) -> Option<Fault> {
        let selector = pod_selector(settings)
            .filter(|_| settings["timeoutSeconds"].as_u64().unwrap_or(0) == 0)?;
        let pod = self
            .active()
            .find(|pod| selector.matches(&pod.metadata.labels))?;
        Some(Fault::new(
            format!(
                "it waits for {} to complete, with no timeout",
                self.id_of(pod)
            ),
            "Let that pod end, or set upgradePolicy.waitForCompletion.timeoutSeconds.",
        ))
    }

    /// Returns the pods that ask for a GPU, or why one of them may not be evicted.
    pub fn using_gpus(&self, settings: &Value) -> Result<Vec<&'a Arc<Pod>>, Fault> {
        let has_claim = |pod: &Pod| {
            self.evicts_claims && !pod.spec.resource_claims.is_empty() && !is_operand(pod)
        };
        let pods: Vec<_> = self
            .active()
            .filter(|pod| requests_nvidia_gpu(pod) || has_claim(pod))
            .collect();
        if let Some(pod) = pods.iter().find(|pod| is_of_daemon_set(pod)) {
            return Err(Fault::new(
                format!(
                    "{} uses a GPU, and no pod of a DaemonSet is evicted",
                    self.id_of(pod)
                ),
                "Take it off the node before the upgrade, or run it as a Deployment.",
            ));
        }
        self.ensure_evictable(pods, settings, "podDeletion (gpuPodDeletion in the chart)")
    }

    /// Returns the pods that a drain evicts, or why one of them may not be.
    pub fn to_drain(&self, settings: &Value) -> Result<Vec<&'a Arc<Pod>>, Fault> {
        let selector = pod_selector(settings);
        let pods = self.active().filter(|pod| {
            let labels = &pod.metadata.labels;
            !is_of_daemon_set(pod)
                && labels
                    .get(SKIP_DRAIN_LABEL)
                    .is_none_or(|value| value != "true")
                && selector
                    .as_ref()
                    .is_none_or(|selector| selector.matches(labels))
        });
        self.ensure_evictable(pods.collect(), settings, "drain")
    }

    fn ensure_evictable(
        &self,
        mut pods: Vec<&'a Arc<Pod>>,
        settings: &Value,
        section: &str,
    ) -> Result<Vec<&'a Arc<Pod>>, Fault> {
        pods.retain(|pod| !self.has_returned(pod));
        for pod in &pods {
            let has_empty_dir = pod
                .spec
                .volumes
                .iter()
                .any(|volume| volume.empty_dir.is_some());
            let (obstacle, switch) =
                if pod.metadata.controller().is_none() && settings["force"] != true {
                    ("has no controller", "force")
                } else if has_empty_dir && settings["deleteEmptyDir"] != true {
                    ("has an emptyDir volume", "deleteEmptyDir")
                } else {
                    continue;
                };
            return Err(Fault::new(
                format!("it may not evict {}, which {obstacle}", self.id_of(pod)),
                format!("Turn on {switch} in the upgradePolicy's {section}."),
            ));
        }
        Ok(pods)
    }

    /// Finds a pod that has a GPU open when the driver is to be unloaded.
    pub fn find_driver_holder(&self) -> Option<Fault> {
        let mut pods = self
            .active()
            .filter(|pod| pod.is_running() && !is_operand(pod));
        pods.find_map(|pod| {
            let way = describe_gpu_access(pod)?;
            Some(Fault::new(
                format!("the old driver can't be unloaded, because {} reaches the GPUs through {way}, and is still on the node", self.id_of(pod)),
                if is_of_daemon_set(pod) {
                    format!("Make it select a label that the upgrade pauses, such as {DEPLOY_LABEL_PREFIX}device-plugin=true.")
                } else if requests_nvidia_gpu(pod) {
                    "Keep it from tolerating a cordon, or take it off the node before the upgrade.".into()
                } else {
                    "Make it ask for nvidia.com/gpu, or take it off the node before the upgrade.".into()
                },
            ))
        })
    }
}

/// CUDA's images set the variable themselves, so the runtime class is enough unless a pod turns it off.
fn describe_gpu_access(pod: &Pod) -> Option<String> {
    let variables = pod
        .spec
        .containers
        .iter()
        .flat_map(|container| &container.env);
    let mut values = variables
        .filter(|own| own.name == VISIBLE_DEVICES_VARIABLE)
        .map(|own| own.value.as_str())
        .peekable();
    let is_set = values.peek().is_some();
    let sees_gpus = values.any(|value| !matches!(value, "" | "void" | "none"));
    let class = pod
        .spec
        .runtime_class_name
        .as_ref()
        .filter(|name| name.starts_with("nvidia"));

    match class {
        Some(class) if sees_gpus || !is_set => Some(format!("the runtime class {class}")),
        _ if sees_gpus => Some(VISIBLE_DEVICES_VARIABLE.into()),
        _ if requests_nvidia_gpu(pod) => Some("the device plugin".into()),
        _ => (!pod.spec.resource_claims.is_empty()).then(|| "a ResourceClaim".into()),
    }
}

fn pod_selector(settings: &Value) -> Option<Selector> {
    settings["podSelector"].as_str()?.parse().ok()
}

fn is_of_daemon_set(pod: &Pod) -> bool {
    pod.metadata
        .controller()
        .is_some_and(|owner| owner.controller_kind() == Some(Kind::DaemonSet))
}

fn is_operand(pod: &Pod) -> bool {
    pod.spec
        .node_selector
        .keys()
        .any(|key| key.starts_with(DEPLOY_LABEL_PREFIX))
}
