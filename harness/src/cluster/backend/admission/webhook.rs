//! Tells which admission webhook a call is of, since a review does not say.

use std::fmt;

use http::uri::Authority;
use k8s_openapi::api::admissionregistration::v1::{RuleWithOperations, WebhookClientConfig};
use serde::Deserialize;

use super::canary::Plugin;
use crate::cluster::client::api::Api;
use crate::k8s::admission::{GROUP, holds_a_certificate};
use crate::k8s::objects::Meta;
use crate::util::error::Result;
use crate::util::text::joined;

const HTTPS_PORT: u16 = 443;

/// Where the API server believes that it is calling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server {
    Service {
        namespace: String,
        name: String,
        port: u16,
    },
    Outside {
        host: String,
        port: u16,
    },
}

impl Server {
    pub fn at(authority: &Authority) -> Self {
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
            _ => Self::Outside { host, port },
        }
    }
}

/// An admission review, as far as a webhook's rules look at it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub server: Server,
    pub path: String,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub operation: String,
}

impl Call {
    /// One for each of the webhooks whose address and rules fit, and one even if the webhook has just been deleted.
    pub fn assumptions(&self, webhooks: &[Webhook]) -> Vec<String> {
        let callers = webhooks.iter().filter(|webhook| webhook.entry.makes(self));
        let assumptions: Vec<String> = callers.map(Webhook::assumption).collect();
        if !assumptions.is_empty() {
            return assumptions;
        }
        let place = match &self.server {
            Server::Service {
                namespace, name, ..
            } => format!("behind the Service {namespace}/{name}"),
            Server::Outside { host, .. } => format!("at {host}"),
        };
        vec![format!(
            "the webhook {place} allows every request and changes nothing; its server was not called"
        )]
    }
}

pub struct Webhook {
    plugin: Plugin,
    /// The name of its configuration.
    configuration: String,
    entry: Entry,
}

impl fmt::Display for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.plugin.resources()[0].trim_end_matches('s');
        write!(
            f,
            "the webhook {} of {kind}/{}",
            self.entry.name, self.configuration
        )
    }
}

impl Webhook {
    pub async fn all(api: &Api) -> Result<Vec<Self>> {
        let mut all = vec![];
        for plugin in [Plugin::MutatingWebhook, Plugin::ValidatingWebhook] {
            let take = |item: &str| {
                let Configuration { metadata, webhooks } = serde_json::from_str(item)?;
                all.extend(webhooks.into_iter().map(|entry| Self {
                    plugin,
                    configuration: metadata.name.clone(),
                    entry,
                }));
                Ok(())
            };
            api.list(&format!("/apis/{GROUP}/v1/{}", plugin.resources()[0]), take)
                .await?;
        }
        Ok(all)
    }

    pub fn fails_closed(&self) -> bool {
        self.entry.failure_policy != "Ignore"
    }

    pub fn server(&self) -> Option<Server> {
        self.entry.address().map(|(server, _path)| server)
    }

    /// What its rules cover, such as `create or update pods`.
    pub fn requests(&self) -> String {
        let described = self.entry.rules.iter().map(|rule| {
            let operations = joined(rule.operations.iter().flatten(), " or ")
                .to_lowercase()
                .replace('*', "write");
            format!(
                "{operations} {}",
                joined(rule.resources.iter().flatten(), ", ")
            )
        });
        joined(described, " and to ")
    }

    fn assumption(&self) -> String {
        let client = &self.entry.client_config;
        let is_trusted = match &client.ca_bundle {
            Some(bundle) => holds_a_certificate(&bundle.0),
            // A public authority may vouch for a URL, but never for a Service's name.
            None => client.service.is_none(),
        };
        let trust = if is_trusted {
            ""
        } else {
            " once something gives it a caBundle"
        };
        let unchanged = if self.plugin == Plugin::MutatingWebhook {
            " and changes nothing"
        } else {
            ""
        };
        format!("{self} allows every request{unchanged}{trust}; its server was not called")
    }
}

#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Entry>,
}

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

impl Entry {
    fn makes(&self, call: &Call) -> bool {
        let is_addressed = self.address().is_some_and(|(server, path)| {
            server == call.server && path.trim_matches('/') == call.path.trim_matches('/')
        });
        is_addressed && self.rules.iter().any(|rule| matches(rule, call))
    }

    fn address(&self) -> Option<(Server, String)> {
        let Some(service) = self.client_config.service.clone() else {
            let url: http::Uri = self.client_config.url.as_ref()?.parse().ok()?;
            return Some((Server::at(url.authority()?), url.path().into()));
        };
        let port = service.port.map_or(Ok(HTTPS_PORT), u16::try_from).ok()?;
        let server = Server::Service {
            namespace: service.namespace,
            name: service.name,
            port,
        };
        Some((server, service.path.unwrap_or_default()))
    }
}

fn matches(rule: &RuleWithOperations, call: &Call) -> bool {
    let fits = |pattern: &str, value: &str| pattern == "*" || pattern == value;
    let lists = |patterns: &Option<Vec<String>>, value: &str| {
        patterns.iter().flatten().any(|one| fits(one, value))
    };
    let is_the_resource = |pattern: &String| {
        let (resource, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
        fits(resource, &call.resource) && fits(subresource, &call.subresource)
    };
    lists(&rule.operations, &call.operation)
        && lists(&rule.api_groups, &call.group)
        && rule.resources.iter().flatten().any(is_the_resource)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::observation::builder::yaml;

    fn makes_a_binding_call(client: &str, resource: &str) -> bool {
        let rule = format!("{{apiGroups: [''], operations: ['*'], resources: ['{resource}']}}");
        let entry = yaml(&format!(
            "{{name: hook, clientConfig: {client}, rules: [{rule}]}}"
        ));
        let call = Call {
            server: Server::at(&"hook.ops.svc:443".parse().unwrap()),
            path: "/bind".into(),
            group: String::new(),
            resource: "pods".into(),
            subresource: "binding".into(),
            operation: "CREATE".into(),
        };
        serde_json::from_value::<Entry>(entry).unwrap().makes(&call)
    }

    #[test]
    fn webhooks_that_share_a_server_are_told_apart_by_path_and_rules() {
        let service = "{service: {name: hook, namespace: ops, path: /bind}}";
        assert!(
            makes_a_binding_call(service, "pods/binding") && makes_a_binding_call(service, "*/*")
        );
        assert!(makes_a_binding_call(
            "{url: 'https://hook.ops.svc.cluster.local/bind'}",
            "pods/*"
        ));
        assert!(!makes_a_binding_call(service, "pods") && !makes_a_binding_call(service, "*"));
        assert!(!makes_a_binding_call(
            &service.replace("/bind", "/other"),
            "*/*"
        ));
        assert!(!makes_a_binding_call(
            &service.replace("ops", "ops, port: 9443"),
            "*/*"
        ));
    }
}
