//! Finds the programs without which others do nothing: NFD's master and the GPU Operator itself.

use super::catalogue::{CATALOGUE, CatalogueEntry};
use super::{NFD_LABEL, Observation, Workload};
use crate::k8s::objects::{Kind, Node};
use crate::model::gpu_operator::labels::{OS_LABEL_PREFIX, REQUIRED_OS_LABELS, is_gpu_present};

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
        let mut labellers = CATALOGUE.labellers.iter();
        let entry = labellers.find(|entry| entry.labels.contains_key(NFD_LABEL));
        self.workloads.iter().filter(move |workload| {
            entry.is_some_and(|entry| entry.runs_in(&workload.template, &workload.meta.name))
        })
    }

    fn has_nfd_worker(&self, node: &Node) -> bool {
        self.nfd_workers()
            .flat_map(Workload::current_pods)
            .any(|pod| pod.node() == Some(&node.metadata.name))
    }

    /// Finds a workload that keeps running a program. A hook may use the same image for a chore.
    fn find_program(&self, entry: &CatalogueEntry) -> Option<&Workload> {
        self.workloads
            .iter()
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
