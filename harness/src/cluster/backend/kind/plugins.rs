//! What a kubelet itself shows of its device plugins, which a node's capacity can't tell.

use std::collections::BTreeMap;

use super::agent::{JOURNAL, Registration};
use super::node_container::NodeContainer;
use crate::cluster::client::api::Api;
use crate::k8s::PLUGIN_FOLDER;
use crate::k8s::objects::Node;
use crate::k8s::quantity::Quantity;
use crate::model::observation::{Advertisement, KubeletView};
use crate::util::error::Result;

#[derive(Debug, Default)]
pub struct Evidence {
    /// Those of Landfall's fake plugins, oldest first.
    registrations: Vec<Registration>,
    /// The files in the plugin folder. A kubelet that starts removes them.
    sockets: Vec<String>,
    /// The sockets that the kubelet is connected to, once for each connection.
    connected: Vec<String>,
    /// How often any plugin has registered each resource. It is read only if there are plugins other than the fakes.
    totals: BTreeMap<String, usize>,
}

impl Evidence {
    pub async fn read(machine: &NodeContainer, api: &Api, node: &str) -> Result<Self> {
        let script =
            r#"cat "$1" 2>/dev/null || true; echo ====; ls "$2"; echo ====; cat /proc/net/unix"#;
        let mut evidence =
            Self::parse(&machine.shell(script, &[JOURNAL, PLUGIN_FOLDER], "").await?);
        if evidence.strangers() > 0 {
            let metrics = api
                .read(&format!("/api/v1/nodes/{node}/proxy/metrics"))
                .await?;
            evidence.totals = String::from_utf8_lossy(&metrics.body)
                .lines()
                .filter_map(registration_total)
                .collect();
        }
        Ok(evidence)
    }

    fn parse(output: &str) -> Self {
        const CONNECTED: &str = "03";
        let mut parts = output.split("====\n").map(str::lines);
        let mut part = || parts.next().into_iter().flatten();
        let registrations = part()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        let sockets: Vec<String> = part().map(String::from).collect();
        // The path is the one that the plugin bound, in its own container, so only its end is of use.
        let connection = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [.., CONNECTED, _, path] => {
                let name = path.rsplit('/').next()?;
                let is_a_plugin = path.starts_with(PLUGIN_FOLDER)
                    || (sockets.iter().any(|own| own == name) && !path.starts_with("/run/"));
                (is_a_plugin && name != "kubelet.sock").then(|| name.to_owned())
            }
            _ => None,
        };
        Self {
            registrations,
            connected: part().filter_map(connection).collect(),
            sockets,
            totals: BTreeMap::new(),
        }
    }

    /// What the kubelet has of each resource, or what is still on its way. `is_real` tells the advertisers that are not fakes.
    pub fn views(
        &self,
        node: &Node,
        offers: &[Advertisement],
        is_real: impl Fn(&Advertisement) -> bool,
    ) -> Result<BTreeMap<String, KubeletView>, String> {
        let name = &node.metadata.name;
        for offer in offers {
            let mut own = self
                .registrations
                .iter()
                .filter(|entry| entry.resource == offer.resource && entry.pod == offer.pod);
            let has_registered = if is_real(offer) {
                self.strangers_of(&offer.resource) > 0
            } else {
                own.any(|entry| self.sockets.contains(&entry.socket))
            };
            if !has_registered {
                return Err(format!(
                    "{} to register {} with the kubelet of {name}",
                    offer.by, offer.resource
                ));
            }
        }
        let resources = self
            .registrations
            .iter()
            .map(|entry| &entry.resource)
            .chain(self.totals.keys());
        let view = |resource: &String| {
            let fakes: Vec<&Registration> = self
                .registrations
                .iter()
                .filter(|entry| entry.resource == *resource)
                .collect();
            let is_connected = |entry: &Registration| self.connected.contains(&entry.socket);
            let strangers = self.strangers_of(resource);
            // A kubelet serves a resource through the plugin that registered last, or not at all.
            let is_served = strangers > 0 || fakes.last().is_some_and(|last| is_connected(last));
            if is_served
                != node
                    .status
                    .allocatable
                    .get(resource)
                    .is_some_and(|amount| *amount > Quantity::default())
            {
                return Err(format!(
                    "the kubelet of {name} to report how much {resource} it has"
                ));
            }
            Ok((
                resource.clone(),
                KubeletView {
                    plugins: strangers
                        + fakes
                            .into_iter()
                            .filter(|entry| is_connected(entry))
                            .count(),
                    is_served,
                },
            ))
        };
        resources.map(view).collect()
    }

    /// How many connections are not to Landfall's fakes.
    fn strangers(&self) -> usize {
        self.connected
            .iter()
            .filter(|socket| {
                self.registrations
                    .iter()
                    .all(|entry| entry.socket != **socket)
            })
            .count()
    }

    /// A connection does not name its resource, but the registrations that the fakes don't explain do.
    fn strangers_of(&self, resource: &str) -> usize {
        let is_current = |entry: &&Registration| {
            entry.resource == resource && self.sockets.contains(&entry.socket)
        };
        let unexplained = self
            .totals
            .get(resource)
            .unwrap_or(&0)
            .saturating_sub(self.registrations.iter().filter(is_current).count());
        unexplained.min(self.strangers())
    }
}

fn registration_total(metric: &str) -> Option<(String, usize)> {
    let (resource, count) = metric
        .strip_prefix("kubelet_device_plugin_registration_total{resource_name=\"")?
        .split_once("\"} ")?;
    Some((resource.into(), count.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: &str = "nvidia.com/gpu";

    /// Fakes that registered in this order, each named after its pod.
    fn views(
        registered: &[&str],
        connected: &[&str],
        total: usize,
        running: &[&str],
        allocatable: u32,
    ) -> Result<(usize, bool), String> {
        let journal: String = registered
            .iter()
            .map(|pod| {
                format!("{{\"socket\":\"{pod}.sock\",\"resource\":\"{GPU}\",\"pod\":\"{pod}\"}}\n")
            })
            .collect();
        let files: String = registered
            .iter()
            .map(|pod| format!("{pod}.sock\n"))
            .collect();
        let line = |state: &str, name: &str| {
            format!("00: 00000003 00000000 00000000 0001 {state} 81 {PLUGIN_FOLDER}/{name}.sock\n")
        };
        let table: String = connected
            .iter()
            .map(|name| line("03", name))
            .chain([line("03", "kubelet"), line("01", "listening")])
            .collect();
        let evidence = Evidence {
            totals: [(GPU.into(), total)].into(),
            ..Evidence::parse(&format!("{journal}====\n{files}====\n{table}"))
        };
        let mut node = Node::default();
        node.status
            .allocatable
            .insert(GPU.into(), Quantity::whole(allocatable));
        let offer = |pod: &&str| Advertisement {
            resource: GPU.into(),
            devices: 2,
            by: (*pod).into(),
            pod: Some((*pod).into()),
        };
        let views = evidence.views(
            &node,
            &running.iter().map(offer).collect::<Vec<_>>(),
            |_| false,
        )?;
        Ok((views[GPU].plugins, views[GPU].is_served))
    }

    #[test]
    fn a_node_is_judged_only_once_its_plugins_have_registered_and_been_reported() {
        assert!(
            views(&[], &[], 0, &["a"], 0)
                .unwrap_err()
                .contains("a to register")
        );
        assert!(
            views(&["a"], &["a"], 1, &["a"], 0)
                .unwrap_err()
                .contains("to report")
        );
        assert_eq!(views(&["a"], &["a"], 1, &["a"], 2), Ok((1, true)));
    }

    #[test]
    fn a_plugin_that_nobody_declared_is_counted() {
        assert_eq!(
            views(&["a"], &["a", "stranger"], 2, &["a"], 2),
            Ok((2, true))
        );
        assert_eq!(
            views(&["a"], &["a", "of-another-resource"], 1, &["a"], 2),
            Ok((1, true))
        );
    }

    #[test]
    fn either_of_two_plugins_takes_the_resource_with_it() {
        assert_eq!(views(&["a", "b"], &[], 2, &["b"], 0), Ok((0, false)));
        assert_eq!(views(&["a", "b"], &["a"], 2, &["a"], 0), Ok((1, false)));
        assert!(views(&["a", "b"], &["a"], 2, &["a"], 2).is_err());
    }
}
