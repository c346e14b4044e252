//! The configuration of NFD's master, which decides what reaches a node.

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::worker::{is_white_listed, parse_white_list};
use crate::k8s::labels::{Labels, validate_key, validate_value};
use crate::model::hardware::parse_settings;
use crate::util::json::remove_nulls;
use crate::util::text::matches_glob;

pub const CONFIG_PATH: &str = "/etc/kubernetes/node-feature-discovery/nfd-master.conf";

/// The namespaces under `kubernetes.io` that NFD may use, each with its subdomains.
const OWN_NAMESPACES: [&str; 2] = ["feature.node.kubernetes.io", "profile.node.kubernetes.io"];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MasterConfig {
    pub enable_taints: bool,
    no_publish: bool,
    deny_label_ns: Vec<String>,
    extra_label_ns: Vec<String>,
    label_white_list: String,
    #[serde(skip)]
    white_list: Option<Regex>,
}

impl MasterConfig {
    /// Reads the configuration, which is null if there is none. The error says why the master exits.
    pub fn read(mut settings: Value) -> Result<Self, String> {
        if settings.is_null() {
            return Ok(Self::default());
        }
        remove_nulls(&mut settings);
        let mut config: Self = parse_settings(&settings)?;
        config.white_list = parse_white_list(&config.label_white_list)?;
        Ok(config)
    }

    /// Removes the labels that the master would not write.
    pub fn filter(&self, labels: &mut Labels) {
        labels.retain(|key, value| {
            self.why_dropped(key).is_none()
                && validate_key(key)
                    .and_then(|()| validate_value(value))
                    .is_ok()
        });
    }

    /// Says why the master does not write a label, if it doesn't.
    pub fn why_dropped(&self, key: &str) -> Option<&'static str> {
        let namespace = key.split('/').next().unwrap_or_default();
        let is_under = |domain: &str| {
            let subdomain = namespace.strip_suffix(domain);
            subdomain.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let is_reserved = is_under("kubernetes.io") && !OWN_NAMESPACES.into_iter().any(is_under);
        let mut denied = self.deny_label_ns.iter();
        let is_denied = is_reserved || denied.any(|glob| matches_glob(glob, namespace));

        if self.no_publish {
            Some("its noPublish is on")
        } else if is_denied && !self.extra_label_ns.iter().any(|own| own == namespace) {
            Some("its namespace is denied, and is not in extraLabelNs")
        } else if !is_white_listed(self.white_list.as_ref(), key) {
            Some("its labelWhiteList leaves it out")
        } else {
            None
        }
    }
}
