//! Works out which admission webhook a call belongs to, because an AdmissionReview does not say.
//!
//! A call is matched to the cluster's webhooks by its address and by their rules.

use std::fmt;

use http::Uri;
use http::uri::Authority;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{RuleWithOperations, WebhookClientConfig};
use serde::Deserialize;

use super::canary::Plugin;
use crate::cluster::client::api::Api;
use crate::k8s::admission::{GROUP, contains_certificate};
use crate::k8s::objects::Meta;
use crate::util::error::Result;
use crate::util::text::joined;

const HTTPS_PORT: u16 = 443;

/// The server that the API server believes it is calling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum WebhookServer {
    /// A Service in the cluster.
    Service {
        namespace: String,
        name: String,
        port: u16,
    },
    /// A host outside the cluster.
    External { host: String, port: u16 },
}

impl WebhookServer {
    /// Reads the host and port of a URL. The DNS name of a Service stands for that Service.
    pub fn from_authority(authority: &Authority) -> Self {
        let host = authority.host().to_lowercase();
        let port = authority.port_u16().unwrap_or(HTTPS_PORT);
        match host.split('.').collect::<Vec<_>>()[..] {
            [name, namespace, "svc"] | [name, namespace, "svc", "cluster", "local"] => {
                Self::Service {
                    namespace: namespace.into(),
                    name: name.into(),
                    port,
                }
            }
            _ => Self::External { host, port },
        }
    }
}

/// The parts of a call that identify its webhook: the address, and the fields that rules match.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WebhookCall {
    pub server: WebhookServer,
    /// The path of the URL that was called.
    pub path: String,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub operation: String,
}

impl WebhookCall {
    /// Returns an assumption for each of `webhooks` whose address and rules match this call.
    ///
    /// If none matches, as when the webhook has just been deleted, it returns one assumption that
    /// names the server instead.
    pub fn assumptions(&self, webhooks: &[Webhook]) -> Vec<String> {
        let assumptions: Vec<String> = webhooks
            .iter()
            .filter(|webhook| webhook.entry.matches(self))
            .map(Webhook::assumption)
            .collect();
        if !assumptions.is_empty() {
            return assumptions;
        }

        let location = match &self.server {
            WebhookServer::Service {
                namespace, name, ..
            } => {
                format!("behind the Service {namespace}/{name}")
            }
            WebhookServer::External { host, .. } => format!("at {host}"),
        };
        vec![format!(
            "the webhook {location} allows every request and changes nothing; \
             its server was not called"
        )]
    }
}

/// One webhook of a MutatingWebhookConfiguration or a ValidatingWebhookConfiguration.
pub struct Webhook {
    plugin: Plugin,
    configuration_name: String,
    entry: Entry,
}

impl fmt::Display for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.entry.name;
        let kind = self.plugin.primary_resource().trim_end_matches('s');
        write!(
            f,
            "the webhook {name} of {kind}/{}",
            self.configuration_name
        )
    }
}

impl Webhook {
    /// Lists the cluster's admission webhooks, with the mutating ones first.
    pub async fn list(api: &Api) -> Result<Vec<Self>> {
        let mut webhooks = vec![];
        for plugin in [Plugin::MutatingWebhook, Plugin::ValidatingWebhook] {
            let collect_webhooks = |item: &str| {
                let configuration: Configuration = serde_json::from_str(item)?;
                for entry in configuration.webhooks {
                    webhooks.push(Self {
                        plugin,
                        configuration_name: configuration.metadata.name.clone(),
                        entry,
                    });
                }
                Ok(())
            };
            let path = format!("/apis/{GROUP}/v1/{}", plugin.primary_resource());
            api.list(&path, collect_webhooks).await?;
        }
        Ok(webhooks)
    }

    /// Whether the API server refuses a request when the call to this webhook fails.
    pub fn fails_closed(&self) -> bool {
        self.entry.failure_policy != "Ignore"
    }

    /// Returns the server that the webhook calls, or `None` if its address is invalid.
    pub fn server(&self) -> Option<WebhookServer> {
        self.entry.address().map(|address| address.server)
    }

    /// Describes the requests that the webhook's rules cover, such as `create or update pods`.
    pub fn describe_rules(&self) -> String {
        joined(self.entry.rules.iter().map(describe_rule), " and to ")
    }

    /// States what Landfall takes for granted when it answers for this webhook.
    fn assumption(&self) -> String {
        let mutation_clause = if self.plugin == Plugin::MutatingWebhook {
            " and changes nothing"
        } else {
            ""
        };
        let trust_clause = if self.can_verify_server() {
            ""
        } else {
            " once something gives it a caBundle"
        };
        format!(
            "{self} allows every request{mutation_clause}{trust_clause}; its server was not called"
        )
    }

    /// Whether a real API server would have a way to verify the certificate of the server.
    fn can_verify_server(&self) -> bool {
        let client_config = &self.entry.client_config;
        match &client_config.ca_bundle {
            Some(ByteString(bundle)) => contains_certificate(bundle),
            // A public certificate authority may vouch for a URL, but never for a Service's name.
            None => client_config.service.is_none(),
        }
    }
}

/// A MutatingWebhookConfiguration or a ValidatingWebhookConfiguration.
#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Entry>,
}

/// An item of a configuration's `webhooks` list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    client_config: WebhookClientConfig,
    #[serde(default)]
    rules: Vec<RuleWithOperations>,
    #[serde(default)]
    failure_policy: String,
}

/// Where a webhook sends its calls.
struct Address {
    server: WebhookServer,
    path: String,
}

impl Entry {
    /// Whether this webhook could have made `call`.
    fn matches(&self, call: &WebhookCall) -> bool {
        let Some(address) = self.address() else {
            return false;
        };
        address.server == call.server
            && address.path.trim_matches('/') == call.path.trim_matches('/')
            && self.rules.iter().any(|rule| rule_matches(rule, call))
    }

    /// Returns `None` if the `clientConfig` has neither a valid Service nor a valid URL.
    fn address(&self) -> Option<Address> {
        let Some(service) = self.client_config.service.clone() else {
            let url: Uri = self.client_config.url.as_ref()?.parse().ok()?;
            return Some(Address {
                server: WebhookServer::from_authority(url.authority()?),
                path: url.path().into(),
            });
        };

        let port = match service.port {
            Some(port) => u16::try_from(port).ok()?,
            None => HTTPS_PORT,
        };
        Some(Address {
            server: WebhookServer::Service {
                namespace: service.namespace,
                name: service.name,
                port,
            },
            path: service.path.unwrap_or_default(),
        })
    }
}

fn describe_rule(rule: &RuleWithOperations) -> String {
    let operations = joined(rule.operations.iter().flatten(), " or ")
        .to_lowercase()
        .replace('*', "write");
    let resources = joined(rule.resources.iter().flatten(), ", ");
    format!("{operations} {resources}")
}

fn rule_matches(rule: &RuleWithOperations, call: &WebhookCall) -> bool {
    let mut operations = rule.operations.iter().flatten();
    let mut groups = rule.api_groups.iter().flatten();
    let mut resources = rule.resources.iter().flatten();

    operations.any(|pattern| pattern_matches(pattern, &call.operation))
        && groups.any(|pattern| pattern_matches(pattern, &call.group))
        && resources.any(|pattern| resource_matches(pattern, call))
}

/// `pattern` is `resource` or `resource/subresource`. The first form matches no subresource.
fn resource_matches(pattern: &str, call: &WebhookCall) -> bool {
    let (resource, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
    pattern_matches(resource, &call.resource) && pattern_matches(subresource, &call.subresource)
}

fn pattern_matches(pattern: &str, value: &str) -> bool {
    pattern == "*" || pattern == value
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::observation::builder::yaml;

    /// Whether a webhook with this `clientConfig` and a rule for `resource` matches a call about a
    /// pod's binding to `https://hook.ops.svc/bind`.
    fn matches_binding(client_config: &str, resource: &str) -> bool {
        let rule = format!("{{apiGroups: [''], operations: ['*'], resources: ['{resource}']}}");
        let entry = format!("{{name: hook, clientConfig: {client_config}, rules: [{rule}]}}");
        let entry: Entry = serde_json::from_value(yaml(&entry)).unwrap();

        entry.matches(&WebhookCall {
            server: WebhookServer::from_authority(&"hook.ops.svc:443".parse().unwrap()),
            path: "/bind".into(),
            group: String::new(),
            resource: "pods".into(),
            subresource: "binding".into(),
            operation: "CREATE".into(),
        })
    }

    #[test]
    fn webhooks_sharing_one_server_are_distinguished_by_path_and_rules() {
        let service = "{service: {name: hook, namespace: ops, path: /bind}}";
        assert!(matches_binding(service, "pods/binding"));
        assert!(matches_binding(service, "*/*"));

        let url = "{url: 'https://hook.ops.svc.cluster.local/bind'}";
        assert!(matches_binding(url, "pods/*"));

        assert!(!matches_binding(service, "pods"));
        assert!(!matches_binding(service, "*"));

        let other_path = service.replace("/bind", "/other");
        assert!(!matches_binding(&other_path, "*/*"));

        let other_port = service.replace("ops", "ops, port: 9443");
        assert!(!matches_binding(&other_port, "*/*"));
    }
}
