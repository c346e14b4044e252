//! Works out what a pod would do on a node if its containers really ran.
//!
//! The scenario's stand-ins come first. Whatever they leave unspecified comes from the catalogue
//! of well-known images.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::catalogue::{CATALOGUE, CatalogueEntry, image_repository};
use super::sockets::plugin_folder_mount;
use super::{Observation, Workload};
use crate::k8s::labels::Labels;
use crate::k8s::objects::{Kind, is_condition_true};
use crate::k8s::pod::{Container, Pod, PodSpec};
use crate::model::plan::{Behaviour, NodePlan, StandIn, StandInTarget, TaintEdit};
use crate::util::text::matches_glob;

/// The label that NFD gives a node with an NVIDIA PCI device. The GPU Operator waits for it.
pub const NFD_LABEL: &str = "feature.node.kubernetes.io/pci-10de.present";

/// What one pod would do on one node.
#[derive(Debug, Default)]
pub struct PodEffects<'a> {
    pub behaviour: Behaviour,
    /// The resource and the number of devices of each plugin in the pod. No number is zero.
    pub offers: Vec<(&'a str, u32)>,
    /// Whether the pod looks like a device plugin that no stand-in or catalogue entry describes.
    pub is_unknown_plugin: bool,
    /// The name of the DRA driver that the pod runs.
    pub dra_driver: Option<&'a str>,
    /// The extended resource that has the same devices as `dra_driver`.
    pub dra_resource: Option<&'a str>,
    /// The labels that the pod adds to the node.
    pub labels: Labels,
    /// The name of the catalogue entry that `labels` come from, or `None` if they come from
    /// stand-ins. Labels from the catalogue never replace those that a node already has.
    pub labeller: Option<&'a str>,
    /// Whether `labels` reach the node only through NFD's master.
    pub needs_nfd_master: bool,
    pub removes_labels: Vec<&'a str>,
    pub removes_taints: Vec<&'a TaintEdit>,
}

/// A pod whose effects currently apply to its node.
pub struct ActivePod<'a> {
    pub pod: &'a Arc<Pod>,
    pub node: &'a str,
    pub workload: Option<&'a Workload>,
    pub effects: PodEffects<'a>,
}

impl Observation {
    /// Returns what a pod with this spec would do on `node`.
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
            .filter(|stand_in| stand_in.covers(pod, workload))
            .collect();
        let workload_name = workload.map_or("", |workload| &workload.meta.name);

        let mut effects = PodEffects {
            behaviour: self.behaviour(pod, workload),
            ..PodEffects::default()
        };
        for &stand_in in &stand_ins {
            let removed_labels = stand_in.removes_labels.iter().map(String::as_str);
            effects.removes_labels.extend(removed_labels);
            effects.removes_taints.extend(&stand_in.removes_taints);
        }
        effects.set_devices(
            &stand_ins,
            pod,
            workload_name,
            node,
            self.inventory.is_inferred,
        );
        effects.set_labels(
            &stand_ins,
            pod,
            workload_name,
            node,
            self.inventory.is_strict,
        );
        effects
    }

    /// Returns the labels that NFD would add to a node, and that the node lacks.
    ///
    /// The result is empty if one of the cluster's workloads would find the node's GPUs itself.
    pub fn missing_nfd_labels(&self, node: &NodePlan) -> Labels {
        let nfd_entries: Vec<&CatalogueEntry> = CATALOGUE
            .labellers
            .iter()
            .filter(|entry| entry.applies_to(node) && entry.labels.contains_key(NFD_LABEL))
            .collect();
        let adds_nfd_label = |workload: &Workload| {
            let effects = self.pod_effects(&workload.template, Some(workload), node);
            effects.needs_nfd_master || effects.labels.contains_key(NFD_LABEL)
        };
        if nfd_entries.is_empty() || self.workloads.iter().any(adds_nfd_label) {
            return Labels::new();
        }

        nfd_entries
            .into_iter()
            .flat_map(|entry| &entry.labels)
            .filter(|(key, _)| !node.labels.contains_key(*key))
            .map(|(key, value)| (key.clone(), node.fill_placeholders(value)))
            .collect()
    }

    /// Returns how a pod's containers behave, which does not depend on the pod's node.
    pub fn behaviour(&self, pod: &PodSpec, workload: Option<&Workload>) -> Behaviour {
        self.inventory
            .stand_ins
            .iter()
            .filter(|stand_in| stand_in.behaves != Behaviour::Runs)
            .filter(|stand_in| stand_in.covers(pod, workload))
            .map(|stand_in| stand_in.behaves)
            .max()
            .unwrap_or_default()
    }

    /// Returns the UIDs of the pods and Jobs that a stand-in makes fail or hang, or that can't start.
    pub fn broken_uids(&self) -> HashSet<&str> {
        let mut uids = HashSet::new();
        for workload in &self.workloads {
            let is_broken = |pod: &PodSpec| self.behaviour(pod, Some(workload)).is_broken();
            for pod in &workload.pods {
                if is_broken(&pod.spec) || self.start_failure(pod).is_some() {
                    uids.insert(pod.metadata.uid.as_str());
                }
            }
            if workload.kind == Kind::Job && is_broken(&workload.template) {
                uids.insert(workload.meta.uid.as_str());
            }
        }
        uids
    }

    /// Returns the pods whose effects currently apply to their nodes.
    ///
    /// Most pods take effect once they run. A pod that is sure to end soon takes effect as soon as
    /// it is bound, so that nobody can see it end before its effects have been applied.
    pub fn active_pods(&self) -> Vec<ActivePod<'_>> {
        let workloads_by_pod = self.workloads_by_pod();
        let undeclared_node = NodePlan::default();
        let is_nfd_labelling = self.is_nfd_labelling();

        let mut active_pods = Vec::new();
        for pod in self.objects.pods.values() {
            let Some(node) = pod.node() else {
                continue;
            };
            if pod.has_ended() || !self.objects.nodes.contains_key(node) {
                continue;
            }

            let workload = workloads_by_pod.get(pod.metadata.uid.as_str()).copied();
            let behaviour = self.behaviour(&pod.spec, workload);
            let is_doomed = workload.is_some_and(|workload| workload.is_doomed(pod));
            if is_doomed || behaviour.is_broken() || !self.has_started(pod, behaviour) {
                continue;
            }
            // On kind, a pod runs on even if what was assumed turns out to lack a key.
            if pod.is_running() && self.start_failure(pod).is_some() {
                continue;
            }

            let plan = self.inventory.nodes.get(node).unwrap_or(&undeclared_node);
            let mut effects = self.pod_effects(&pod.spec, workload, plan);
            if effects.needs_nfd_master && !is_nfd_labelling {
                effects.labels.clear();
            }
            active_pods.push(ActivePod {
                pod,
                node,
                workload,
                effects,
            });
        }
        active_pods
    }

    /// Returns the workload of each pod, by the pod's UID.
    pub fn workloads_by_pod(&self) -> HashMap<&str, &Workload> {
        let mut workloads_by_pod = HashMap::new();
        for workload in &self.workloads {
            for pod in &workload.pods {
                workloads_by_pod.insert(pod.metadata.uid.as_str(), workload);
            }
        }
        workloads_by_pod
    }

    /// Returns whether a pod is running, or is bound and sure to end soon.
    fn has_started(&self, pod: &Pod, behaviour: Behaviour) -> bool {
        let ends_soon = pod.spec.can_complete()
            && (behaviour == Behaviour::Succeeds || self.objects.is_helm_hook(pod));
        let is_scheduled = is_condition_true(&pod.status.conditions, "PodScheduled");
        (pod.is_running() || (ends_soon && is_scheduled)) && self.start_failure(pod).is_none()
    }
}

impl<'a> PodEffects<'a> {
    pub fn offers_resource(&self, resource: &str) -> bool {
        self.offers.iter().any(|(offered, _)| *offered == resource)
    }

    /// Sets what the pod advertises, both as a device plugin and as a DRA driver.
    ///
    /// `stand_ins` are those that cover the pod. Where they disagree, the last one wins.
    fn set_devices(
        &mut self,
        stand_ins: &[&'a StandIn],
        pod: &PodSpec,
        workload_name: &str,
        node: &NodePlan,
        is_inferred: bool,
    ) {
        let overrides_catalogue = stand_ins
            .iter()
            .any(|stand_in| stand_in.overrides_catalogue(pod));

        if node.gpus > 0 {
            self.dra_driver = stand_ins
                .iter()
                .rev()
                .find_map(|&stand_in| stand_in.dra_driver.as_deref());
        }
        if self.dra_driver.is_none() && !overrides_catalogue {
            self.dra_driver = CATALOGUE.find_dra_driver(pod, workload_name, node);
        }
        if let Some(driver) = self.dra_driver {
            // A driver that the catalogue does not know is taken to offer the node's GPUs.
            self.dra_resource = CATALOGUE
                .resource_for_driver(driver)
                .or_else(|| CATALOGUE.dra_resource_for_node(node));
        }

        if overrides_catalogue {
            self.set_offers_from_stand_ins(stand_ins, node);
        } else {
            self.set_offers_from_catalogue(pod, node, is_inferred);
        }

        let replicas = stand_ins
            .iter()
            .rev()
            .find_map(|stand_in| stand_in.replicas)
            .unwrap_or(1);
        for (_, devices) in &mut self.offers {
            *devices *= replicas;
        }
        self.offers.retain(|(_, devices)| *devices > 0);
    }

    fn set_offers_from_stand_ins(&mut self, stand_ins: &[&'a StandIn], node: &NodePlan) {
        for &stand_in in stand_ins {
            for (resource, devices) in stand_in.advertises.iter().flatten() {
                self.offers.retain(|(earlier, _)| earlier != resource);
                self.offers.push((resource, devices.unwrap_or(node.gpus)));
            }
        }
    }

    fn set_offers_from_catalogue(&mut self, pod: &PodSpec, node: &NodePlan, is_inferred: bool) {
        // A real plugin may be configured to look elsewhere, so on a real cluster any mount counts.
        let mounting_plugin = |container: &Container| {
            CATALOGUE
                .find_plugin(&container.image)
                .filter(|plugin| is_inferred && !plugin.excludes(container))
                .filter(|_| plugin_folder_mount(pod, container).is_some())
        };
        let known_plugins: Vec<&'static CatalogueEntry> = pod
            .long_running_containers()
            .filter_map(|container| {
                registered_plugin(pod, container).or_else(|| mounting_plugin(container))
            })
            .collect();
        self.is_unknown_plugin = known_plugins.is_empty()
            && pod
                .long_running_containers()
                .filter(|container| CATALOGUE.find_plugin(&container.image).is_none())
                .any(|container| plugin_folder_mount(pod, container).is_some());

        for plugin in known_plugins {
            if plugin.applies_to(node)
                && let Some(resource) = plugin.resource.as_deref()
            {
                self.offers
                    .push((resource, plugin.devices.unwrap_or(node.gpus)));
            }
        }
    }

    /// Sets the labels that the pod adds. A stand-in's `labels`, even if they are empty, replace
    /// those of the catalogue.
    fn set_labels(
        &mut self,
        stand_ins: &[&StandIn],
        pod: &PodSpec,
        workload_name: &str,
        node: &NodePlan,
        is_strict: bool,
    ) {
        if stand_ins.iter().any(|stand_in| stand_in.labels.is_some()) {
            self.labels = stand_ins
                .iter()
                .flat_map(|stand_in| stand_in.labels.clone().unwrap_or_default())
                .collect();
            return;
        }

        for labeller in &CATALOGUE.labellers {
            if labeller.applies_to(node) && labeller.runs_in(pod, workload_name) {
                let is_nfd = !labeller.default_labels.is_empty();
                let lacks_config = is_nfd && !has_nfd_config(pod);
                let usual = labeller
                    .labels
                    .iter()
                    .filter(|_| !(lacks_config && is_strict));
                let defaults = labeller.default_labels.iter().filter(|_| lacks_config);
                for (key, value) in usual.chain(defaults) {
                    self.labels
                        .insert(key.clone(), node.fill_placeholders(value));
                }
                self.needs_nfd_master = is_nfd;
                self.labeller = Some(labeller.name.as_str());
            }
        }
    }
}

impl StandIn {
    /// Returns whether the stand-in applies to a pod with this spec and workload.
    pub fn covers(&self, pod: &PodSpec, workload: Option<&Workload>) -> bool {
        match &self.target {
            StandInTarget::Workloads(set) => workload.is_some_and(|workload| workload.is_in(set)),
            StandInTarget::Image(pattern) => pod
                .all_containers()
                .any(|container| matches_image(pattern, container)),
        }
    }

    /// Returns whether the stand-in, and not the catalogue, says what a covered pod advertises.
    ///
    /// A stand-in that says that one image advertises nothing has no say over a device plugin in
    /// another container of the same pod.
    fn overrides_catalogue(&self, pod: &PodSpec) -> bool {
        let Some(advertises) = &self.advertises else {
            return false;
        };
        let StandInTarget::Image(pattern) = &self.target else {
            return true;
        };

        let is_other_plugin = |container: &Container| {
            let is_plugin = plugin_folder_mount(pod, container).is_some()
                || registered_plugin(pod, container).is_some();
            is_plugin && !matches_image(pattern, container)
        };
        !advertises.is_empty() || !pod.long_running_containers().any(is_other_plugin)
    }
}

/// Returns whether a glob matches the container's image, with or without its tag and digest.
fn matches_image(pattern: &str, container: &Container) -> bool {
    matches_glob(pattern, &container.image)
        || matches_glob(pattern, image_repository(&container.image))
}

/// Returns the plugin that the catalogue knows a container to be, if it can reach the kubelet.
fn registered_plugin(pod: &PodSpec, container: &Container) -> Option<&'static CatalogueEntry> {
    let plugin = CATALOGUE.find_plugin(&container.image)?;
    (plugin.can_register(pod, container) && !plugin.excludes(container)).then_some(plugin)
}

/// Whether NFD's worker is given a configuration, in a ConfigMap or on its command line.
pub fn has_nfd_config(pod: &PodSpec) -> bool {
    let is_config_flag = |word: &String| {
        ["options", "config"]
            .iter()
            .any(|flag| word.trim_start_matches('-').starts_with(flag))
    };
    pod.mounted_volumes()
        .any(|(_, volume)| volume.is_config_map())
        || pod
            .containers
            .iter()
            .flat_map(Container::command_line)
            .any(is_config_flag)
}
