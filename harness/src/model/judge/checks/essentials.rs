//! Finds the device plugins, DRA drivers and operators that do not run. An install is of no use
//! without them, whatever it is for.

use super::scheduled::NO_POD_ON;
use crate::k8s::PLUGIN_FOLDER;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::pod::Container;
use crate::model::gpu_operator::labels::DEPLOY_LABEL_PREFIX;
use crate::model::judge::placement::WorkloadPlacement;
use crate::model::judge::placement::readiness::explain_first_unready_pod;
use crate::model::judge::{Finding, all_nodes};
use crate::model::observation::{
    CATALOGUE, Observation, Workload, known_image, mounts_plugin_folder, plugin_folder_mount,
    registers_dra_driver,
};
use crate::model::plan::{Reason, Vendor};

impl WorkloadPlacement<'_> {
    /// Explains why an essential workload does its work nowhere, with everything that is in its way.
    pub fn explain_idle_essential(&self) -> Vec<Finding> {
        let observation = self.observation;
        let workload = self.workload;
        if is_idle_by_design(observation, workload) {
            return Vec::new();
        }
        if is_operator(observation, workload) {
            return self.explain_not_running();
        }
        if !offers_devices(workload) {
            return Vec::new();
        }
        if let Some(finding) = self.explain_useless_mount() {
            return vec![finding];
        }

        let vendor = vendor_of(workload);
        let gpu_nodes = |vendor: Option<Vendor>| -> Vec<&Node> {
            all_nodes(observation)
                .filter(|node| {
                    let plan = observation.inventory.nodes.get(&node.metadata.name);
                    plan.is_some_and(|plan| {
                        plan.gpus > 0 && vendor.is_none_or(|vendor| vendor == plan.vendor)
                    })
                })
                .collect()
        };
        let nodes = gpu_nodes(vendor);
        match vendor {
            Some(vendor) if nodes.is_empty() && !gpu_nodes(None).is_empty() => {
                explain_other_vendor(observation, vendor)
                    .into_iter()
                    .collect()
            }
            // A plugin for other devices than GPUs may belong on any node.
            None if self.has_ready_pod_among(all_nodes(observation)) => Vec::new(),
            _ if nodes.is_empty() => self.explain_not_running(),
            _ => self.explain_absence_from(&nodes),
        }
    }

    /// Explains why a workload has no Ready pod at all. The list is empty if it has one.
    pub fn explain_not_running(&self) -> Vec<Finding> {
        if self.workload.has_ready_pod() {
            return Vec::new();
        }
        let mut findings = self.explain_unplaced();
        if findings.is_empty() {
            let nodes: Vec<&Node> = all_nodes(self.observation).collect();
            findings = self.find_unready_pods(&nodes);
        }
        findings
    }

    fn has_ready_pod_among<'n>(&self, mut nodes: impl Iterator<Item = &'n Node>) -> bool {
        nodes.any(|node| self.pods_on(node).any(|pod| pod.is_ready()))
    }

    fn explain_absence_from(&self, nodes: &[&Node]) -> Vec<Finding> {
        if self.has_ready_pod_among(nodes.iter().copied()) {
            return Vec::new();
        }
        let mut findings = Vec::new();
        for node in nodes {
            let name = &node.metadata.name;
            match explain_first_unready_pod(self.observation, self.pods_on(node)) {
                Some(unready) => findings.push(unready.on_node("not Ready on", name)),
                None => {
                    let causes = self.exclusion_causes(node).into_iter();
                    findings.extend(causes.map(|cause| cause.on_node(NO_POD_ON, name)));
                }
            }
        }
        findings
    }

    /// Finds a known plugin that does not mount the kubelet's folder in a way that it can use.
    pub fn explain_useless_mount(&self) -> Option<Finding> {
        let pod = &self.workload.template;
        let inventory = &self.observation.inventory;
        let mut stand_ins = inventory.stand_ins.iter();
        if inventory.is_inferred
            || stand_ins.any(|own| own.advertises.is_some() && own.covers(pod, Some(self.workload)))
        {
            return None;
        }

        let plugins: Vec<_> = CATALOGUE
            .plugin_containers(pod, &self.workload.meta.name)
            .collect();
        // Beside a plugin that works, a container with no such mount is a helper from the same image.
        let has_working_plugin = plugins
            .iter()
            .any(|(container, plugin)| plugin.can_register(pod, container));
        let (container, plugin) = plugins.into_iter().find(|(container, plugin)| {
            !plugin.can_register(pod, container)
                && (!has_working_plugin || plugin_folder_mount(pod, container).is_some())
        })?;

        let folder = plugin.socket_folder(container);
        let how = match plugin_folder_mount(pod, container) {
            None => format!("has no writable mount of the host's {PLUGIN_FOLDER}"),
            Some(mount) if mount.read_only => {
                "mounts the kubelet's device-plugins folder read-only, so it can't make its socket there".into()
            }
            Some(mount) => format!(
                "mounts the kubelet's device-plugins folder at {}, but looks for it at {folder}",
                mount.mount_path
            ),
        };
        let cause = format!("container {} {how}", container.name);
        let fix = format!("Mount it at {folder}, without readOnly.");
        Some(Finding::new(Reason::NoAdvertiser, cause).with_fix(fix))
    }
}

/// A plugin for GPUs that the cluster lacks is a mistake only if no GPU has an advertiser at all.
fn explain_other_vendor(observation: &Observation, vendor: Vendor) -> Option<Finding> {
    let applied = observation.workloads.iter().filter(|workload| {
        crate::model::judge::is_applied_by_case(observation, workload) && offers_devices(workload)
    });
    if applied.filter_map(vendor_of).any(|other| other != vendor) {
        return None;
    }
    let vendor = vendor.name();
    let cause = format!("it is for {vendor} GPUs, and no node has those");
    let fix = format!("Give the GPU nodes `vendor: {vendor}`, or give `try` --vendor {vendor}.");
    Some(Finding::new(Reason::NoAdvertiser, cause).with_fix(fix))
}

/// Whether a workload is a device plugin or a DRA driver.
fn offers_devices(workload: &Workload) -> bool {
    let pod = &workload.template;
    let mut known_plugins = CATALOGUE.plugin_containers(pod, &workload.meta.name);
    let is_node_plugin = workload.kind == Kind::DaemonSet
        && (known_plugins.next().is_some() || registers_dra_driver(pod));
    !pod.can_complete()
        && (is_node_plugin
            || mounts_plugin_folder(pod)
            || CATALOGUE.is_dra_node_plugin(workload.kind, pod))
}

/// Returns whose GPUs a workload is for, if the catalogue knows.
pub fn vendor_of(workload: &Workload) -> Option<Vendor> {
    let mut containers = workload.template.long_running_containers();
    containers.find_map(|container| CATALOGUE.vendor_of_image(known_image(container)))
}

/// Whether a workload is an operator, by what it may do or by what it is called.
pub fn is_operator(observation: &Observation, workload: &Workload) -> bool {
    let has_operator_image = |container: &Container| {
        let name = container.image.rsplit('/').next().unwrap_or_default();
        name.split([':', '@']).next().is_some_and(is_operator_name)
    };
    let mut containers = workload.template.containers.iter();
    // A chart may give its operator's role to the whole namespace, and so to NFD.
    let is_nfd = containers
        .clone()
        .all(|own| CATALOGUE.is_nfd_image(&own.image));
    matches!(workload.kind, Kind::Deployment | Kind::StatefulSet)
        && !is_nfd
        && (observation
            .simulated
            .workload_makers
            .iter()
            .flatten()
            .any(|id| *id == workload.id)
            || is_operator_name(&workload.meta.name)
            || containers.any(has_operator_image))
}

/// A release's name begins the names of all its workloads, so only the end of a name counts.
/// Kubebuilder calls every operator `controller-manager`.
fn is_operator_name(name: &str) -> bool {
    name == "operator" || name.ends_with("-operator") || name.ends_with("controller-manager")
}

/// Whether a DaemonSet has no pod only because it is for a feature that no node uses.
pub fn is_idle_by_design(observation: &Observation, workload: &Workload) -> bool {
    if workload.kind != Kind::DaemonSet || !workload.pods.is_empty() {
        return false;
    }
    let selector = &workload.template.node_selector;
    let is_unused = |key: &String| {
        let wanted = selector.get(key);
        wanted.is_some_and(|value| value == "true")
            && all_nodes(observation).all(|node| node.metadata.labels.get(key) != wanted)
    };
    // A plugin for such a feature is idle by design only beside one that works.
    let mut others = observation.workloads.iter();
    let is_only_plugin = offers_devices(workload)
        && !others.any(|other| offers_devices(other) && other.has_ready_pod());
    (CATALOGUE.optional_features.iter().any(is_unused) && !is_only_plugin)
        || is_for_other_workloads(observation, workload)
}

/// Whether the operator has made an operand, and has labelled the GPU nodes for other operands
/// only. It does so for virtual machines' operands where all GPUs are for containers, and the reverse.
fn is_for_other_workloads(observation: &Observation, workload: &Workload) -> bool {
    let has_deploy_label = |node: &Node| {
        let mut labels = node.metadata.labels.iter();
        labels.any(|(key, value)| key.starts_with(DEPLOY_LABEL_PREFIX) && value == "true")
    };
    let is_never_set = |key: &String| {
        key.starts_with(DEPLOY_LABEL_PREFIX)
            && all_nodes(observation).all(|node| !node.metadata.labels.contains_key(key))
    };
    workload.meta.annotations.last_applied_hash.is_some()
        && observation.operator_nodes().any(has_deploy_label)
        && workload.template.node_selector.keys().any(is_never_set)
}
