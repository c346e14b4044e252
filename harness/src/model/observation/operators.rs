//! Finds the programs without which others do nothing: NFD's master and the GPU Operator itself.

use super::catalogue::{CATALOGUE, CatalogueEntry};
use super::programs::Program;
use super::{NFD_LABEL, Observation, Workload};
use crate::k8s::labels::{Labels, validate_value};
use crate::k8s::objects::{Kind, Node};
use crate::model::gpu_operator::labels::{OS_LABEL_PREFIX, REQUIRED_OS_LABELS, is_gpu_present};
use crate::model::hardware::nfd::LABEL_PREFIX;
use crate::model::hardware::nfd::features::Features;
use crate::model::hardware::nfd::worker::vendor_label;
use crate::model::plan::NodePlan;

/// Why the model of the GPU Operator makes no operands.
pub enum OperatorBlocker<'a> {
    /// The operator's own workload has no Ready pod.
    NotRunning(&'a Workload),
    /// A GPU node lacks this label, from which the operator learns its operating system.
    MissingLabel { node: &'a str, key: &'static str },
}

impl Observation {
    /// Returns the workload of NFD's master, preferring one that runs.
    pub fn nfd_master(&self) -> Option<&Workload> {
        self.find_program(&CATALOGUE.nfd_master)
    }

    /// Whether the features that NFD's workers find become labels. Only the master writes those.
    pub fn is_nfd_labelling(&self) -> bool {
        match self.nfd_master() {
            Some(master) => master.has_ready_pod(),
            None => !self.inventory.is_strict,
        }
    }

    /// Returns the Deployment of NVIDIA's GPU Operator, preferring one that runs.
    pub fn gpu_operator(&self) -> Option<&Workload> {
        self.find_program(&CATALOGUE.gpu_operator)
            .filter(|workload| workload.kind == Kind::Deployment)
    }

    /// Returns what stops the operator model, if it has been started.
    pub fn operator_blocker(&self) -> Option<OperatorBlocker<'_>> {
        if !self.inventory.has_operator_model {
            return None;
        }
        if let Some(operator) = self.gpu_operator()
            && !operator.has_ready_pod()
        {
            return Some(OperatorBlocker::NotRunning(operator));
        }

        self.operator_nodes().find_map(|node| {
            let labels = &node.metadata.labels;
            let (key, _) = REQUIRED_OS_LABELS
                .into_iter()
                .find(|(key, _)| !labels.contains_key(*key))?;
            let may_assume = !self.inventory.is_strict || self.has_nfd_worker(node);
            let is_assumed = may_assume && lacks_os_labels(node);
            (!is_assumed).then_some(OperatorBlocker::MissingLabel {
                node: &node.metadata.name,
                key,
            })
        })
    }

    /// Iterates over the nodes on which the GPU Operator has found GPUs.
    pub fn operator_nodes(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.objects.nodes.values().map(|node| &**node);
        nodes.filter(|node| is_gpu_present(&node.metadata.labels))
    }

    /// Returns the workloads that run NFD's worker.
    pub fn nfd_workers(&self) -> impl Iterator<Item = &Workload> {
        let entry = CATALOGUE.labeller(Program::NfdWorker);
        let workloads = self.known_workloads();
        workloads.filter(|workload| entry.runs_in(&workload.template, &workload.meta.name))
    }

    /// Returns the label with which NFD would mark the node's GPUs, if the node lacks it and none of
    /// the cluster's workloads would find the GPUs itself.
    pub fn missing_nfd_label(&self, node: &NodePlan) -> Option<String> {
        let key = vendor_label(&node.gpu_pci_device()?);
        let finds_gpus = |workload: &Workload| {
            let effects = self.template_effects(workload, node);
            let is_worker = effects.labeller == Some(&CATALOGUE.labeller(Program::NfdWorker).name);
            is_worker || effects.labels.contains_key(NFD_LABEL)
        };
        (!node.labels.contains_key(&key) && !self.known_workloads().any(finds_gpus)).then_some(key)
    }

    /// Returns the labels that the cluster's own NFD would give a GPU node for its `osImage` and
    /// `kernelVersion`, if the scenario has no NFD and the node lacks them.
    pub fn missing_system_labels(&self, node: &Node) -> Labels {
        let plan = self.inventory.nodes.get(&node.metadata.name);
        let labels = &node.metadata.labels;
        let may_assume = !self.inventory.is_strict && is_gpu_present(labels);
        let Some(plan) = plan.filter(|plan| {
            may_assume
                && !plan.is_dumped
                && (plan.os_release.is_some() || plan.kernel_version.is_some())
        }) else {
            return Labels::new();
        };
        if self.nfd_workers().next().is_some() {
            return Labels::new();
        }

        let features = Features::of_node(plan);
        let sources = [
            ("system-os_release", features.os_release),
            ("kernel-version", features.kernel_version),
        ];
        let mut missing = Labels::new();
        for (source, attributes) in sources {
            missing.extend(
                attributes
                    .into_iter()
                    .map(|(name, value)| (format!("{LABEL_PREFIX}{source}.{name}"), value)),
            );
        }
        missing.retain(|key, value| !labels.contains_key(key) && validate_value(value).is_ok());
        missing
    }

    fn has_nfd_worker(&self, node: &Node) -> bool {
        self.nfd_workers()
            .flat_map(Workload::current_pods)
            .any(|pod| pod.node() == Some(&node.metadata.name))
    }

    /// Finds a workload that keeps running a program. A hook may use the same image for a chore.
    fn find_program(&self, entry: &CatalogueEntry) -> Option<&Workload> {
        self.known_workloads()
            .filter(|workload| !workload.template.can_complete())
            .filter(|workload| entry.runs_in(&workload.template, &workload.meta.name))
            .max_by_key(|workload| (workload.kind == Kind::Deployment, workload.has_ready_pod()))
    }
}

/// Whether a node has none at all of NFD's labels about its operating system.
pub fn lacks_os_labels(node: &Node) -> bool {
    let mut keys = node.metadata.labels.keys();
    !keys.any(|key| key.starts_with(OS_LABEL_PREFIX))
}
