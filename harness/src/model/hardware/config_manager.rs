//! How a node picks one of the configurations of NVIDIA's device plugin, as in
//! `cmd/config-manager` of NVIDIA/k8s-device-plugin.

use super::Fault;
use crate::util::text::abbreviated_list;

pub const DEFAULT_NODE_LABEL: &str = "nvidia.com/device-plugin.config";

/// The settings of the config manager.
pub struct ConfigManager<'a> {
    /// The key of the node label that names a configuration.
    pub label: &'a str,
    pub default: Option<&'a str>,
    /// The names of the fallback strategies, with commas between them.
    pub fallbacks: &'a str,
}

impl<'a> ConfigManager<'a> {
    /// Picks one of `names`, which are the keys of `config`. `None` is the empty configuration.
    pub fn pick(
        &self,
        config: &str,
        names: &[&'a str],
        label_value: Option<&'a str>,
    ) -> Result<Option<&'a str>, Fault> {
        if names.is_empty() {
            let fix = format!("Add a configuration to the data of {config}.");
            return Err(Fault::new(format!("{config} has no key"), fix));
        }
        let list = abbreviated_list(names);

        let labelled = label_value.map(|name| (name, format!("the node's label {}", self.label)));
        let default = self.default.map(|name| (name, "the default".into()));
        if let Some((name, chooser)) = labelled.or(default) {
            if names.contains(&name) {
                return Ok(Some(name));
            }
            return Err(Fault::new(
                format!("{chooser} names the configuration {name}, and {config} has only {list}"),
                format!("Change {chooser}, or add the key {name}."),
            ));
        }

        for fallback in self.fallbacks.split(',') {
            match (fallback.trim(), names) {
                ("named", _) if names.contains(&"default") => return Ok(Some("default")),
                ("single", [only]) => return Ok(Some(only)),
                ("empty", _) => return Ok(None),
                ("named" | "single" | "", _) => {}
                (other, _) => {
                    let cause = format!("there is no fallback strategy {other}");
                    return Err(Fault::new(cause, "Use named, single or empty."));
                }
            }
        }
        Err(Fault::new(
            format!("nothing chooses among the configurations {list} of {config}"),
            format!("Name a default, or label the node {}=NAME.", self.label),
        ))
    }
}
