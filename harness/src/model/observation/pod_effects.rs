//! Works out what a pod would do on a node if its containers really ran.
//!
//! The scenario's stand-ins come first. Whatever they leave unspecified comes from the catalogue
//! of well-known images, and from the configuration that those are given.

use super::catalogue::{CATALOGUE, CatalogueEntry, image_repository, known_image};
use super::programs::PodOnNode;
use super::sockets::plugin_folder_mount;
use super::{Observation, Workload};
use crate::k8s::labels::Labels;
use crate::k8s::pod::{Container, Pod, PodSpec};
use crate::k8s::taint::Taint;
use crate::model::gpu_operator::KERNEL_LABEL;
use crate::model::gpu_operator::labels::REQUIRED_OS_LABELS;
use crate::model::hardware::nfd::features::Features;
use crate::model::hardware::nfd::worker::{WorkerConfig, default_label, vendor_label};
use crate::model::hardware::{Fault, Offer, Unknown, gfd};
use crate::model::plan::{
    Behaviour, LoadedConfig, NodePlan, Reason, StandIn, StandInTarget, TaintEdit,
};
use crate::util::text::matches_glob;

/// The label that NFD gives a node with an NVIDIA PCI device. The GPU Operator waits for it.
pub const NFD_LABEL: &str = "feature.node.kubernetes.io/pci-10de.present";

/// What one pod would do on one node.
#[derive(Debug, Default)]
pub struct PodEffects {
    pub behaviour: Behaviour,
    /// The container that exits because of its configuration, and why.
    pub crash: Option<(String, Fault)>,
    /// Why a program runs, and yet does not do what it is asked to.
    pub faults: Vec<(Reason, Fault)>,
    /// What has no effect, although its author must have meant it to.
    pub warnings: Vec<String>,
    /// What is taken on trust. Each completes a sentence that begins with the workload.
    pub assumptions: Vec<String>,
    /// The settings that decide the pod's offers and labels, in words.
    pub basis: Vec<String>,
    /// The configuration that each container runs with, by its name.
    pub configs: Vec<(String, LoadedConfig)>,

    /// What the plugins in the pod advertise. No offer has zero devices.
    pub offers: Vec<Offer>,
    /// Globs that match what they could advertise with another configuration.
    pub possible_resources: Vec<String>,
    pub unknown_resources: Vec<Unknown>,
    /// The resources whose count rests on one of `assumptions`.
    pub assumed_resources: Vec<Unknown>,
    /// Whether the pod looks like a device plugin that no stand-in or catalogue entry describes.
    pub is_unknown_plugin: bool,
    /// The name of the DRA driver that the pod runs.
    pub dra_driver: Option<String>,
    /// The extended resource that has the same devices as `dra_driver`.
    pub dra_resource: Option<&'static str>,

    /// The labels that the pod adds to the node.
    pub labels: Labels,
    /// The name of the catalogue entry that `labels` come from, or `None` if they come from
    /// stand-ins. Labels from the catalogue never replace those that a scenario sets.
    pub labeller: Option<&'static str>,
    /// Globs that match the labels which it could add with another configuration.
    pub possible_labels: Vec<String>,
    pub unknown_labels: Vec<Unknown>,
    /// The labels that a rule or setting would give, each with why it does not.
    pub missed_labels: Vec<Unknown>,
    /// The one of `labels` that NFD is only assumed to set, and why its configuration is not known.
    pub assumed_label: Option<(String, String)>,
    /// If the pod is NFD's worker, its configuration and what it finds.
    pub nfd_worker: Option<(WorkerConfig, Features)>,
    /// Whether `labels` reach the node only through NFD's master.
    pub needs_nfd_master: bool,
    pub removes_labels: Vec<String>,
    pub adds_taints: Vec<Taint>,
    /// The taints that it may add, each with why that is not known.
    pub unknown_taints: Vec<(Taint, Fault)>,
    pub removes_taints: Vec<TaintEdit>,
}

impl Observation {
    /// Returns what a new pod of `workload` would do on `node`.
    pub fn template_effects(&self, workload: &Workload, node: &NodePlan) -> PodEffects {
        PodEffects::new(self.template_on_node(workload, node), Some(workload))
    }

    pub(super) fn template_on_node<'a>(
        &'a self,
        workload: &'a Workload,
        node: &'a NodePlan,
    ) -> PodOnNode<'a> {
        PodOnNode {
            observation: self,
            spec: &workload.template,
            namespace: &workload.meta.namespace,
            uid: "",
            workload_name: &workload.meta.name,
            node,
        }
    }

    /// Returns what `pod` does on `node` once it runs.
    pub fn pod_effects(
        &self,
        pod: &Pod,
        workload: Option<&Workload>,
        node: &NodePlan,
    ) -> PodEffects {
        PodEffects::new(self.pod_on_node(pod, workload, node), workload)
    }

    pub(super) fn pod_on_node<'a>(
        &'a self,
        pod: &'a Pod,
        workload: Option<&'a Workload>,
        node: &'a NodePlan,
    ) -> PodOnNode<'a> {
        PodOnNode {
            observation: self,
            spec: &pod.spec,
            namespace: &pod.metadata.namespace,
            uid: &pod.metadata.uid,
            workload_name: workload.map_or("", |workload| &workload.meta.name),
            node,
        }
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
}

impl PodEffects {
    fn new(pod: PodOnNode, workload: Option<&Workload>) -> Self {
        let all_stand_ins = pod.observation.inventory.stand_ins.iter();
        let stand_ins: Vec<&StandIn> = all_stand_ins
            .filter(|own| own.covers(pod.spec, workload))
            .collect();

        let mut effects = Self {
            behaviour: pod.observation.behaviour(pod.spec, workload),
            ..Self::default()
        };
        for stand_in in &stand_ins {
            effects
                .removes_labels
                .extend_from_slice(&stand_in.removes_labels);
            effects
                .removes_taints
                .extend_from_slice(&stand_in.removes_taints);
        }
        effects.set_dra_driver(&stand_ins, pod);
        effects.set_offers(&stand_ins, pod);
        effects.set_labels(&stand_ins, pod);

        for entry in [&CATALOGUE.mps_daemon, &CATALOGUE.nfd_master] {
            if let Some((program, container)) =
                entry.program.zip(entry.find_container(pod.spec, ""))
                && entry.applies_to(pod.node)
            {
                pod.run(program, container, &mut effects);
            }
        }
        effects
    }

    /// Whether the pod is a plugin of `resource`, even if its configuration keeps it from that.
    pub fn may_offer(&self, resource: &str) -> bool {
        self.offers.iter().any(|offer| offer.resource == resource)
            || self
                .possible_resources
                .iter()
                .any(|glob| matches_glob(glob, resource))
    }

    /// Whether the pod is a plugin that has something to advertise on the node, or might have.
    pub fn is_plugin(&self) -> bool {
        !self.offers.is_empty() || !self.possible_resources.is_empty()
    }

    /// Whether the pod is the one that sets the label `key`, even if a crash keeps it from that.
    pub fn may_label(&self, key: &str) -> bool {
        self.labels.contains_key(key)
            || (self.crash.is_some()
                && self
                    .possible_labels
                    .iter()
                    .any(|glob| matches_glob(glob, key)))
    }

    /// Whether it is by this labeller's configuration that the label `key` has `value`, or is absent.
    pub fn decides_label(&self, key: &str, value: Option<&String>) -> bool {
        // Anybody may add a label under NFD's prefix.
        let mut globs = self
            .possible_labels
            .iter()
            .filter(|_| self.nfd_worker.is_none());
        let is_own = self.labels.contains_key(key) || globs.any(|glob| matches_glob(glob, key));
        self.labeller.is_some() && self.crash.is_none() && is_own && self.labels.get(key) == value
    }

    /// Whether this is an NFD worker that has guessed the operating system in a node's `labels`.
    pub fn assumes_os(&self, labels: &Labels) -> bool {
        let is_unknown = self
            .nfd_worker
            .as_ref()
            .is_some_and(|(_, features)| features.os_release.is_empty());
        let is_own = |(key, _): &(&str, &str)| {
            self.labels
                .get(*key)
                .is_some_and(|own| labels.get(*key) == Some(own))
        };
        is_unknown && REQUIRED_OS_LABELS.iter().all(is_own)
    }

    /// Whether this is an NFD worker that has guessed the kernel in a node's `labels`.
    pub fn assumes_kernel(&self, labels: &Labels) -> bool {
        let is_unknown = self
            .nfd_worker
            .as_ref()
            .is_some_and(|(_, features)| features.kernel_version.is_empty());
        is_unknown
            && self
                .labels
                .get(KERNEL_LABEL)
                .is_some_and(|own| labels.get(KERNEL_LABEL) == Some(own))
    }

    /// Whether a label in the dump of `node` is one that this labeller's real twin has set there.
    pub fn rewrites_dumped_label(&self, key: &str, node: &NodePlan) -> bool {
        if self.nfd_worker.is_some() {
            let gpu = node.gpu_pci_device();
            return gpu.is_some_and(|gpu| key == vendor_label(&gpu) || key == default_label(&gpu));
        }
        self.labels.contains_key(key) || (self.needs_nfd_master && gfd::is_own_label(key))
    }

    /// Names the rule or setting that keeps the pod from setting the label `key`, if one does.
    pub fn explain_missed_label(&self, key: &str) -> Option<Fault> {
        if self.labels.contains_key(key) {
            return None;
        }
        if let Some(missed) = self.missed_labels.iter().find(|missed| missed.covers(key)) {
            return Some(missed.fault.clone());
        }
        let (config, features) = self.nfd_worker.as_ref()?;
        let fault = config.explain_missing(key, features)?;
        Some(Fault {
            cause: format!("NFD's worker {}", fault.cause),
            ..fault
        })
    }

    /// Notes that the counts of `resources` hold only if the pod does as `claim` says.
    pub(super) fn assume_resources<S: ToString>(
        &mut self,
        resources: impl IntoIterator<Item = S>,
        claim: &str,
        why: &str,
    ) {
        self.assumptions.push(format!("{claim}; {why}"));
        let fault = Fault::new(why, "Add what is missing, or give the plugin a stand-in.");
        self.assumed_resources.push(Unknown::new(resources, fault));
    }

    /// `stand_ins` are those that cover the pod. Where they disagree, the last one wins.
    fn set_dra_driver(&mut self, stand_ins: &[&StandIn], pod: PodOnNode) {
        if pod.node.gpus > 0 {
            self.dra_driver = stand_ins
                .iter()
                .rev()
                .find_map(|own| own.dra_driver.clone());
        }
        if self.dra_driver.is_none()
            && !stand_ins
                .iter()
                .any(|own| own.overrides_catalogue(pod.spec))
        {
            let driver = CATALOGUE.find_dra_driver(pod.spec, pod.workload_name, pod.node);
            self.dra_driver = driver.map(String::from);
        }
        if let Some(driver) = &self.dra_driver {
            // A driver that the catalogue does not know is taken to offer the node's GPUs.
            self.dra_resource = CATALOGUE
                .resource_for_driver(driver)
                .or_else(|| CATALOGUE.dra_resource_for_node(pod.node));
        }
    }

    fn set_offers(&mut self, stand_ins: &[&StandIn], pod: PodOnNode) {
        let replicas = stand_ins.iter().rev().find_map(|own| own.replicas);
        if stand_ins
            .iter()
            .any(|own| own.overrides_catalogue(pod.spec))
        {
            for (resource, devices) in stand_ins
                .iter()
                .flat_map(|own| own.advertises.iter().flatten())
            {
                self.offers.retain(|earlier| earlier.resource != *resource);
                self.offers
                    .push(Offer::new(resource, devices.unwrap_or(pod.node.gpus)));
            }
        } else {
            self.set_offers_from_catalogue(pod, replicas.is_some());
        }

        for offer in &mut self.offers {
            offer.devices = offer.devices.saturating_mul(replicas.unwrap_or(1));
        }
        self.offers.retain(|offer| offer.devices > 0);
    }

    /// A stand-in's `replicas` takes the place of the plugin's configuration.
    fn set_offers_from_catalogue(&mut self, pod: PodOnNode, ignores_config: bool) {
        let spec = pod.spec;
        // A real plugin may be configured to look elsewhere, so on a real cluster any mount counts.
        let mounting_plugin = |container: &Container| {
            CATALOGUE
                .find_plugin(known_image(container))
                .filter(|plugin| {
                    pod.observation.inventory.is_inferred && !plugin.excludes(container)
                })
                .filter(|_| plugin_folder_mount(spec, container).is_some())
        };
        let known_plugins: Vec<(&Container, &CatalogueEntry)> = spec
            .long_running_containers()
            .filter_map(|own| {
                Some((
                    own,
                    registered_plugin(spec, own).or_else(|| mounting_plugin(own))?,
                ))
            })
            .collect();
        self.is_unknown_plugin = known_plugins.is_empty()
            && spec
                .long_running_containers()
                .filter(|container| CATALOGUE.find_plugin(known_image(container)).is_none())
                .any(|container| plugin_folder_mount(spec, container).is_some());

        for (container, plugin) in known_plugins
            .into_iter()
            .filter(|(_, own)| own.applies_to(pod.node))
        {
            match &plugin.resource {
                Some(resource) if ignores_config && plugin.program.is_some() => {
                    self.offers.push(Offer::new(resource, pod.node.gpus));
                }
                _ => pod.run_plugin(plugin, container, self),
            }
        }
    }

    /// Sets the labels that the pod adds. A stand-in's `labels`, even if they are empty, replace
    /// those of the catalogue.
    fn set_labels(&mut self, stand_ins: &[&StandIn], pod: PodOnNode) {
        if stand_ins.iter().any(|stand_in| stand_in.labels.is_some()) {
            self.labels = stand_ins
                .iter()
                .flat_map(|stand_in| stand_in.labels.clone().unwrap_or_default())
                .collect();
            return;
        }

        for labeller in CATALOGUE
            .labellers
            .iter()
            .filter(|own| own.applies_to(pod.node))
        {
            if let Some(container) = labeller.find_container(pod.spec, pod.workload_name) {
                self.labeller = Some(&labeller.name);
                pod.run_labeller(labeller, container, self);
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
    let plugin = CATALOGUE.find_plugin(known_image(container))?;
    (plugin.can_register(pod, container) && !plugin.excludes(container)).then_some(plugin)
}
