//! What the operator deploys for a GPUCluster, which offers GPUs through DRA.

use serde_json::{Value, json};

use super::containers::{self, push};
use super::deployment::Prerequisite;
use super::operands::{
    annotate_settings, apply_labels, apply_update_strategy, daemon_set_from_table, enabled,
    replace_field, template_settings,
};
use super::policy::Policy;
use super::table::{GpuClusterRules, Operand, Table};
use crate::util::json::{items, merge};

const GPU_CLASS: &str = "gpu.nvidia.com";

/// Returns the table by which a GPUCluster with this `spec` can be read like a ClusterPolicy.
pub fn table_for(table: &Table, rules: &GpuClusterRules, spec: &Value) -> Table {
    let mut defaults = rules.defaults.clone();
    for section in &rules.on_if_present {
        if section
            .split('.')
            .fold(spec, |value, name| &value[name])
            .is_object()
        {
            defaults.insert(format!("{section}.enabled"), true.into());
        }
    }
    Table {
        defaults,
        operands: rules.operands.clone(),
        optional_containers: rules.optional_containers.clone(),
        settings: Vec::new(),
        ..table.clone()
    }
}

pub fn workloads(policy: &Policy, namespace: &str) -> Vec<Value> {
    let operands = enabled(policy);
    operands
        .map(|(name, operand)| build(policy, name, operand, namespace))
        .collect()
}

fn build(policy: &Policy, name: &str, operand: &Operand, namespace: &str) -> Value {
    let mut workload = daemon_set_from_table(policy.table, name, operand);
    let pod = &mut workload["spec"]["template"]["spec"];
    containers::complete(pod, policy, operand, "");
    for toleration in items(policy.get("daemonsets.tolerations")) {
        push(pod, "tolerations", toleration.clone());
    }
    if operand.takes_priority_class {
        replace_field(
            pod,
            "priorityClassName",
            policy,
            "daemonsets.priorityClassName",
        );
    }
    if operand.claims_admin_access {
        pod["resourceClaims"] = json!([{"name": "gpus", "resourceClaimTemplateName": name}]);
        pod["containers"][0]["resources"]["claims"] = json!([{"name": "gpus"}]);
    }

    apply_labels(&mut workload, policy);
    annotate_settings(&mut workload, &template_settings(policy, operand));
    workload["metadata"]["namespace"] = namespace.into();
    if operand.is_deployment {
        let patch = json!({
            "kind": "Deployment",
            "spec": {"updateStrategy": null, "template": {"spec": {"nodeSelector": null}}},
        });
        merge(&mut workload, &patch);
    } else {
        apply_update_strategy(&mut workload, policy, operand);
    }
    workload
}

/// Returns the DeviceClasses, and the claim templates of the operands that need one.
pub fn prerequisites(
    policy: &Policy,
    rules: &GpuClusterRules,
    namespace: &str,
) -> Vec<Prerequisite> {
    let has_domains = policy.is_enabled("draDriver.computeDomains.enabled");
    let classes = rules
        .device_classes
        .iter()
        .chain(rules.compute_domain_classes.iter().filter(|_| has_domains));
    let classes = classes.map(|(name, expression)| Prerequisite {
        collection: "/apis/resource.k8s.io/v1/deviceclasses".into(),
        object: json!({"metadata": {"name": name}, "spec": {"selectors": [{"cel": {"expression": expression}}]}}),
    });

    let request =
        json!({"deviceClassName": GPU_CLASS, "allocationMode": "All", "adminAccess": true});
    let claimants = enabled(policy).filter(|(_, operand)| operand.claims_admin_access);
    let templates = claimants.map(|(name, _)| Prerequisite {
        collection: format!(
            "/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaimtemplates"
        ),
        object: json!({
            "metadata": {"name": name},
            "spec": {"spec": {"devices": {"requests": [{"name": "gpus", "exactly": request}]}}},
        }),
    });
    classes.chain(templates).collect()
}
