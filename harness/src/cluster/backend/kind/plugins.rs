//! Finds out which device plugins a real kubelet is connected to.
//!
//! A node's capacity can't show that. The evidence comes from the fake plugins' journal, the node's
//! sockets and the kubelet's metrics.

use std::collections::BTreeMap;

use super::agent::{JOURNAL, Registration};
use super::node_container::NodeContainer;
use crate::cluster::client::api::Api;
use crate::k8s::PLUGIN_FOLDER;
use crate::k8s::objects::Node;
use crate::k8s::quantity::Quantity;
use crate::model::observation::{Advertisement, KubeletView};
use crate::util::error::Result;

/// Prints three sections: the journal `$1`, the files in the plugin folder `$2`, and the kernel's
/// table of Unix sockets.
const EVIDENCE_SCRIPT: &str =
    r#"cat "$1" 2>/dev/null || true; echo ====; ls "$2"; echo ====; cat /proc/net/unix"#;
/// The state of a connected socket in `/proc/net/unix`.
const CONNECTED_STATE: &str = "03";

/// What one node shows of its device plugins.
#[derive(Debug, Default)]
pub struct PluginEvidence {
    /// The registrations of Landfall's fake plugins, oldest first.
    registrations: Vec<Registration>,
    /// The names of the files in the plugin folder. A kubelet removes them when it starts.
    socket_files: Vec<String>,
    /// The names of the sockets that the kubelet is connected to, once for each connection.
    connections: Vec<String>,
    /// How many times each resource has been registered, by any plugin. It is read only if there
    /// are real plugins, that is, any other than Landfall's fakes.
    registration_totals: BTreeMap<String, usize>,
}

impl PluginEvidence {
    /// Collects the evidence of `node`, which runs in `container`.
    pub async fn read(container: &NodeContainer, api: &Api, node: &str) -> Result<Self> {
        let output = container
            .run_script(EVIDENCE_SCRIPT, &[JOURNAL, PLUGIN_FOLDER], "")
            .await?;
        let mut evidence = Self::parse(&output);

        if evidence.count_real_connections() > 0 {
            let metrics = api
                .read(&format!("/api/v1/nodes/{node}/proxy/metrics"))
                .await?;
            evidence.registration_totals = String::from_utf8_lossy(&metrics.body)
                .lines()
                .filter_map(parse_registration_total)
                .collect();
        }
        Ok(evidence)
    }

    /// Parses the output of [`EVIDENCE_SCRIPT`].
    fn parse(output: &str) -> Self {
        let mut sections = output.split("====\n");
        let journal = sections.next().unwrap_or_default();
        let folder_listing = sections.next().unwrap_or_default();
        let socket_table = sections.next().unwrap_or_default();

        let registrations = journal
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        let socket_files: Vec<String> = folder_listing.lines().map(String::from).collect();
        let connections = socket_table
            .lines()
            .filter_map(|line| parse_plugin_connection(line, &socket_files))
            .collect();
        Self {
            registrations,
            socket_files,
            connections,
            registration_totals: BTreeMap::new(),
        }
    }

    /// Returns the kubelet's view of each resource. An `Err` is not a failure: it describes what
    /// the caller still has to wait for.
    ///
    /// `is_real` tells whether an advertisement comes from a real plugin instead of a fake one.
    pub fn kubelet_views(
        &self,
        node: &Node,
        advertisements: &[Advertisement],
        is_real: impl Fn(&Advertisement) -> bool,
    ) -> Result<BTreeMap<String, KubeletView>, String> {
        let node_name = &node.metadata.name;
        for advertisement in advertisements {
            let has_registered = if is_real(advertisement) {
                self.count_real_plugins(&advertisement.resource) > 0
            } else {
                self.has_fake_registered(advertisement)
            };
            if !has_registered {
                return Err(format!(
                    "{} to register {} with the kubelet of {node_name}",
                    advertisement.advertiser, advertisement.resource
                ));
            }
        }

        let fake_resources = self.registrations.iter().map(|entry| &entry.resource);
        let mut views = BTreeMap::new();
        for resource in fake_resources.chain(self.registration_totals.keys()) {
            let view = self.resource_view(resource);
            let amount = node.status.allocatable.get(resource);
            let is_allocatable = amount.is_some_and(|amount| *amount > Quantity::default());
            if view.is_served != is_allocatable {
                return Err(format!(
                    "the kubelet of {node_name} to report how much {resource} it has"
                ));
            }
            if let Some(awaited) =
                self.describe_lagging_plugin(node, resource, advertisements, &is_real)
            {
                return Err(awaited);
            }
            views.insert(resource.clone(), view);
        }
        Ok(views)
    }

    /// A fake plugin follows its configuration. Says what is awaited if the node does not yet show that.
    fn describe_lagging_plugin(
        &self,
        node: &Node,
        resource: &str,
        advertisements: &[Advertisement],
        is_real: impl Fn(&Advertisement) -> bool,
    ) -> Option<String> {
        let name = &node.metadata.name;
        let wanted: Vec<&Advertisement> = advertisements
            .iter()
            .filter(|own| own.resource == resource)
            .collect();
        let mut connected = self
            .fake_registrations(resource)
            .into_iter()
            .filter(|fake| self.is_connected(fake));
        if connected.any(|fake| wanted.iter().all(|own| own.pod != fake.pod)) {
            return Some(format!("a plugin on {name} to withdraw {resource}"));
        }

        // With several plugins, the count is that of whichever listed its devices last.
        let [only] = wanted[..] else {
            return None;
        };
        let fakes = self.fake_registrations(resource);
        let is_last = fakes
            .last()
            .is_some_and(|fake| fake.pod == only.pod && self.is_connected(fake));
        let is_reported =
            node.status.allocatable.get(resource) == Some(&Quantity::from_units(only.devices));
        (is_last && !is_real(only) && self.count_real_plugins(resource) == 0 && !is_reported).then(
            || {
                format!(
                    "the kubelet of {name} to report {} of {resource}",
                    only.devices
                )
            },
        )
    }

    fn resource_view(&self, resource: &str) -> KubeletView {
        let real_plugins = self.count_real_plugins(resource);
        let fakes = self.fake_registrations(resource);
        let connected_fakes = fakes.iter().filter(|fake| self.is_connected(fake)).count();
        // A kubelet serves a resource through the plugin that registered last, or not at all.
        let is_last_fake_connected = fakes.last().is_some_and(|fake| self.is_connected(fake));

        KubeletView {
            plugins: real_plugins + connected_fakes,
            is_served: real_plugins > 0 || is_last_fake_connected,
        }
    }

    /// Returns the registrations of a resource by fake plugins, oldest first.
    fn fake_registrations(&self, resource: &str) -> Vec<&Registration> {
        self.registrations
            .iter()
            .filter(|fake| fake.resource == resource)
            .collect()
    }

    fn has_fake_registered(&self, advertisement: &Advertisement) -> bool {
        self.fake_registrations(&advertisement.resource)
            .iter()
            .any(|fake| fake.pod == advertisement.pod && self.is_current(fake))
    }

    /// Whether the registration was made with the running kubelet, so that its socket still exists.
    fn is_current(&self, registration: &Registration) -> bool {
        self.socket_files.contains(&registration.socket)
    }

    fn is_connected(&self, registration: &Registration) -> bool {
        self.connections.contains(&registration.socket)
    }

    /// Counts the kubelet's connections to plugins other than Landfall's fakes.
    fn count_real_connections(&self) -> usize {
        let is_fake = |socket: &str| self.registrations.iter().any(|fake| fake.socket == socket);
        self.connections
            .iter()
            .filter(|socket| !is_fake(socket.as_str()))
            .count()
    }

    /// Counts the real plugins of a resource.
    ///
    /// A connection does not name its resource. The kubelet's metrics do, so this counts the
    /// registrations that the fakes don't explain, up to the number of real connections.
    fn count_real_plugins(&self, resource: &str) -> usize {
        let total = self.registration_totals.get(resource).copied().unwrap_or(0);
        let fakes = self.fake_registrations(resource);
        let current_fakes = fakes.iter().filter(|fake| self.is_current(fake)).count();

        let unexplained = total.saturating_sub(current_fakes);
        unexplained.min(self.count_real_connections())
    }
}

/// Returns the socket's file name if a line of `/proc/net/unix` shows a connection to a plugin.
fn parse_plugin_connection(line: &str, socket_files: &[String]) -> Option<String> {
    let columns: Vec<&str> = line.split_whitespace().collect();
    let [.., CONNECTED_STATE, _inode, path] = columns[..] else {
        return None;
    };

    // The path is the one that the plugin bound inside its container, which may mount the plugin
    // folder anywhere. Only the file name is reliable.
    let name = path.rsplit('/').next()?;
    let is_in_plugin_folder = path.starts_with(PLUGIN_FOLDER)
        || (socket_files.iter().any(|file| file == name) && !path.starts_with("/run/"));
    (is_in_plugin_folder && name != "kubelet.sock").then(|| name.to_owned())
}

/// Returns the resource and the count if a line of the kubelet's metrics counts registrations.
fn parse_registration_total(line: &str) -> Option<(String, usize)> {
    let (resource, count) = line
        .strip_prefix("kubelet_device_plugin_registration_total{resource_name=\"")?
        .split_once("\"} ")?;
    Some((resource.into(), count.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: &str = "nvidia.com/gpu";

    /// A node with GPU plugins. Each fake plugin and its socket are named after the plugin's pod.
    #[derive(Clone, Copy)]
    struct TestNode {
        /// The fake plugins that have registered, oldest first.
        registered: &'static [&'static str],
        /// The plugins that the kubelet is connected to.
        connected: &'static [&'static str],
        /// The number of registrations in the kubelet's metrics.
        registration_total: usize,
        /// The pods that are expected to advertise GPUs.
        running: &'static [&'static str],
        allocatable: u32,
    }

    /// A node whose only plugin has registered, and whose kubelet has reported the GPUs.
    const ONE_PLUGIN: TestNode = TestNode {
        registered: &["a"],
        connected: &["a"],
        registration_total: 1,
        running: &["a"],
        allocatable: 2,
    };

    impl TestNode {
        /// Returns the number of GPU plugins, and whether the kubelet serves GPUs.
        fn gpu_view(&self) -> Result<(usize, bool), String> {
            let mut evidence = PluginEvidence::parse(&self.script_output());
            evidence
                .registration_totals
                .insert(GPU.into(), self.registration_total);

            let mut node = Node::default();
            let allocatable = Quantity::from_units(self.allocatable);
            node.status.allocatable.insert(GPU.into(), allocatable);

            let advertisements: Vec<Advertisement> = self
                .running
                .iter()
                .map(|&pod| Advertisement {
                    resource: GPU.into(),
                    devices: 2,
                    advertiser: pod.into(),
                    pod: Some(pod.into()),
                })
                .collect();
            let views = evidence.kubelet_views(&node, &advertisements, |_| false)?;
            Ok((views[GPU].plugins, views[GPU].is_served))
        }

        /// Returns what [`EVIDENCE_SCRIPT`] would print on this node.
        fn script_output(&self) -> String {
            let mut journal = String::new();
            let mut files = String::new();
            for pod in self.registered {
                journal += &format!(
                    "{{\"socket\":\"{pod}.sock\",\"resource\":\"{GPU}\",\"pod\":\"{pod}\"}}\n"
                );
                files += &format!("{pod}.sock\n");
            }

            let mut table = String::new();
            for name in self.connected {
                table += &socket_line("03", name);
            }
            table += &socket_line("03", "kubelet");
            table += &socket_line("01", "listening");

            format!("{journal}====\n{files}====\n{table}")
        }
    }

    fn socket_line(state: &str, name: &str) -> String {
        format!("00: 00000003 00000000 00000000 0001 {state} 81 {PLUGIN_FOLDER}/{name}.sock\n")
    }

    #[test]
    fn node_is_judged_only_once_its_plugins_are_registered_and_reported() {
        let unregistered = TestNode {
            registered: &[],
            connected: &[],
            registration_total: 0,
            running: &["a"],
            allocatable: 0,
        };
        let pending = unregistered.gpu_view().unwrap_err();
        assert!(pending.contains("a to register"));

        let unreported = TestNode {
            allocatable: 0,
            ..ONE_PLUGIN
        };
        assert!(unreported.gpu_view().unwrap_err().contains("to report"));

        assert_eq!(ONE_PLUGIN.gpu_view(), Ok((1, true)));
    }

    #[test]
    fn undeclared_plugin_is_counted() {
        let same_resource = TestNode {
            connected: &["a", "undeclared"],
            registration_total: 2,
            ..ONE_PLUGIN
        };
        assert_eq!(same_resource.gpu_view(), Ok((2, true)));

        let other_resource = TestNode {
            connected: &["a", "of-another-resource"],
            ..ONE_PLUGIN
        };
        assert_eq!(other_resource.gpu_view(), Ok((1, true)));
    }

    #[test]
    fn resource_is_lost_when_either_of_two_plugins_exits() {
        let first_exited = TestNode {
            registered: &["a", "b"],
            connected: &[],
            registration_total: 2,
            running: &["b"],
            allocatable: 0,
        };
        assert_eq!(first_exited.gpu_view(), Ok((0, false)));

        let second_exited = TestNode {
            connected: &["a"],
            running: &["a"],
            ..first_exited
        };
        assert_eq!(second_exited.gpu_view(), Ok((1, false)));

        let loss_unreported = TestNode {
            allocatable: 2,
            ..second_exited
        };
        assert!(loss_unreported.gpu_view().is_err());
    }
}
