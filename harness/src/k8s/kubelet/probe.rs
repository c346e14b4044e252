//! The probes that a container has to pass before a kubelet calls it ready.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::container::{PodContainer, Variables, expand, text};
use crate::util::json::items;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Probe {
    Http {
        url: String,
        headers: Vec<(String, String)>,
    },
    /// Holds the address to connect to. A gRPC probe is one of these.
    Tcp(String),
    Exec(Vec<String>),
}

impl PodContainer {
    /// Returns the container's startup probe and then its readiness probe, as far as it has them.
    pub fn probes(&self, variables: &Variables) -> Result<Vec<Probe>, String> {
        ["startupProbe", "readinessProbe"]
            .into_iter()
            .filter_map(|field| self.container.get(field))
            .map(|probe| self.read_probe(probe, variables))
            .collect()
    }

    pub fn declares_port(&self, number: u16) -> bool {
        items(&self.container["ports"]).any(|port| port["containerPort"] == number)
    }

    fn read_probe(&self, probe: &Value, variables: &Variables) -> Result<Probe, String> {
        if let Some(action) = probe.get("httpGet") {
            let scheme = text(&action["scheme"]).to_lowercase();
            let path = text(&action["path"]).trim_start_matches('/');
            let headers = items(&action["httpHeaders"])
                .map(|header| (text(&header["name"]).into(), text(&header["value"]).into()));
            return Ok(Probe::Http {
                url: format!("{scheme}://{}/{path}", self.probed_address(action)?),
                headers: headers.collect(),
            });
        }
        if let Some(action) = probe.get("tcpSocket").or(probe.get("grpc")) {
            return Ok(Probe::Tcp(self.probed_address(action)?));
        }
        let words = items(&probe["exec"]["command"]);
        Ok(Probe::Exec(
            words.map(|word| expand(text(word), variables)).collect(),
        ))
    }

    fn probed_address(&self, action: &Value) -> Result<String, String> {
        let host = match text(&action["host"]) {
            "127.0.0.1" | "localhost" => "127.0.0.1",
            _ => text(&self.pod["status"]["podIP"]),
        };
        let Some(name) = action["port"].as_str() else {
            return Ok(format!("{host}:{}", action["port"]));
        };
        let port = items(&self.container["ports"])
            .find(|port| port["name"] == name)
            .ok_or(format!(
                "has a probe for the port {name}, which it does not declare"
            ))?;
        Ok(format!("{host}:{}", port["containerPort"]))
    }
}
