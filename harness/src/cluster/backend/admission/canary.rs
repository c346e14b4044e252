//! Shows when the API server has loaded every change to its webhooks or policies, which it does in its own time.
//!
//! A canary is a later webhook or policy of Landfall's, which marks one dry run and matches nothing else.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};

use super::OWN_HOST;
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::admission::GROUP;
use crate::util::error::{Context, Error, Result};
use crate::util::hex::random_hex;

/// Ends the path of each request that creates a canary.
pub const QUERY: &str = "?fieldManager=landfall-canary";
const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// The API server loads policies once a second.
const LOAD_LIMIT: Duration = Duration::from_secs(25);

/// The admission plugins that a scenario configures. Each loads its objects apart from the others.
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

    pub fn all_resources() -> Vec<&'static str> {
        Self::ALL
            .iter()
            .flat_map(|plugin| plugin.resources())
            .copied()
            .collect()
    }

    pub fn of_resource(resource: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|plugin| plugin.resources().contains(&resource))
    }

    pub fn is_webhook(self) -> bool {
        matches!(self, Self::MutatingWebhook | Self::ValidatingWebhook)
    }

    /// One object for each of [`Self::resources`]. They put `mark` in the answer to a request for the namespace `name`.
    fn canary(self, name: &str, mark: &str) -> Vec<Value> {
        let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["namespaces"]}]);
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
        let constraints = json!({"resourceRules": rules, "objectSelector": selector});
        let object =
            |field: &str, content: Value| json!({"metadata": {"name": name}, field: content});
        match self {
            Self::MutatingWebhook | Self::ValidatingWebhook => {
                let webhook = json!({
                    "name": format!("canary.{OWN_HOST}"), "clientConfig": {"url": format!("https://{OWN_HOST}/{mark}")},
                    "rules": rules, "objectSelector": selector, "sideEffects": "None", "admissionReviewVersions": ["v1"],
                    "failurePolicy": "Ignore",
                });
                vec![object("webhooks", json!([webhook]))]
            }
            Self::MutatingPolicy => {
                let expression =
                    format!("Object{{metadata: Object.metadata{{labels: {{'{mark}': ''}}}}}}");
                let mutation = json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}});
                let policy = json!({"matchConstraints": constraints, "mutations": [mutation], "reinvocationPolicy": "Never"});
                vec![
                    object("spec", policy),
                    object("spec", json!({"policyName": name})),
                ]
            }
            Self::ValidatingPolicy => {
                let validation = json!({"expression": "false", "message": mark});
                vec![
                    object(
                        "spec",
                        json!({"matchConstraints": constraints, "validations": [validation]}),
                    ),
                    object(
                        "spec",
                        json!({"policyName": name, "validationActions": ["Warn"]}),
                    ),
                ]
            }
        }
    }
}

/// Returns once `plugin` has loaded every change so far. `version` is one in which the cluster serves its resources.
pub async fn until_loaded(api: &Api, plugin: Plugin, version: &str) -> Result<()> {
    let name = format!("landfall-{}", random_hex::<6>());
    let mark = format!("{name}-loaded");
    let collections: Vec<String> = plugin
        .resources()
        .iter()
        .map(|resource| format!("/apis/{GROUP}/{version}/{resource}"))
        .collect();
    for (collection, object) in collections.iter().zip(plugin.canary(&name, &mark)) {
        if if_found(api.create(&format!("{collection}{QUERY}"), &object).await)?.is_none() {
            return Ok(());
        }
    }
    let late = |_| {
        Error::new(format!(
            "the API server did not load its {}",
            plugin.resources()[0]
        ))
    };
    tokio::time::timeout(LOAD_LIMIT, until_marked(api, &name, &mark))
        .await
        .map_err(late)??;
    for collection in &collections {
        if_found(
            api.delete(&format!("{collection}/{name}"), &json!({}))
                .await,
        )?;
    }
    Ok(())
}

async fn until_marked(api: &Api, name: &str, mark: &str) -> Result<()> {
    let started = tokio::time::Instant::now();
    loop {
        let reply = match api
            .create(
                "/api/v1/namespaces?dryRun=All",
                &json!({"metadata": {"name": name}}),
            )
            .await
        {
            // An existing cluster may refuse the dry run itself, and then nothing can be learnt from it.
            Err(error) if error.refusal().is_some() => return Ok(()),
            reply => reply?,
        };
        let is_marked = String::from_utf8_lossy(&reply.body).contains(mark)
            || reply.warnings.iter().any(|warning| warning.contains(mark));
        if is_marked {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL.max(started.elapsed() / 20)).await;
    }
}

/// Plays the server of a canary webhook, whose path is its mark.
pub fn answer(request: &Request<Bytes>) -> Result<Value> {
    let review: Value = serde_json::from_slice(request.body()).context("reading a review")?;
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "warnings": [request.uri().path()]});
    Ok(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
}
