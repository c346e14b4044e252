//! A case's admission settings and feature gates, as both backends give them to the API server.

use serde_json::{Value, json};

use crate::cluster::client::api::Api;
use crate::model::plan::ApiServerPlan;
use crate::util::error::Result;
use crate::util::text::joined;

/// The provider's own pods run here, so no default level or quota holds them back.
const SYSTEM: &str = "kube-system";

/// The folder of a workspace that the API server reads, and what is in it.
pub const FOLDER: &str = "api-server";
pub const ADMISSION: &str = "admission.json";
pub const AUDIT_KUBECONFIG: &str = "audit.kubeconfig";
pub const AUDIT_POLICY: &str = "audit-policy.json";
pub const EGRESS: &str = "egress.json";
pub const SOCKET: &str = "egress.sock";
/// A folder of the certificate authorities that it trusts for a webhook with no `caBundle`.
pub const TRUSTED: &str = "trusted";

/// Flags without their dashes. `folder` is where the API server finds [`FOLDER`].
pub fn flags(plan: &ApiServerPlan, folder: &str) -> Vec<(&'static str, String)> {
    let pairs = |map: &std::collections::BTreeMap<String, String>| {
        joined(map.iter().map(|(key, value)| format!("{key}={value}")), ",")
    };
    let plugins = if plan.extended_resource_toleration {
        "ExtendedResourceToleration"
    } else {
        ""
    };
    let flags = [
        (
            "admission-control-config-file",
            format!("{folder}/{ADMISSION}"),
        ),
        ("egress-selector-config-file", format!("{folder}/{EGRESS}")),
        ("audit-policy-file", format!("{folder}/{AUDIT_POLICY}")),
        (
            "audit-webhook-config-file",
            format!("{folder}/{AUDIT_KUBECONFIG}"),
        ),
        ("audit-webhook-mode", "blocking".into()),
        // On a kept cluster nothing answers, and the default would hold each audited write for over a minute.
        ("audit-webhook-initial-backoff", "1ms".into()),
        ("enable-admission-plugins", plugins.into()),
        ("feature-gates", pairs(&plan.feature_gates)),
        ("runtime-config", pairs(&plan.runtime_config)),
    ];
    flags
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

pub fn admission(plan: &ApiServerPlan) -> String {
    let pod_security = plan.pod_security.as_ref().map(|level| {
        json!({"name": "PodSecurity", "configuration": {
            "apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
            "defaults": {"enforce": level}, "exemptions": {"namespaces": [SYSTEM]},
        }})
    });
    let quota = plan.critical_pod_quota.then(|| {
        json!({"name": "ResourceQuota", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{"resource": "pods", "matchScopes": [critical_pods()]}],
        }})
    });
    let plugins: Value = pod_security.into_iter().chain(quota).collect();
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins})
        .to_string()
}

/// Creates the objects that come with these settings.
pub async fn create_default_objects(api: &Api, plan: &ApiServerPlan) -> Result<()> {
    if plan.critical_pod_quota {
        let path = format!("/api/v1/namespaces/{SYSTEM}/resourcequotas");
        let spec = json!({"hard": {"pods": "1G"}, "scopeSelector": {"matchExpressions": [critical_pods()]}});
        api.create(
            &path,
            &json!({"metadata": {"name": "critical-pods"}, "spec": spec}),
        )
        .await?;
        while api.get::<Value>(&format!("{path}/critical-pods")).await?["status"]["used"].is_null()
        {
            tokio::time::sleep(std::time::Duration::from_millis(4)).await;
        }
    }
    Ok(())
}

fn critical_pods() -> Value {
    json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]})
}
