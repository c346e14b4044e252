//! Turns a case's admission settings and feature gates into the API server's configuration.
//!
//! The `local` and `kind` backends both use it, so that their API servers behave alike.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::client::api::Api;
use crate::model::plan::ApiServerPlan;
use crate::util::error::Result;
use crate::util::runtime::poll_until;
use crate::util::text::joined;

/// The provider's pods run in this namespace, so no default Pod Security level or quota may block
/// pods here.
const SYSTEM_NAMESPACE: &str = "kube-system";
const QUOTA_POLL_INTERVAL: Duration = Duration::from_millis(4);

/// The workspace folder that the API server reads. The constants below name its entries.
pub const CONFIG_FOLDER: &str = "api-server";
/// The `AdmissionConfiguration`.
pub const ADMISSION_CONFIG_FILE: &str = "admission.json";
/// The kubeconfig that points at the audit webhook.
pub const AUDIT_KUBECONFIG_FILE: &str = "audit.kubeconfig";
/// The audit `Policy`.
pub const AUDIT_POLICY_FILE: &str = "audit-policy.json";
/// The `EgressSelectorConfiguration`.
pub const EGRESS_CONFIG_FILE: &str = "egress.json";
/// The socket on which Landfall accepts the API server's outgoing connections.
pub const EGRESS_SOCKET: &str = "egress.sock";
/// The folder of certificate authorities that are trusted for a webhook with no `caBundle`.
pub const TRUSTED_CA_FOLDER: &str = "trusted";

/// Returns the name and value of each API server flag. The names have no leading dashes.
///
/// `folder` is the path at which the API server sees [`CONFIG_FOLDER`].
pub fn flags(plan: &ApiServerPlan, folder: &str) -> Vec<(&'static str, String)> {
    let path = |file: &str| format!("{folder}/{file}");
    let mut flags = vec![
        ("admission-control-config-file", path(ADMISSION_CONFIG_FILE)),
        ("egress-selector-config-file", path(EGRESS_CONFIG_FILE)),
        ("audit-policy-file", path(AUDIT_POLICY_FILE)),
        ("audit-webhook-config-file", path(AUDIT_KUBECONFIG_FILE)),
        ("audit-webhook-mode", "blocking".into()),
        // Nothing answers the audit webhook on a kept cluster, and the default backoff would then
        // delay each audited write by over a minute.
        ("audit-webhook-initial-backoff", "1ms".into()),
    ];

    if plan.extended_resource_toleration {
        flags.push((
            "enable-admission-plugins",
            "ExtendedResourceToleration".into(),
        ));
    }
    if !plan.feature_gates.is_empty() {
        flags.push(("feature-gates", format_pairs(&plan.feature_gates)));
    }
    if !plan.runtime_config.is_empty() {
        flags.push(("runtime-config", format_pairs(&plan.runtime_config)));
    }
    flags
}

/// Formats a map as `a=1,b=2`.
fn format_pairs(map: &BTreeMap<String, String>) -> String {
    joined(map.iter().map(|(key, value)| format!("{key}={value}")), ",")
}

/// Returns the content of [`ADMISSION_CONFIG_FILE`].
pub fn admission_config(plan: &ApiServerPlan) -> String {
    let mut plugins = vec![];
    if let Some(level) = &plan.pod_security {
        plugins.push(json!({
            "name": "PodSecurity",
            "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": {"enforce": level},
                "exemptions": {"namespaces": [SYSTEM_NAMESPACE]},
            },
        }));
    }
    if plan.critical_pod_quota {
        plugins.push(json!({
            "name": "ResourceQuota",
            "configuration": {
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "ResourceQuotaConfiguration",
                "limitedResources": [{
                    "resource": "pods",
                    "matchScopes": [critical_pod_scope()],
                }],
            },
        }));
    }

    let config = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": plugins,
    });
    config.to_string()
}

/// Creates the objects that the plan's settings need: the quota that admits critical pods to
/// `kube-system`, if such pods are limited.
pub async fn create_default_objects(api: &Api, plan: &ApiServerPlan) -> Result<()> {
    if !plan.critical_pod_quota {
        return Ok(());
    }

    let collection = format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/resourcequotas");
    let quota = json!({
        "metadata": {"name": "critical-pods"},
        "spec": {
            "hard": {"pods": "1G"},
            "scopeSelector": {"matchExpressions": [critical_pod_scope()]},
        },
    });
    api.create(&collection, &quota).await?;

    // A quota admits no pod until its controller has filled in the status.
    let path = format!("{collection}/critical-pods");
    poll_until(QUOTA_POLL_INTERVAL, || has_quota_usage(api, &path)).await
}

async fn has_quota_usage(api: &Api, path: &str) -> Result<bool> {
    let quota: Value = api.get(path).await?;
    Ok(!quota["status"]["used"].is_null())
}

/// Returns the quota scope that selects pods of the two system priority classes.
fn critical_pod_scope() -> Value {
    json!({
        "scopeName": "PriorityClass",
        "operator": "In",
        "values": ["system-node-critical", "system-cluster-critical"],
    })
}
