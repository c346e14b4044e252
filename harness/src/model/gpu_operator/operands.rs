//! The DaemonSets that the operator makes of a ClusterPolicy.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::labels::DEPLOY;
use super::policy::Policy;
use super::table::Operand;
use crate::k8s::labels::Labels;
use crate::model::plan::{OperatorPlan, SelectorMerge};
use crate::util::json::merge;

const NFD: &str = "feature.node.kubernetes.io";

/// The DaemonSets of the operands that are on, for these GPU nodes, by name.
pub fn daemon_sets(
    policy: &Policy,
    plan: &OperatorPlan,
    gpu_nodes: &[(&str, Labels)],
) -> Result<BTreeMap<String, Value>, String> {
    let mut sets = vec![];
    for (name, operand) in policy.table.operands.iter().filter(|(_, operand)| {
        operand
            .when
            .iter()
            .all(|(path, value)| policy.get(path) == value)
    }) {
        let mut set = match &plan.assets {
            Some(assets) => assets.get(name).cloned().ok_or(format!(
                "the assets have no DaemonSet {name}, which this version deploys"
            ))?,
            None => from_table(policy, name, operand),
        };
        complete(&mut set, policy, operand);
        configure(&mut set, policy, operand, plan.selector_merge);
        merge(
            &mut set,
            &json!({"metadata": {"namespace": plan.namespace}}),
        );
        if operand.is_driver && policy.is_on("driver.usePrecompiled") {
            sets.extend(
                kernels(gpu_nodes)?
                    .iter()
                    .map(|(kernel, system)| precompiled(set.clone(), name, kernel, system)),
            );
        } else {
            sets.push(set);
        }
    }
    Ok(sets
        .into_iter()
        .map(|set| {
            (
                set["metadata"]["name"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
                set,
            )
        })
        .collect())
}

pub fn runtime_classes<'a>(policy: &'a Policy) -> Vec<&'a str> {
    let for_cdi = ["nvidia-cdi", "nvidia-legacy"]
        .into_iter()
        .filter(|_| policy.is_on("cdi.enabled"));
    if policy.is_on("cdi.nriPluginEnabled") {
        vec![]
    } else {
        [policy.text("operator.runtimeClass")]
            .into_iter()
            .chain(for_cdi)
            .collect()
    }
}

/// Stands for the operand's file in the operator's assets. Like those, it is privileged and mounts the host.
fn from_table(policy: &Policy, name: &str, operand: &Operand) -> Value {
    let container = |name: &String| json!({"name": name, "securityContext": {"privileged": true}, "volumeMounts": [{"name": "host", "mountPath": "/host"}]});
    let mut containers: Vec<Value> = [&operand.deploy]
        .into_iter()
        .chain(&operand.sidecars)
        .map(container)
        .collect();
    merge(
        &mut containers[0],
        &json!({"resources": operand.resources, "ports": operand.port.map(|port| [json!({"containerPort": port})])}),
    );
    let mut pod = json!({"serviceAccountName": operand.account, "nodeSelector": {format!("{DEPLOY}{}", operand.deploy): "true"}, "containers": containers});
    [&policy.table.pod]
        .into_iter()
        .chain(&operand.pod)
        .for_each(|layer| merge(&mut pod, layer));
    let mut labels = json!(operand.labels);
    labels["app"] = name.into();
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name, "labels": labels},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "updateStrategy": {"type": if operand.is_driver { "OnDelete" } else { "RollingUpdate" }},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

/// Fills in what an asset leaves to the operator, and drops the containers and mounts that it would drop.
fn complete(set: &mut Value, policy: &Policy, operand: &Operand) {
    let Some(pod) = set.pointer_mut("/spec/template/spec") else {
        return;
    };
    let setting = |name: &str, default: &'static str| {
        policy
            .given(&format!("{}.{name}", operand.section))
            .and_then(Value::as_str)
            .unwrap_or(default)
    };
    let image = format!(
        "{}/{}:model",
        setting("repository", "nvcr.io/nvidia"),
        operand.image
    );
    let volumes: Vec<Value> = pod["volumes"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|volume| volume["name"].clone())
        .collect();
    let is_wanted = |container: &Value| {
        policy
            .table
            .optional_containers
            .get(container["name"].as_str().unwrap_or_default())
            .is_none_or(|path| policy.is_on(path))
    };
    for list in ["containers", "initContainers"] {
        let Some(containers) = pod.get_mut(list).and_then(Value::as_array_mut) else {
            continue;
        };
        containers.retain(is_wanted);
        for container in containers {
            merge(container, &json!({"image": image}));
            if let Some(resources) = policy
                .given(&format!("{}.resources", operand.section))
                .filter(|_| list == "containers")
            {
                container["resources"] = resources.clone();
            }
            if let Some(mounts) = container
                .get_mut("volumeMounts")
                .and_then(Value::as_array_mut)
            {
                mounts.retain(|mount| volumes.contains(&mount["name"]));
            }
        }
    }
}

/// Applies the ClusterPolicy's settings that bear on admission and scheduling.
fn configure(set: &mut Value, policy: &Policy, operand: &Operand, selector_merge: SelectorMerge) {
    let mut pod = set["spec"]["template"]["spec"].clone();
    let mut replace = |field: &str, value: Option<&Value>| {
        if let Some((pod, value)) = pod.as_object_mut().zip(value) {
            pod.insert(field.into(), value.clone());
        }
    };
    replace("tolerations", policy.given("daemonsets.tolerations"));
    replace(
        "priorityClassName",
        policy.given("daemonsets.priorityClassName"),
    );
    replace(
        "securityContext",
        policy.given("daemonsets.podSecurityContext"),
    );
    replace(
        "hostNetwork",
        policy.given(&format!("{}.hostNetwork", operand.section)),
    );
    replace(
        "runtimeClassName",
        policy
            .given("operator.runtimeClass")
            .filter(|_| operand.runtime_class && !policy.is_on("cdi.nriPluginEnabled")),
    );
    if selector_merge != SelectorMerge::Ignored {
        replace("affinity", policy.given("daemonsets.affinity"));
        let mut selector = policy
            .get("daemonsets.nodeSelector")
            .as_object()
            .cloned()
            .unwrap_or_default();
        selector.retain(|key, _| {
            selector_merge == SelectorMerge::Overwrites || !key.starts_with(DEPLOY)
        });
        merge(&mut pod, &json!({"nodeSelector": selector}));
    }
    if let Some(own) = set.pointer_mut("/spec/template/spec") {
        *own = pod;
    }

    let labels = policy
        .get("daemonsets.labels")
        .as_object()
        .cloned()
        .unwrap_or_default();
    let of_pods: Value = labels
        .clone()
        .into_iter()
        .filter(|(key, _)| key != "app" && key != "app.kubernetes.io/part-of")
        .collect();
    merge(
        set,
        &json!({"metadata": {"labels": labels}, "spec": {"template": {"metadata": {"labels": of_pods}}}}),
    );
    let strategy = match (
        policy.text("daemonsets.updateStrategy"),
        policy.text("daemonsets.rollingUpdate.maxUnavailable"),
    ) {
        ("OnDelete", _) => json!({"type": "OnDelete", "rollingUpdate": null}),
        (_, share) if share.is_empty() || operand.is_driver => json!({}),
        (_, share) => {
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": share.parse::<u32>().map_or(json!(share), Value::from)}})
        }
    };
    merge(set, &json!({"spec": {"updateStrategy": strategy}}));
}

/// Each kernel of the GPU nodes, with its operating system.
fn kernels<'a>(gpu_nodes: &'a [(&str, Labels)]) -> Result<BTreeMap<&'a str, String>, String> {
    let mut kernels = BTreeMap::new();
    for (node, labels) in gpu_nodes {
        let [kernel, id, version] = [
            "kernel-version.full",
            "system-os_release.ID",
            "system-os_release.VERSION_ID",
        ]
        .map(|name| {
            labels.get(&format!("{NFD}/{name}")).ok_or(format!(
                "precompiled drivers need the label {NFD}/{name}, which the node {node} lacks"
            ))
        });
        let (kernel, system) = (kernel?.as_str(), format!("{}{}", id?, version?));
        if kernels
            .insert(kernel, system.clone())
            .is_some_and(|other| other != system)
        {
            return Err(format!(
                "the operator can't deploy precompiled drivers for the kernel {kernel} on two operating systems"
            ));
        }
    }
    Ok(kernels)
}

fn precompiled(mut set: Value, name: &str, kernel: &str, system: &str) -> Value {
    let bare = ["x86_64_64k", "aarch64_64k", "x86_64", "aarch64"]
        .iter()
        .fold(kernel.to_owned(), |kernel, arch| kernel.replace(arch, ""));
    let name = format!(
        "{name}-{}-{system}",
        bare.replace('_', ".").trim_end_matches('.').to_lowercase()
    );
    let template =
        json!({"spec": {"nodeSelector": {format!("{NFD}/kernel-version.full"): kernel}}});
    merge(
        &mut set,
        &json!({"metadata": {"name": name}, "spec": {"template": template}}),
    );
    set
}
