//! Detects when the API server has loaded every change to its webhooks or policies, which it does
//! asynchronously.
//!
//! Landfall creates a canary: one more webhook or policy, which matches a single dry-run request
//! and puts a marker in the response. Once the marker appears, the API server has loaded the
//! canary, and so every change before it. A canary must never match any other request.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};

use super::LANDFALL_HOST;
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::admission::GROUP;
use crate::util::error::{Context, Error, Result};
use crate::util::hex::random_hex;
use crate::util::runtime::poll_until;

/// The query string of every request that creates a canary.
pub const CREATE_QUERY: &str = "?fieldManager=landfall-canary";
const LOAD_POLL_INTERVAL: Duration = Duration::from_millis(4);
/// How long a canary may take to load. The API server loads policies once a second.
const LOAD_TIMEOUT: Duration = Duration::from_secs(25);

/// An admission plugin that a scenario can configure. Each one loads its objects independently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Plugin {
    MutatingWebhook,
    ValidatingWebhook,
    MutatingPolicy,
    ValidatingPolicy,
}

impl Plugin {
    const ALL: [Self; 4] = [
        Self::MutatingWebhook,
        Self::ValidatingWebhook,
        Self::MutatingPolicy,
        Self::ValidatingPolicy,
    ];

    /// Returns the plural names of the resources that configure this plugin.
    pub fn resources(self) -> &'static [&'static str] {
        match self {
            Self::MutatingWebhook => &["mutatingwebhookconfigurations"],
            Self::ValidatingWebhook => &["validatingwebhookconfigurations"],
            Self::MutatingPolicy => &[
                "mutatingadmissionpolicies",
                "mutatingadmissionpolicybindings",
            ],
            Self::ValidatingPolicy => &[
                "validatingadmissionpolicies",
                "validatingadmissionpolicybindings",
            ],
        }
    }

    /// Returns the resource that holds the webhooks or policies themselves, not their bindings.
    pub fn primary_resource(self) -> &'static str {
        self.resources()[0]
    }

    /// Returns the plural names of the resources of all plugins.
    pub fn all_resources() -> Vec<&'static str> {
        Self::ALL
            .iter()
            .flat_map(|plugin| plugin.resources())
            .copied()
            .collect()
    }

    /// Returns the plugin that is configured by the resource with this plural name, if any.
    pub fn for_resource(resource: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|plugin| plugin.resources().contains(&resource))
    }

    pub fn is_webhook(self) -> bool {
        matches!(self, Self::MutatingWebhook | Self::ValidatingWebhook)
    }
}

/// Waits until `plugin` has loaded every change so far.
///
/// `version` is an API version in which the cluster serves the plugin's resources.
pub async fn wait_until_loaded(api: &Api, plugin: Plugin, version: &str) -> Result<()> {
    let canary = Canary::new();
    let collections: Vec<String> = plugin
        .resources()
        .iter()
        .map(|resource| format!("/apis/{GROUP}/{version}/{resource}"))
        .collect();

    for (collection, object) in collections.iter().zip(canary.objects(plugin)) {
        let path = format!("{collection}{CREATE_QUERY}");
        if if_found(api.create(&path, &object).await)?.is_none() {
            // The cluster does not serve this resource, so there is nothing to load.
            return Ok(());
        }
    }

    let polling = poll_until(LOAD_POLL_INTERVAL, || canary.is_loaded(api));
    let Ok(result) = tokio::time::timeout(LOAD_TIMEOUT, polling).await else {
        let resource = plugin.primary_resource();
        return Err(Error::new(format!(
            "the API server did not load its {resource}"
        )));
    };
    result?;

    for collection in &collections {
        let path = format!("{collection}/{}", canary.name);
        if_found(api.delete(&path, &json!({})).await)?;
    }
    Ok(())
}

/// Answers a call to a canary webhook. The URL path holds the marker, which is returned as a
/// warning.
pub fn handle_review(request: &Request<Bytes>) -> Result<Value> {
    let review: Value = serde_json::from_slice(request.body()).context("reading a review")?;
    Ok(json!({
        "apiVersion": review["apiVersion"],
        "kind": review["kind"],
        "response": {
            "uid": review["request"]["uid"],
            "allowed": true,
            "warnings": [request.uri().path()],
        },
    }))
}

/// A webhook or policy that puts `marker` in the response to creating the namespace `name`.
struct Canary {
    /// The name of the canary's objects, and of the namespace that they match.
    name: String,
    marker: String,
}

impl Canary {
    fn new() -> Self {
        let name = format!("landfall-{}", random_hex::<6>());
        let marker = format!("{name}-loaded");
        Self { name, marker }
    }

    /// Sends the dry run that the canary matches, and looks for the marker in the response.
    async fn is_loaded(&self, api: &Api) -> Result<bool> {
        let namespace = json!({"metadata": {"name": self.name}});
        let reply = match api
            .create("/api/v1/namespaces?dryRun=All", &namespace)
            .await
        {
            Ok(reply) => reply,
            // An existing cluster may refuse the dry run itself. The marker can then never appear,
            // so there is no point in waiting.
            Err(error) if error.refusal().is_some() => return Ok(true),
            Err(error) => return Err(error.into()),
        };

        let marker = self.marker.as_str();
        let is_in_body = String::from_utf8_lossy(&reply.body).contains(marker);
        Ok(is_in_body
            || reply
                .warnings
                .iter()
                .any(|warning| warning.contains(marker)))
    }

    /// Returns one object for each of [`Plugin::resources`], in the same order.
    fn objects(&self, plugin: Plugin) -> Vec<Value> {
        match plugin {
            Plugin::MutatingWebhook | Plugin::ValidatingWebhook => {
                vec![self.webhook_configuration()]
            }
            Plugin::MutatingPolicy => self.mutating_policy_and_binding(),
            Plugin::ValidatingPolicy => self.validating_policy_and_binding(),
        }
    }

    /// The webhook calls [`handle_review`], which returns the marker as a warning.
    fn webhook_configuration(&self) -> Value {
        json!({
            "metadata": {"name": self.name},
            "webhooks": [{
                "name": format!("canary.{LANDFALL_HOST}"),
                "clientConfig": {"url": format!("https://{LANDFALL_HOST}/{}", self.marker)},
                "rules": namespace_creation_rules(),
                "objectSelector": self.object_selector(),
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
                "failurePolicy": "Ignore",
            }],
        })
    }

    /// The policy adds the marker to the namespace as a label.
    fn mutating_policy_and_binding(&self) -> Vec<Value> {
        let marker = &self.marker;
        let expression =
            format!("Object{{metadata: Object.metadata{{labels: {{'{marker}': ''}}}}}}");
        let policy = json!({
            "metadata": {"name": self.name},
            "spec": {
                "matchConstraints": self.match_constraints(),
                "mutations": [{
                    "patchType": "ApplyConfiguration",
                    "applyConfiguration": {"expression": expression},
                }],
                "reinvocationPolicy": "Never",
            },
        });
        let binding = json!({
            "metadata": {"name": self.name},
            "spec": {"policyName": self.name},
        });
        vec![policy, binding]
    }

    /// The policy always fails with the marker as its message, which the binding makes a warning.
    fn validating_policy_and_binding(&self) -> Vec<Value> {
        let policy = json!({
            "metadata": {"name": self.name},
            "spec": {
                "matchConstraints": self.match_constraints(),
                "validations": [{"expression": "false", "message": self.marker}],
            },
        });
        let binding = json!({
            "metadata": {"name": self.name},
            "spec": {"policyName": self.name, "validationActions": ["Warn"]},
        });
        vec![policy, binding]
    }

    fn match_constraints(&self) -> Value {
        json!({
            "resourceRules": namespace_creation_rules(),
            "objectSelector": self.object_selector(),
        })
    }

    fn object_selector(&self) -> Value {
        json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}})
    }
}

fn namespace_creation_rules() -> Value {
    json!([{
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["namespaces"],
    }])
}
