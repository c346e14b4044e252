//! Runs the models of well-known programs on what their containers are given.
//!
//! The catalogue recognises a program by its image. The modules here find its configuration in the
//! cluster, and hand that to `model::hardware`.

mod config;
pub mod gpu_state;
mod nfd;
mod nvidia;
mod nvidia_explanations;
mod plugins;

use serde::Deserialize;

use super::catalogue::CatalogueEntry;
use super::{Observation, PodEffects};
use crate::k8s::labels::Labels;
use crate::k8s::pod::{Container, ContainerInputs, PodSpec};
use crate::model::hardware::{Fault, Unknown};
use crate::model::plan::NodePlan;

/// The programs whose configuration Landfall reads.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Program {
    NvidiaPlugin,
    GkePlugin,
    HamiPlugin,
    IntelPlugin,
    RdmaPlugin,
    SriovPlugin,
    MpsDaemon,
    Gfd,
    MigManager,
    NfdWorker,
    NfdMaster,
}

/// A pod on a node, or one that might be there.
#[derive(Clone, Copy)]
pub struct PodOnNode<'a> {
    pub observation: &'a Observation,
    pub spec: &'a PodSpec,
    pub namespace: &'a str,
    /// The pod's UID, which is empty for a template.
    pub uid: &'a str,
    pub workload_name: &'a str,
    pub node: &'a NodePlan,
}

impl<'a> PodOnNode<'a> {
    fn inputs(&self, container: &'a Container) -> ContainerInputs<'a> {
        ContainerInputs {
            pod: self.spec,
            container,
            namespace: self.namespace,
            objects: &self.observation.objects,
        }
    }

    /// The labels that the node has now.
    fn node_labels(&self) -> &'a Labels {
        let node = self.observation.objects.nodes.get(&self.node.name);
        node.map_or(&self.node.labels, |node| &node.metadata.labels)
    }

    /// Adds to `effects` what the plugin of `entry` does in `container`.
    pub fn run_plugin(
        &self,
        entry: &CatalogueEntry,
        container: &'a Container,
        effects: &mut PodEffects,
    ) {
        if self.observation.inventory.is_inferred {
            self.claim_real_resources(entry, effects);
        } else if let Some(program) = entry.program {
            self.run(program, container, effects);
        } else {
            self.offer_fixed_resources(entry, effects);
        }
    }

    /// Adds to `effects` what the labeller of `entry` does in `container`.
    pub fn run_labeller(
        &self,
        entry: &CatalogueEntry,
        container: &'a Container,
        effects: &mut PodEffects,
    ) {
        for (key, value) in &entry.labels {
            effects
                .labels
                .insert(key.clone(), self.node.fill_placeholders(value));
        }
        if !entry.unknown_labels.is_empty() {
            let cause = format!("{} may set it, and is not modelled", entry.name);
            let fault = Fault::new(
                cause,
                "Give the node that label, or give the labeller a stand-in.",
            );
            effects
                .unknown_labels
                .push(Unknown::new(&entry.unknown_labels, fault));
        }
        if let Some(program) = entry.program {
            self.run(program, container, effects);
        }
    }

    pub fn run(&self, program: Program, container: &'a Container, effects: &mut PodEffects) {
        let inputs = self.inputs(container);
        let outcome = match program {
            Program::NvidiaPlugin => self.run_nvidia_plugin(inputs, effects),
            Program::GkePlugin => {
                self.run_gke_plugin(container, effects);
                Ok(())
            }
            Program::HamiPlugin => self.run_hami_plugin(inputs, effects),
            Program::IntelPlugin => self.run_intel_plugin(inputs, effects),
            Program::RdmaPlugin => self.run_rdma_plugin(inputs, effects),
            Program::SriovPlugin => self.run_sriov_plugin(inputs, effects),
            Program::MpsDaemon => self.run_mps_daemon(inputs, effects),
            Program::Gfd => self.run_gfd(inputs, effects),
            Program::MigManager => {
                self.report_mig_state(effects);
                Ok(())
            }
            Program::NfdMaster => self.read_master_config(inputs, effects).map(drop),
            Program::NfdWorker => self.run_nfd_worker(inputs, effects),
        };
        if let Err(fault) = outcome {
            effects.crash = Some((container.name.clone(), fault));
        }
    }
}
