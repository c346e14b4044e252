//! Cuts workloads down to what decides their admission and placement, and finds what they need.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::read::Reading;
use crate::k8s::objects::Kind;
use crate::model::observation::Observation;
use crate::util::json::{is_truthy, merge};

const POD: &[&str] = &[
    "nodeName",
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "schedulerName",
    "schedulingGates",
    "priorityClassName",
    "runtimeClassName",
    "serviceAccountName",
    "hostNetwork",
    "hostPID",
    "hostIPC",
    "restartPolicy",
    "resources",
];
const SECURITY: &[&str] = &[
    "privileged",
    "allowPrivilegeEscalation",
    "capabilities",
    "runAsNonRoot",
    "runAsUser",
    "seccompProfile",
];
const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

fn only(object: &Value, fields: &[&str]) -> Value {
    fields
        .iter()
        .filter_map(|field| {
            Some((
                *field,
                object.get(field).filter(|value| !value.is_null())?.clone(),
            ))
        })
        .collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn without_empty(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| is_truthy(value)));
    object
}

pub fn reduced(object: &Value, kind: Kind) -> Value {
    let template = if kind == Kind::Pod {
        object
    } else {
        &object["spec"]["template"]
    };
    let mut labels = template["metadata"]["labels"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    labels.retain(|key, _| kind != Kind::Job || !key.ends_with("controller-uid"));
    let mut metadata = only(&object["metadata"], &["name", "namespace"]);
    let spec = if kind == Kind::Pod {
        merge(&mut metadata, &json!({"labels": labels}));
        pod(&template["spec"])
    } else {
        let counts: &[&str] = if kind == Kind::Job {
            &["parallelism", "completions"]
        } else {
            &["replicas", "selector", "podManagementPolicy"]
        };
        let mut spec = only(&object["spec"], counts);
        spec["template"] = json!({"metadata": {"labels": labels}, "spec": pod(&template["spec"])});
        spec
    };
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec})
}

fn pod(spec: &Value) -> Value {
    // Pod Security looks only at whether the host is mounted, and Landfall only at the plugin folder.
    let is_the_plugin_folder = |volume: &&Value| {
        volume["hostPath"]["path"]
            .as_str()
            .is_some_and(|path| path.trim_end_matches('/') == crate::k8s::PLUGIN_FOLDER)
    };
    let plugin_volume = items(&spec["volumes"])
        .find(is_the_plugin_folder)
        .map(|volume| &volume["name"]);
    let path = plugin_volume
        .map(|_| crate::k8s::PLUGIN_FOLDER)
        .or(items(&spec["volumes"])
            .any(|volume| volume["hostPath"].is_object())
            .then_some("/run"));
    let container = |container: &Value| {
        let mounts_it =
            items(&container["volumeMounts"]).any(|mount| Some(&mount["name"]) == plugin_volume);
        let is_on_host =
            |port: &&Value| is_truthy(&port["hostPort"]) || spec["hostNetwork"] == true;
        without_empty(json!({
            "name": container["name"],
            "image": image(container["image"].as_str().unwrap_or_default()),
            "resources": only(&container["resources"], &["requests", "limits"]),
            "restartPolicy": container["restartPolicy"],
            "securityContext": only(&container["securityContext"], SECURITY),
            "ports": items(&container["ports"]).filter(is_on_host).map(|port| only(port, &["containerPort", "hostPort", "protocol"])).collect::<Value>(),
            "volumeMounts": mounts_it.then(|| [json!({"name": "host", "mountPath": crate::k8s::PLUGIN_FOLDER})]),
        }))
    };
    let mut pod = only(spec, POD);
    for list in ["containers", "initContainers"] {
        pod[list] = items(&spec[list]).map(container).collect();
    }
    pod["securityContext"] = only(&spec["securityContext"], SECURITY);
    pod["volumes"] = json!(path.map(|path| [json!({"name": "host", "hostPath": {"path": path}})]));
    pod.as_object_mut().into_iter().for_each(|fields| {
        fields.retain(|_, value| {
            !["default-scheduler", "Always"]
                .iter()
                .any(|usual| value == usual)
        })
    });
    without_empty(pod)
}

/// The end of the path, which tells a known plugin, without the registry's address.
fn image(image: &str) -> String {
    let segments: Vec<&str> = image
        .split('@')
        .next()
        .unwrap_or_default()
        .split('/')
        .collect();
    let kept = if segments.len() > 1 && segments[segments.len() - 2] == "rocm" {
        2
    } else {
        1
    };
    let path = segments[segments.len() - kept..].join("/");
    format!(
        "registry.invalid/{}",
        path.split(':').next().unwrap_or_default()
    )
}

/// What the workloads name. One that the cluster is known to lack stays missing, as that may be the bug.
pub fn prerequisites(
    reading: &Reading,
    observation: &Observation,
    workloads: &[&Value],
) -> Vec<Value> {
    let mut wanted: BTreeSet<(&str, &str, &str)> = BTreeSet::new();
    for workload in workloads {
        let namespace = workload["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default");
        let pod = workload["spec"]
            .pointer("/template/spec")
            .unwrap_or(&workload["spec"]);
        wanted.insert(("Namespace", "", namespace));
        wanted.extend(
            pod["serviceAccountName"]
                .as_str()
                .filter(|name| *name != "default")
                .map(|name| ("ServiceAccount", namespace, name)),
        );
        wanted.extend(
            pod["priorityClassName"]
                .as_str()
                .filter(|name| !name.starts_with("system-"))
                .map(|name| ("PriorityClass", "", name)),
        );
        wanted.extend(
            pod["runtimeClassName"]
                .as_str()
                .map(|name| ("RuntimeClass", "", name)),
        );
    }
    let quotas = reading
        .raw_objects
        .iter()
        .filter(|object| object["kind"] == "ResourceQuota");
    let quotas = quotas.filter(|quota| {
        wanted.contains(&(
            "Namespace",
            "",
            quota["metadata"]["namespace"].as_str().unwrap_or_default(),
        ))
    });
    let quotas = quotas.map(|quota| json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": only(&quota["metadata"], &["name", "namespace"]), "spec": quota["spec"]}));
    let object = |(kind, namespace, name): &(&str, &str, &str)| {
        let is_it = |object: &&Value| {
            object["kind"] == *kind
                && object["metadata"]["name"] == *name
                && object["metadata"]["namespace"].as_str().unwrap_or_default() == *namespace
        };
        let found = reading
            .raw_objects
            .iter()
            .find(is_it)
            .or((*kind == "Namespace" || !reading.kinds.contains(*kind)).then_some(&Value::Null))?;
        let priority_of_its_pods = || {
            observation
                .workloads
                .iter()
                .filter(|own| own.template.priority_class_name.as_deref() == Some(name))
                .find_map(|own| Some(own.pods.first()?.spec.priority))
        };
        let mut own = match *kind {
            "Namespace" => {
                let labels = only(
                    &found["metadata"]["labels"],
                    &[
                        "pod-security.kubernetes.io/enforce",
                        "pod-security.kubernetes.io/enforce-version",
                    ],
                );
                (is_truthy(&labels) || !SYSTEM_NAMESPACES.contains(name))
                    .then(|| json!({"apiVersion": "v1", "metadata": without_empty(json!({"labels": labels}))}))?
            }
            "PriorityClass" => {
                json!({"apiVersion": "scheduling.k8s.io/v1", "value": found["value"].as_i64().or(priority_of_its_pods().map(i64::from)).unwrap_or(0)})
            }
            "RuntimeClass" => json!({"apiVersion": "node.k8s.io/v1", "handler": "runc"}),
            _ => json!({"apiVersion": "v1"}),
        };
        merge(
            &mut own,
            &only(found, &["preemptionPolicy", "scheduling", "overhead"]),
        );
        merge(
            &mut own,
            &json!({"kind": kind, "metadata": without_empty(json!({"name": name, "namespace": namespace}))}),
        );
        Some(own)
    };
    wanted.iter().filter_map(object).chain(quotas).collect()
}
