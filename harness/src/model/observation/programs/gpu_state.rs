//! What some pods on a GPU node do for the others: the MIG manager cuts the GPUs, the driver has a
//! version, and the MPS control daemon runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::config::read_file;
use super::{PodOnNode, Program};
use crate::k8s::capacity::effective_requests;
use crate::k8s::pod::{ContainerInputs, Pod};
use crate::model::gpu_operator::labels::deploy_label;
use crate::model::hardware::dumped::shows_mig_devices;
use crate::model::hardware::mig::{
    ALL_DISABLED, CONFIG_LABEL, MigLayout, MigTarget, STATE_LABEL, custom_layout, generated_layout,
    uses_compute_instances,
};
use crate::model::hardware::nvidia_plugin::NVIDIA_RESOURCES;
use crate::model::hardware::{Fault, Unknown};
use crate::model::observation::catalogue::{CATALOGUE, image_tag};
use crate::model::observation::{Observation, PodEffects, Workload, find_workload_id};
use crate::model::plan::{MigState, NodePlan, Reason};
use crate::util::text::matches_glob;

/// The operands that the MIG manager stops while it changes the layout, by their deploy labels.
const RESTARTED_OPERANDS: [&str; 5] = [
    "device-plugin",
    "gpu-feature-discovery",
    "dcgm-exporter",
    "dcgm",
    "operator-validator",
];
const DRIVER_VERSION_LABEL: &str = "nvidia.com/cuda.driver-version.full";

/// The state of one node's NVIDIA GPUs.
#[derive(Debug, Clone, Default)]
pub struct GpuState {
    pub mig: MigState,
    /// Why the layout that the node asks for can't be worked out.
    pub unknown_layout: Option<Fault>,
    pub has_mps_daemon: bool,
    /// Whether one of the operator's driver pods runs on the node.
    pub has_driver_pod: bool,
    driver_version: Option<String>,
}

impl GpuState {
    /// Returns the label for which the MIG manager made the current layout.
    pub fn describe_request(&self) -> Option<String> {
        let (_, name) = self
            .mig
            .request
            .as_ref()
            .filter(|_| self.mig.fault.is_none())?;
        Some(format!("{CONFIG_LABEL}={name}"))
    }
}

/// Whether a pod asks for one of the resources of NVIDIA's plugin.
pub fn requests_nvidia_gpu(pod: &Pod) -> bool {
    effective_requests(&pod.spec).iter().any(|(name, amount)| {
        amount.count() > 0 && NVIDIA_RESOURCES.iter().any(|glob| matches_glob(glob, name))
    })
}

impl Observation {
    /// Returns the state of a node's GPUs, unless they are not NVIDIA's or nothing acts on them.
    pub fn gpu_state(&self, node: &NodePlan) -> Option<&GpuState> {
        self.gpu_states().get(&node.name)
    }

    pub fn mig_layout<'a>(&'a self, node: &'a NodePlan) -> &'a MigLayout {
        self.gpu_state(node)
            .map_or(&node.mig, |state| &state.mig.layout)
    }

    /// Returns the version of the node's driver: that of its driver pod, or else the dumped one.
    pub fn driver_version<'a>(&'a self, node: &'a NodePlan) -> Option<&'a str> {
        let state = self.gpu_state(node);
        let running = state.and_then(|state| state.driver_version.as_ref());
        running
            .or(node.labels.get(DRIVER_VERSION_LABEL))
            .map(String::as_str)
    }

    /// Returns the pods that a MIG manager has yet to restart, because their node's layout changed.
    pub fn pods_stopped_by_mig_manager(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let last_settled = &self.inventory.last_settled;
        let has_changed = |name: &str| {
            let earlier = last_settled.mig.get(name).map(|state| &state.layout);
            let plan = self.inventory.nodes.get(name);
            plan.is_some_and(|plan| earlier.unwrap_or(&plan.mig) != self.mig_layout(plan))
        };
        let is_operand = |pod: &Pod| {
            let mut labels = RESTARTED_OPERANDS.into_iter().map(deploy_label);
            labels.any(|label| pod.spec.node_selector.contains_key(&label))
        };
        let pods = last_settled
            .gpu_node_pods
            .iter()
            .filter_map(|uid| self.objects.pods.get(uid));
        pods.filter(move |pod| {
            pod.is_active() && pod.node().is_some_and(has_changed) && is_operand(pod)
        })
    }

    pub(in crate::model::observation) fn gpu_states(&self) -> &BTreeMap<String, GpuState> {
        self.derived.gpu_states.get_or_init(|| {
            if self.inventory.is_inferred {
                return BTreeMap::new();
            }
            let workloads = self.workloads_by_pod();
            let pods_by_node = self.objects.pods_by_node();
            let manager = CATALOGUE.labeller(Program::MigManager);
            let has_manager = self
                .workloads
                .iter()
                .any(|own| manager.runs_in(&own.template, &own.meta.name));

            let plans = self.inventory.nodes.values();
            plans
                .filter(|plan| plan.has_nvidia_gpus())
                .map(|plan| {
                    let pods = pods_by_node.get(&plan.name).iter();
                    let running: Vec<(&Pod, Option<&Workload>)> = pods
                        .map(|pod| (&***pod, workloads.get(pod.metadata.uid.as_str()).copied()))
                        .filter(|(pod, workload)| {
                            pod.is_running()
                                && pod.is_active()
                                && !self.behaviour(&pod.spec, *workload).is_broken()
                        })
                        .collect();
                    (
                        plan.name.clone(),
                        self.find_gpu_state(plan, &running, has_manager),
                    )
                })
                .collect()
        })
    }

    fn find_gpu_state(
        &self,
        node: &NodePlan,
        running: &[(&Pod, Option<&Workload>)],
        has_manager: bool,
    ) -> GpuState {
        let remembered = self.inventory.last_settled.mig.get(&node.name).cloned();
        let mut state = GpuState {
            mig: remembered.unwrap_or_else(|| MigState {
                layout: node.mig.clone(),
                ..MigState::default()
            }),
            ..GpuState::default()
        };
        let labels = self
            .objects
            .nodes
            .get(&node.name)
            .map(|node| &node.metadata.labels);
        let request = labels.and_then(|labels| labels.get(CONFIG_LABEL));

        for (pod, workload) in running {
            let on_node = self.pod_on_node(pod, *workload, node);
            let name = on_node.workload_name;
            if let Some(container) = CATALOGUE.gpu_driver.find_container(&pod.spec, name) {
                let version = image_tag(&container.image).split('-').next();
                let is_version = |text: &&str| text.starts_with(|c: char| c.is_ascii_digit());
                state.driver_version = version.filter(is_version).map(String::from);
            }
            state.has_driver_pod |= pod.spec.node_selector.contains_key(&deploy_label("driver"));
            state.has_mps_daemon |= CATALOGUE.mps_daemon.runs_in(&pod.spec, name) && pod.is_ready();
            if let Some(request) = request
                && let Some(container) = CATALOGUE
                    .labeller(Program::MigManager)
                    .find_container(&pod.spec, name)
            {
                on_node.apply_mig_config(on_node.inputs(container), request, running, &mut state);
            }
        }

        // Whether a node even gets a manager depends on its GPU.
        let is_unknown_gpu = node.gpu().is_none() && !node.has_fake_gpu();
        let is_requested = has_manager && request.is_some_and(|name| name != ALL_DISABLED);
        if is_unknown_gpu && (is_requested || (node.is_dumped && shows_mig_devices(&node.labels))) {
            state.unknown_layout = Some(node.explain_unknown_gpu("the MIG layout"));
        }
        state
    }
}

impl PodOnNode<'_> {
    /// Does what the MIG manager in this pod does when it sees that the node asks for `name`.
    fn apply_mig_config(
        &self,
        inputs: ContainerInputs,
        name: &str,
        running: &[(&Pod, Option<&Workload>)],
        state: &mut GpuState,
    ) {
        let request = Some((self.uid.to_owned(), name.to_owned()));
        if state.mig.request == request {
            return;
        }
        let layout = match self.find_layout(inputs, name, &state.mig.layout) {
            Ok(Ok(layout)) => Ok(layout),
            Ok(Err(why)) => {
                state.unknown_layout = Some(Fault::new(
                    why,
                    "Give the MIG manager a layout that can be read, or give the plugin a stand-in.",
                ));
                return;
            }
            Err(fault) => Err(fault),
        };

        let earlier_pods = &self.observation.inventory.last_settled.gpu_node_pods;
        let mut pods = running.iter().map(|(pod, _)| *pod);
        let holder =
            pods.find(|pod| earlier_pods.contains(&pod.metadata.uid) && requests_nvidia_gpu(pod));
        state.mig.request = request;
        state.mig.fault = match (layout, holder) {
            (Ok(layout), Some(holder)) if layout != state.mig.layout => {
                let id = find_workload_id(&self.observation.objects, holder);
                Some(Fault::new(
                    format!("it can't apply {CONFIG_LABEL}={name} while {id} uses a GPU"),
                    "Take the GPU pods off the node before you change its layout.",
                ))
            }
            (Ok(layout), _) => {
                state.mig.layout = layout;
                None
            }
            (Err(fault), _) => Some(fault),
        };
    }

    /// Returns the layout called `name`. The inner error says why the manager's file can't be read.
    fn find_layout(
        &self,
        inputs: ContainerInputs,
        name: &str,
        current: &MigLayout,
    ) -> Result<Result<MigLayout, String>, Fault> {
        let node = self.node;
        if node.gpu().is_none() && !node.has_fake_gpu() {
            let is_off = name == ALL_DISABLED;
            return Ok(Ok(if is_off {
                MigLayout::default()
            } else {
                current.clone()
            }));
        }
        let refuse = |error: String| {
            let fix =
                format!("Give {CONFIG_LABEL} the name of a layout that fits the node's GPUs.");
            Fault::new(
                format!("it can't apply {CONFIG_LABEL}={name}: {error}"),
                fix,
            )
        };
        let Some(path) = inputs.option("config-file", &["CONFIG_FILE"]) else {
            return generated_layout(name, node.gpu(), node.gpus)
                .map(Ok)
                .map_err(refuse);
        };
        let file = match read_file(inputs, path)? {
            Ok(file) => file,
            Err(_) if name == ALL_DISABLED => return Ok(Ok(MigLayout::default())),
            Err(why) => return Ok(Err(why)),
        };

        if file
            .value
            .document()
            .is_ok_and(|document| uses_compute_instances(document, name))
        {
            return Ok(Err(format!(
                "the layout {name} has compute instances, which are not modelled"
            )));
        }

        let pci_device = node.gpu_pci_device().and_then(|gpu| gpu.device);
        let target = MigTarget {
            gpu: node.gpu(),
            gpus: node.gpus,
            pci_device: pci_device.as_deref().unwrap_or_default(),
            current,
        };
        let layout = file.value.document().map_err(String::from);
        let layout = layout.and_then(|document| custom_layout(document, name, &target));
        layout
            .map(Ok)
            .map_err(|error| refuse(format!("in {file}, {error}")))
    }

    pub(super) fn report_mig_state(&self, effects: &mut PodEffects) {
        let Some(state) = self.observation.gpu_state(self.node) else {
            return;
        };
        if let Some(fault) = &state.unknown_layout {
            effects
                .unknown_labels
                .push(Unknown::new([STATE_LABEL], fault.clone()));
        } else if state.mig.request.is_some() {
            let outcome = if state.mig.fault.is_some() {
                "failed"
            } else {
                "success"
            };
            effects.labels.insert(STATE_LABEL.into(), outcome.into());
        }
        if let Some(fault) = &state.mig.fault {
            effects.basis.push(fault.cause.clone());
            effects.faults.push((Reason::WrongCapacity, fault.clone()));
        }
    }
}
