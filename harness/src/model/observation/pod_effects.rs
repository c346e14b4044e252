//! What a pod would do on a node if its containers really ran: what its stand-ins say, or else the catalogue.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::catalogue::{CATALOGUE, Entry, repository};
use super::{Observation, Workload};
use crate::k8s::PLUGIN_FOLDER;
use crate::k8s::labels::Labels;
use crate::k8s::objects::{Kind, is_condition_true};
use crate::k8s::pod::{Container, Mount, Pod, PodSpec};
use crate::model::plan::{Behaviour, NodePlan, StandIn, StandInTarget, TaintEdit};
use crate::util::text::matches_glob;

/// What the GPU Operator waits for.
pub const NFD_LABEL: &str = "feature.node.kubernetes.io/pci-10de.present";

#[derive(Debug, Default)]
pub struct PodEffects<'a> {
    pub behaviour: Behaviour,
    /// How many devices of each resource it advertises.
    pub offers: BTreeMap<&'a str, u32>,
    /// Whether it looks like a device plugin that nobody has described.
    pub is_unknown: bool,
    pub dra_driver: Option<&'a str>,
    /// The resource that has the same devices as that driver.
    pub dra_resource: Option<&'a str>,
    pub labels: Labels,
    /// The catalogue's name for it, if the labels are the catalogue's. Those never replace a node's own.
    pub labeller: Option<&'a str>,
    pub removes_labels: Vec<&'a str>,
    pub removes_taints: Vec<&'a TaintEdit>,
}

/// A pod that is doing its work on a node.
pub struct ActivePod<'a> {
    pub pod: &'a Arc<Pod>,
    pub node: &'a str,
    pub workload: Option<&'a Workload>,
    pub effects: PodEffects<'a>,
}

impl Observation {
    pub fn pod_effects(
        &self,
        pod: &PodSpec,
        workload: Option<&Workload>,
        node: &NodePlan,
    ) -> PodEffects<'_> {
        let stand_ins: Vec<&StandIn> = self
            .inventory
            .stand_ins
            .iter()
            .filter(|own| own.covers(pod, workload))
            .collect();
        let name = workload.map_or("", |workload| &workload.meta.name);
        let runs_here = |entry: &&Entry| entry.suits(node) && entry.runs_in(pod, name);
        let driver = stand_ins
            .iter()
            .rev()
            .find_map(|own| own.dra_driver.as_deref())
            .filter(|_| node.gpus > 0);
        let is_described = stand_ins.iter().any(|own| own.speaks_for(pod));
        let mut conduct = PodEffects {
            behaviour: stand_ins
                .iter()
                .map(|own| own.behaves)
                .max()
                .unwrap_or_default(),
            dra_driver: driver.or_else(|| {
                CATALOGUE
                    .dra_drivers
                    .iter()
                    .filter(|_| !is_described)
                    .find(runs_here)?
                    .driver
                    .as_deref()
            }),
            removes_labels: stand_ins
                .iter()
                .flat_map(|own| &own.removes_labels)
                .map(String::as_str)
                .collect(),
            removes_taints: stand_ins
                .iter()
                .flat_map(|own| &own.removes_taints)
                .collect(),
            ..PodEffects::default()
        };
        let of_the_vendor = || {
            CATALOGUE
                .dra_drivers
                .iter()
                .find(|own| own.suits(node))?
                .resource
                .as_deref()
        };
        conduct.dra_resource = conduct
            .dra_driver
            .and_then(|own| CATALOGUE.resource_of_driver(own).or_else(of_the_vendor));
        if is_described {
            let listed = stand_ins
                .iter()
                .flat_map(|own| own.advertises.iter().flatten());
            conduct.offers = listed
                .map(|(resource, count)| (resource.as_str(), count.unwrap_or(node.gpus)))
                .collect();
        } else {
            let reaching = pod
                .long_running_containers()
                .filter(|container| reaches_the_kubelet(pod, container));
            let known: Vec<&Entry> = reaching
                .filter_map(|container| CATALOGUE.plugin(&container.image))
                .collect();
            conduct.is_unknown = known.is_empty()
                && pod
                    .long_running_containers()
                    .any(|own| mounts_the_folder(pod, own));
            let fitting = known.into_iter().filter(|plugin| plugin.suits(node));
            conduct.offers = fitting
                .filter_map(|own| {
                    Some((own.resource.as_deref()?, own.devices.unwrap_or(node.gpus)))
                })
                .collect();
        }
        let replicas = stand_ins
            .iter()
            .rev()
            .find_map(|own| own.replicas)
            .unwrap_or(1);
        conduct
            .offers
            .values_mut()
            .for_each(|devices| *devices *= replicas);
        conduct.offers.retain(|_, devices| *devices > 0);
        if stand_ins.iter().any(|own| own.labels.is_some()) {
            conduct.labels = stand_ins
                .iter()
                .flat_map(|own| own.labels.clone().unwrap_or_default())
                .collect();
        } else {
            for labeller in CATALOGUE.labellers.iter().filter(runs_here) {
                conduct.labels.extend(
                    labeller
                        .labels
                        .iter()
                        .map(|(key, value)| (key.clone(), node.fill(value))),
                );
                conduct.labeller = Some(&labeller.name);
            }
        }
        conduct
    }

    /// The labels that NFD would add to a node, unless some workload is there to find its GPUs.
    pub fn labels_of_absent_nfd(&self, node: &NodePlan) -> Labels {
        let is_nfd = |own: &Workload| {
            self.pod_effects(&own.template, Some(own), node)
                .labels
                .contains_key(NFD_LABEL)
        };
        let entries = CATALOGUE
            .labellers
            .iter()
            .filter(|own| own.suits(node) && own.labels.contains_key(NFD_LABEL));
        let labels = entries
            .filter(|_| !self.workloads.iter().any(is_nfd))
            .flat_map(|own| &own.labels);
        labels
            .filter(|(key, _)| !node.labels.contains_key(*key))
            .map(|(key, value)| (key.clone(), node.fill(value)))
            .collect()
    }

    /// How a pod's containers behave, which does not depend on its node.
    pub fn behaviour(&self, pod: &PodSpec, workload: Option<&Workload>) -> Behaviour {
        let stand_ins = self
            .inventory
            .stand_ins
            .iter()
            .filter(|own| own.behaves != Behaviour::Runs);
        stand_ins
            .filter(|own| own.covers(pod, workload))
            .map(|own| own.behaves)
            .max()
            .unwrap_or_default()
    }

    /// The UIDs of the pods and Jobs that a stand-in keeps from ever working.
    pub fn broken(&self) -> HashSet<&str> {
        let mut uids = HashSet::new();
        for workload in &self.workloads {
            let is_broken = |pod: &PodSpec| self.behaviour(pod, Some(workload)).is_broken();
            uids.extend(
                workload
                    .pods
                    .iter()
                    .filter(|pod| is_broken(&pod.spec))
                    .map(|pod| pod.metadata.uid.as_str()),
            );
            uids.extend(
                (workload.kind == Kind::Job && is_broken(&workload.template))
                    .then_some(workload.meta.uid.as_str()),
            );
        }
        uids
    }

    /// One that is sure to end soon acts as soon as it is bound, so that its end can't be seen first.
    pub fn active_pods(&self) -> Vec<ActivePod<'_>> {
        let (owners, undeclared) = (self.owners(), NodePlan::default());
        let acting = self
            .objects
            .pods
            .values()
            .filter(|pod| !pod.has_ended())
            .filter_map(|pod| {
                let (node, _) = self.objects.nodes.get_key_value(pod.node()?)?;
                let workload = owners.get(pod.metadata.uid.as_str()).copied();
                let behaviour = self.behaviour(&pod.spec, workload);
                let ends_soon = pod.spec.may_end()
                    && (behaviour == Behaviour::Succeeds || self.objects.is_helm_hook(pod));
                let has_started = pod.is_running()
                    || (ends_soon && is_condition_true(&pod.status.conditions, "PodScheduled"));
                let plan = self.inventory.nodes.get(node).unwrap_or(&undeclared);
                (has_started && !behaviour.is_broken()).then(|| ActivePod {
                    pod,
                    node,
                    workload,
                    effects: self.pod_effects(&pod.spec, workload, plan),
                })
            });
        acting.collect()
    }

    /// The workload of each pod, by the pod's UID.
    pub fn owners<'a>(&'a self) -> HashMap<&'a str, &'a Workload> {
        let owned = |workload: &'a Workload| {
            workload
                .pods
                .iter()
                .map(move |pod| (pod.metadata.uid.as_str(), workload))
        };
        self.workloads.iter().flat_map(owned).collect()
    }
}

impl StandIn {
    /// Whether it says what a pod that it covers advertises. A silent one for another container does not.
    fn speaks_for(&self, pod: &PodSpec) -> bool {
        let Some(advertises) = &self.advertises else {
            return false;
        };
        let StandInTarget::Image(pattern) = &self.target else {
            return true;
        };
        let is_another_plugin =
            |own: &Container| reaches_the_kubelet(pod, own) && !fits_image(pattern, own);
        !advertises.is_empty() || !pod.long_running_containers().any(is_another_plugin)
    }

    pub fn covers(&self, pod: &PodSpec, workload: Option<&Workload>) -> bool {
        match &self.target {
            StandInTarget::Workloads(set) => workload.is_some_and(|workload| workload.is_in(set)),
            StandInTarget::Image(pattern) => pod
                .containers
                .iter()
                .chain(&pod.init_containers)
                .any(|container| fits_image(pattern, container)),
        }
    }
}

fn fits_image(pattern: &str, container: &Container) -> bool {
    matches_glob(pattern, &container.image) || matches_glob(pattern, repository(&container.image))
}

fn mounts_the_folder(pod: &PodSpec, container: &Container) -> bool {
    container
        .volume_mounts
        .iter()
        .any(|mount| host_path(pod, mount).is_some_and(|path| path == Path::new(PLUGIN_FOLDER)))
}

/// A parent folder serves a plugin too, if it is mounted where the plugin looks for it.
fn reaches_the_kubelet(pod: &PodSpec, container: &Container) -> bool {
    let is_parent_in_place = |mount: &Mount| {
        host_path(pod, mount).is_some_and(|path| {
            path == Path::new(&mount.mount_path) && Path::new(PLUGIN_FOLDER).starts_with(path)
        })
    };
    mounts_the_folder(pod, container) || container.volume_mounts.iter().any(is_parent_in_place)
}

fn host_path(pod: &PodSpec, mount: &Mount) -> Option<PathBuf> {
    let volume = pod
        .volumes
        .iter()
        .find(|volume| volume.name == mount.name)?;
    Some(Path::new(&volume.host_path.as_ref()?.path).join(&mount.sub_path))
}
