//! The catalogue of well-known device plugins, node labellers and DRA drivers.
//!
//! The entries are in `manifests/catalogue.yaml`, which is built into the binary. They let
//! Landfall tell from a container's image what the container would do, without running it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::programs::Program;
use super::sockets::{can_register, mounts_registry, plugin_folder_mount};
use crate::k8s::PLUGIN_FOLDER;
use crate::k8s::labels::Labels;
use crate::k8s::objects::Kind;
use crate::k8s::pod::{Container, PodSpec};
use crate::model::plan::{NodePlan, Vendor};

/// The pattern of device IDs that is used when the catalogue has none.
const DEFAULT_DEVICE_ID_STYLE: &str = "device{index}";

/// What `landfall capture` puts in the place of each image's registry.
pub const CAPTURED_REGISTRY: &str = "registry.invalid/";

/// The variable in which the model of the GPU Operator names the usual image of an operand's
/// container, if the user has given it another.
pub const KNOWN_IMAGE_VARIABLE: &str = "LANDFALL_KNOWN_IMAGE";

/// The built-in catalogue, parsed on first use.
pub static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../../manifests/catalogue.yaml"))
        .expect("a test reads the catalogue")
});

/// The contents of `manifests/catalogue.yaml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Catalogue {
    plugins: Vec<CatalogueEntry>,
    pub labellers: Vec<CatalogueEntry>,
    dra_drivers: Vec<CatalogueEntry>,
    pub mps_daemon: CatalogueEntry,
    pub gpu_driver: CatalogueEntry,
    pub nfd_master: CatalogueEntry,
    pub gpu_operator: CatalogueEntry,
    /// The node labels that ask for a feature which most clusters don't use.
    pub optional_features: Vec<String>,
}

/// One well-known program: how to recognise its container, and what it does to a node.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CatalogueEntry {
    pub name: String,
    /// The last path segments of the program's images. Any registry and prefix may come first.
    images: Vec<String>,
    /// The endings of other programs' images that would match `images` too.
    not_images: Vec<String>,
    /// For an image that holds several programs: words of which one must be in the container's
    /// name or command, or in the workload's name.
    named: Vec<String>,
    /// Words of which none may be in the container's name or command.
    not_named: Vec<String>,
    /// The model that works out what the program does from its configuration.
    pub program: Option<Program>,
    /// The GPU vendor that a node must have, or `None` for any node.
    vendor: Option<Vendor>,
    /// The resource that a plugin advertises, or that has the same devices as a DRA driver.
    pub resource: Option<String>,
    /// Globs that match the resources which a plugin may advertise besides `resource`.
    pub other_resources: Vec<String>,
    /// The resources whose count follows from the instance type, each with its key in that table.
    pub instance_resources: BTreeMap<String, String>,
    /// How many of those a plugin is taken to advertise on a node of an unknown type.
    pub devices: Option<u32>,
    /// Whether a plugin may also register through the kubelet's `plugins_registry`.
    uses_registry: bool,
    /// Where in its container a plugin looks for the kubelet, if not where the host has it.
    socket_folder: Option<String>,
    /// The pattern of a plugin's device IDs.
    device_ids: Option<String>,
    /// The labels that a labeller adds. Their values may hold placeholders.
    pub labels: Labels,
    /// Globs that match the labels which a labeller may add, and which can't be worked out.
    pub unknown_labels: Vec<String>,
    /// A DRA driver's name, as it appears in ResourceSlices.
    driver: Option<String>,
}

impl Catalogue {
    /// Returns the device plugin that an image holds. If several match, the longest match wins.
    pub fn find_plugin(&self, image: &str) -> Option<&CatalogueEntry> {
        self.plugins
            .iter()
            .filter_map(|plugin| Some((plugin.longest_match(image)?, plugin)))
            .max_by_key(|(length, _)| *length)
            .map(|(_, plugin)| plugin)
    }

    /// Iterates over the containers of a workload that run a known device plugin, each with its entry.
    pub fn plugin_containers<'a>(
        &'a self,
        pod: &'a PodSpec,
        workload_name: &'a str,
    ) -> impl Iterator<Item = (&'a Container, &'a CatalogueEntry)> {
        pod.long_running_containers().filter_map(move |container| {
            let plugin = self.find_plugin(known_image(container))?;
            // Only the workload's name may tell which of an image's programs runs.
            let mut labellers = self.labellers.iter();
            let is_named_otherwise = labellers
                .any(|own| own.matches_container(container, workload_name))
                || plugin
                    .not_named
                    .iter()
                    .any(|word| has_word(workload_name, word));
            let is_plugin = !plugin.excludes(container)
                && (!is_named_otherwise || plugin_folder_mount(pod, container).is_some());
            is_plugin.then_some((container, plugin))
        })
    }

    /// Whether a workload is the part of a known DRA driver that runs on the nodes. It need not
    /// offer GPUs.
    pub fn is_dra_node_plugin(&self, kind: Kind, pod: &PodSpec) -> bool {
        let is_driver_image =
            |container: &Container| self.find_driver_image(known_image(container)).is_some();
        kind == Kind::DaemonSet && pod.long_running_containers().any(is_driver_image)
    }

    /// Returns the first labeller that `program` models.
    pub fn labeller(&self, program: Program) -> &CatalogueEntry {
        let mut labellers = self.labellers.iter();
        let entry = labellers.find(|entry| entry.program == Some(program));
        entry.expect("a test reads the catalogue")
    }

    /// Whether a container of the pod has the image of a program that may die of its configuration,
    /// or of a plugin.
    pub fn has_known_image(&self, pod: &PodSpec) -> bool {
        pod.long_running_containers().any(|container| {
            let mut entries = self.plugins.iter().chain(&self.labellers);
            entries.any(|entry| entry.longest_match(known_image(container)).is_some())
        })
    }

    /// Whether a container of the pod has the image of any entry.
    pub fn describes(&self, pod: &PodSpec) -> bool {
        let others = [
            &self.mps_daemon,
            &self.gpu_driver,
            &self.nfd_master,
            &self.gpu_operator,
        ];
        let lists = [&self.plugins, &self.labellers, &self.dra_drivers];
        pod.all_containers().any(|container| {
            let mut entries = lists.into_iter().flatten().chain(others);
            entries.any(|entry| entry.longest_match(known_image(container)).is_some())
        })
    }

    /// Returns whose GPUs the device plugin or DRA driver in an image is for.
    pub fn vendor_of_image(&self, image: &str) -> Option<Vendor> {
        self.find_plugin(image)
            .or_else(|| self.find_driver_image(image))?
            .vendor
    }

    /// Whether `image` is that of NFD, whose master, worker and garbage collector all share one.
    pub fn is_nfd_image(&self, image: &str) -> bool {
        self.nfd_master.longest_match(image).is_some()
    }

    fn find_driver_image(&self, image: &str) -> Option<&CatalogueEntry> {
        let mut drivers = self.dra_drivers.iter();
        drivers.find(|entry| entry.longest_match(image).is_some())
    }

    /// Returns the name of the DRA driver that a pod would run on `node`.
    pub fn find_dra_driver(
        &self,
        pod: &PodSpec,
        workload_name: &str,
        node: &NodePlan,
    ) -> Option<&str> {
        let entry = self
            .dra_drivers
            .iter()
            .find(|entry| entry.applies_to(node) && entry.runs_in(pod, workload_name))?;
        entry.driver.as_deref()
    }

    /// Returns the resource that has the same devices as a DRA driver.
    pub fn resource_for_driver(&self, driver: &str) -> Option<&str> {
        let entry = self
            .dra_drivers
            .iter()
            .find(|entry| entry.driver.as_deref() == Some(driver))?;
        entry.resource.as_deref()
    }

    /// Returns the resource of the first DRA driver for the node's GPU vendor.
    pub fn dra_resource_for_node(&self, node: &NodePlan) -> Option<&str> {
        let entry = self
            .dra_drivers
            .iter()
            .find(|entry| entry.applies_to(node))?;
        entry.resource.as_deref()
    }
}

impl CatalogueEntry {
    /// Returns whether the node has the hardware that the program acts on.
    pub fn applies_to(&self, node: &NodePlan) -> bool {
        self.vendor
            .is_none_or(|vendor| vendor == node.vendor && node.gpus > 0)
    }

    /// Returns where in `container` the plugin looks for the kubelet's socket.
    pub fn socket_folder(&self, container: &Container) -> &str {
        // A capture keeps neither a container's arguments nor the path of its mount.
        let is_captured = container.image.starts_with(CAPTURED_REGISTRY);
        match &self.socket_folder {
            Some(folder) if !is_captured => folder,
            _ => PLUGIN_FOLDER,
        }
    }

    /// Whether the plugin, running in `container`, can register with the kubelet.
    pub fn can_register(&self, pod: &PodSpec, container: &Container) -> bool {
        can_register(pod, container, self.socket_folder(container))
            || (self.uses_registry && mounts_registry(pod, container))
    }

    /// Whether the container's name or command shows that it runs another program of the image.
    pub fn excludes(&self, container: &Container) -> bool {
        let mut words = self.not_named.iter();
        words.any(|word| container_has_word(container, word))
    }

    /// Returns whether one of the pod's long-running containers runs the program.
    ///
    /// The workload's name may identify a container whose name and command don't.
    pub fn runs_in(&self, pod: &PodSpec, workload_name: &str) -> bool {
        self.find_container(pod, workload_name).is_some()
    }

    /// Returns the first long-running container that runs the program.
    pub fn find_container<'a>(
        &self,
        pod: &'a PodSpec,
        workload_name: &str,
    ) -> Option<&'a Container> {
        pod.long_running_containers()
            .find(|container| self.matches_container(container, workload_name))
    }

    fn matches_container(&self, container: &Container, workload_name: &str) -> bool {
        if self.longest_match(known_image(container)).is_none() {
            return false;
        }

        let has_required_word = self
            .named
            .iter()
            .any(|word| container_has_word(container, word) || has_word(workload_name, word));
        (self.named.is_empty() || has_required_word) && !self.excludes(container)
    }

    /// Returns the length of the longest of `images` that the image's repository ends with.
    fn longest_match(&self, image: &str) -> Option<usize> {
        let repository = image_repository(image);
        let mut others = self.not_images.iter();
        if others.any(|suffix| ends_with_segments(repository, suffix)) {
            return None;
        }
        self.images
            .iter()
            .filter(|suffix| ends_with_segments(repository, suffix))
            .map(String::len)
            .max()
    }
}

/// Returns the resources that the catalogue's device plugins advertise, with repeats.
pub fn catalogue_resources() -> impl Iterator<Item = &'static str> {
    CATALOGUE
        .plugins
        .iter()
        .filter_map(|plugin| plugin.resource.as_deref())
}

/// Returns the pattern of a device plugin's device IDs, such as `GPU-{uuid}`.
///
/// It is the pattern of the pod's image if the catalogue has one, or else that of the vendor's
/// first plugin.
pub fn device_id_style(pod: Option<&PodSpec>, vendor: Vendor) -> &'static str {
    let pod_plugins = pod
        .into_iter()
        .flat_map(PodSpec::long_running_containers)
        .filter_map(|container| CATALOGUE.find_plugin(known_image(container)));
    let vendor_plugins = CATALOGUE
        .plugins
        .iter()
        .filter(|plugin| plugin.vendor == Some(vendor));

    pod_plugins
        .chain(vendor_plugins)
        .find_map(|plugin| plugin.device_ids.as_deref())
        .unwrap_or(DEFAULT_DEVICE_ID_STYLE)
}

/// Returns the image by which the catalogue knows a container.
pub fn known_image(container: &Container) -> &str {
    let variable = container
        .env
        .iter()
        .find(|own| own.name == KNOWN_IMAGE_VARIABLE);
    variable.map_or(&container.image, |variable| &variable.value)
}

/// Returns an image reference without its tag and digest.
pub fn image_repository(image: &str) -> &str {
    let without_digest = image.split_once('@').map_or(image, |(name, _)| name);
    match without_digest.rsplit_once(':') {
        // If a slash follows the colon, then the colon starts a registry's port and not a tag.
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => without_digest,
    }
}

/// Returns an image's tag, which is empty if it has none.
pub fn image_tag(image: &str) -> &str {
    let rest = &image[image_repository(image).len()..];
    let tag = rest.strip_prefix(':').unwrap_or_default();
    tag.split('@').next().unwrap_or(tag)
}

/// Returns whether `path` ends with `suffix`, comparing whole path segments.
fn ends_with_segments(path: &str, suffix: &str) -> bool {
    path.strip_suffix(suffix)
        .is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('/'))
}

/// Returns whether `word` is in the container's command or name.
fn container_has_word(container: &Container, word: &str) -> bool {
    container.command.iter().any(|part| has_word(part, word)) || has_word(&container.name, word)
}

/// Returns whether `word` is in `text` with no letter or digit directly before or after it.
fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(start, _)| {
        let before = &text[..start];
        let after = &text[start + word.len()..];
        !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plugin_resource(image: &str) -> Option<&'static str> {
        CATALOGUE.find_plugin(image)?.resource.as_deref()
    }

    #[test]
    fn plugin_is_recognised_under_any_registry_prefix_tag_or_digest() {
        for image in [
            "nvcr.io/nvidia/k8s-device-plugin:v1",
            "corp:5000/a/b/nvidia/k8s-device-plugin@sha256:ab",
            "k8s-device-plugin:1@sha256:ab",
        ] {
            assert_eq!(plugin_resource(image), Some("nvidia.com/gpu"), "{image}");
        }
        assert_eq!(
            plugin_resource("docker.io/rocm/k8s-device-plugin"),
            Some("amd.com/gpu")
        );
        assert_eq!(plugin_resource("example.com/not-k8s-device-plugin:1"), None);
        assert_eq!(
            plugin_resource("example.com/k8s-device-plugin/exporter:1"),
            None
        );
    }
}
