//! Reduces workloads to the fields that decide their admission and placement, and finds the objects
//! that they depend on. Only fields that are named here are copied, so commands and environment
//! variables never reach a capture.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::cluster::read::Reading;
use crate::k8s::PLUGIN_FOLDER;
use crate::k8s::objects::Kind;
use crate::model::observation::CAPTURED_REGISTRY;
use crate::model::observation::Observation;
use crate::util::json::{is_truthy, items, merge};

/// The fields of a pod spec that are copied as they are.
const POD_SPEC_FIELDS: &[&str] = &[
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
/// The fields of a security context that are copied, for Pod Security admission.
const SECURITY_CONTEXT_FIELDS: &[&str] = &[
    "privileged",
    "allowPrivilegeEscalation",
    "capabilities",
    "runAsNonRoot",
    "runAsUser",
    "seccompProfile",
];
const POD_SECURITY_LABELS: &[&str] = &[
    "pod-security.kubernetes.io/enforce",
    "pod-security.kubernetes.io/enforce-version",
];
/// The namespaces that every cluster has.
const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

/// Returns a manifest of the workload with only what decides its admission and placement.
pub fn reduce_workload(object: &Value, kind: Kind) -> Value {
    let template = if kind == Kind::Pod {
        object
    } else {
        &object["spec"]["template"]
    };
    let pod_spec = reduce_pod_spec(&template["spec"]);
    let mut labels = template["metadata"]["labels"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    if kind == Kind::Job {
        // The API server sets these labels from the UID of the new Job.
        labels.retain(|key, _| !key.ends_with("controller-uid"));
    }

    let mut metadata = pick_fields(&object["metadata"], &["name", "namespace"]);
    let spec = if kind == Kind::Pod {
        merge(&mut metadata, &json!({"labels": labels}));
        pod_spec
    } else {
        let fields: &[&str] = if kind == Kind::Job {
            &["parallelism", "completions"]
        } else {
            &["replicas", "selector", "podManagementPolicy"]
        };
        let mut spec = pick_fields(&object["spec"], fields);
        spec["template"] = json!({"metadata": {"labels": labels}, "spec": pod_spec});
        spec
    };

    json!({
        "apiVersion": kind.api_version(),
        "kind": kind.name(),
        "metadata": metadata,
        "spec": spec,
    })
}

fn reduce_pod_spec(spec: &Value) -> Value {
    let mut reduced = pick_fields(spec, POD_SPEC_FIELDS);
    reduced["securityContext"] = pick_fields(&spec["securityContext"], SECURITY_CONTEXT_FIELDS);

    let plugin_volume_name = items(&spec["volumes"])
        .find(|volume| is_plugin_folder(volume))
        .map(|volume| &volume["name"]);
    let uses_host_network = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        reduced[list] = items(&spec[list])
            .map(|container| reduce_container(container, plugin_volume_name, uses_host_network))
            .collect();
    }

    // One volume stands for all. Pod Security looks only at whether a host path is mounted, and
    // Landfall only at the device plugin folder.
    if plugin_volume_name.is_some() {
        reduced["volumes"] = json!([host_path_volume(PLUGIN_FOLDER)]);
    } else if items(&spec["volumes"]).any(|volume| volume["hostPath"].is_object()) {
        reduced["volumes"] = json!([host_path_volume("/run")]);
    }

    // These are the defaults of `schedulerName` and `restartPolicy`.
    if let Some(fields) = reduced.as_object_mut() {
        fields.retain(|field, value| {
            !matches!(
                (field.as_str(), value.as_str()),
                ("schedulerName", Some("default-scheduler")) | ("restartPolicy", Some("Always"))
            )
        });
    }
    without_empty_fields(reduced)
}

/// Whether a volume is the host folder in which device plugins register with the kubelet.
fn is_plugin_folder(volume: &Value) -> bool {
    volume["hostPath"]["path"]
        .as_str()
        .is_some_and(|path| path.trim_end_matches('/') == PLUGIN_FOLDER)
}

fn host_path_volume(path: &str) -> Value {
    json!({"name": "host", "hostPath": {"path": path}})
}

fn reduce_container(
    container: &Value,
    plugin_volume_name: Option<&Value>,
    uses_host_network: bool,
) -> Value {
    let host_ports: Value = items(&container["ports"])
        .filter(|port| uses_host_network || is_truthy(&port["hostPort"]))
        .map(|port| pick_fields(port, &["containerPort", "hostPort", "protocol"]))
        .collect();
    let mut reduced = json!({
        "name": container["name"],
        "image": reduce_image(container["image"].as_str().unwrap_or_default()),
        "resources": pick_fields(&container["resources"], &["requests", "limits"]),
        "restartPolicy": container["restartPolicy"],
        "securityContext": pick_fields(&container["securityContext"], SECURITY_CONTEXT_FIELDS),
        "ports": host_ports,
    });

    let mounts_plugin_folder =
        items(&container["volumeMounts"]).any(|mount| Some(&mount["name"]) == plugin_volume_name);
    if mounts_plugin_folder {
        reduced["volumeMounts"] = json!([{"name": "host", "mountPath": PLUGIN_FOLDER}]);
    }
    without_empty_fields(reduced)
}

/// Keeps the end of an image's path, which identifies a known plugin. The registry's address, the
/// tag and the digest are dropped.
fn reduce_image(image: &str) -> String {
    let without_digest = image.split('@').next().unwrap_or_default();
    let mut segments = without_digest.rsplit('/');
    let name_and_tag = segments.next().unwrap_or_default();
    let name = name_and_tag.split(':').next().unwrap_or_default();

    // Only `rocm/` tells AMD's `k8s-device-plugin` from NVIDIA's.
    if segments.next() == Some("rocm") {
        format!("{CAPTURED_REGISTRY}rocm/{name}")
    } else {
        format!("{CAPTURED_REGISTRY}{name}")
    }
}

/// An object that a workload names. The order of the fields is the order of the manifests.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Reference<'a> {
    kind: &'a str,
    /// This is empty for a cluster-scoped kind.
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Reference<'a> {
    fn cluster_scoped(kind: &'a str, name: &'a str) -> Self {
        Self {
            kind,
            namespace: "",
            name,
        }
    }
}

/// The objects of a [`Reading`] as they were read, by their kind, namespace and name.
pub struct Originals<'a>(HashMap<[&'a str; 3], &'a Value>);

impl<'a> Originals<'a> {
    pub fn new(reading: &'a Reading) -> Self {
        let key = |object: &'a Value| {
            let metadata = &object["metadata"];
            [&object["kind"], &metadata["namespace"], &metadata["name"]]
                .map(|field| field.as_str().unwrap_or_default())
        };
        Self(
            reading
                .raw_objects
                .iter()
                .map(|object| (key(object), object))
                .collect(),
        )
    }

    pub fn get(&self, kind: &'a str, namespace: &'a str, name: &'a str) -> Option<&'a Value> {
        self.0.get(&[kind, namespace, name]).copied()
    }
}

/// Returns manifests of the objects that the reduced workloads name, followed by the quotas of
/// their namespaces. An object that the cluster is known to lack stays missing, because that may be
/// the bug to replay.
pub fn prerequisites_for(
    reading: &Reading,
    observation: &Observation,
    workloads: &[&Value],
) -> Vec<Value> {
    let references: BTreeSet<Reference> =
        workloads.iter().copied().flat_map(references_in).collect();
    let originals = Originals::new(reading);
    let mut manifests: Vec<Value> = references
        .iter()
        .filter_map(|reference| {
            let original = originals.get(reference.kind, reference.namespace, reference.name);
            prerequisite_manifest(reading, observation, reference, original)
        })
        .collect();

    for object in &reading.raw_objects {
        let namespace = Reference::cluster_scoped("Namespace", namespace_of(object));
        if object["kind"] == "ResourceQuota" && references.contains(&namespace) {
            manifests.push(json!({
                "apiVersion": "v1",
                "kind": "ResourceQuota",
                "metadata": pick_fields(&object["metadata"], &["name", "namespace"]),
                "spec": object["spec"],
            }));
        }
    }
    manifests
}

/// Returns what a workload names, except the service account and priority classes that every
/// cluster has.
fn references_in(workload: &Value) -> Vec<Reference<'_>> {
    let namespace = workload["metadata"]["namespace"]
        .as_str()
        .unwrap_or("default");
    let spec = &workload["spec"];
    let pod_spec = spec.pointer("/template/spec").unwrap_or(spec);

    let mut references = vec![Reference::cluster_scoped("Namespace", namespace)];
    if let Some(name) = pod_spec["serviceAccountName"].as_str()
        && name != "default"
    {
        references.push(Reference {
            kind: "ServiceAccount",
            namespace,
            name,
        });
    }
    if let Some(name) = pod_spec["priorityClassName"].as_str()
        && !name.starts_with("system-")
    {
        references.push(Reference::cluster_scoped("PriorityClass", name));
    }
    if let Some(name) = pod_spec["runtimeClassName"].as_str() {
        references.push(Reference::cluster_scoped("RuntimeClass", name));
    }
    references
}

/// Returns the manifest of a referenced object, or `None` if the replay should not create it.
fn prerequisite_manifest(
    reading: &Reading,
    observation: &Observation,
    reference: &Reference,
    original: Option<&Value>,
) -> Option<Value> {
    // A workload's namespace must exist. An object of a kind that was not read is assumed to.
    let is_assumed = reference.kind == "Namespace" || !reading.kinds.contains(reference.kind);
    let original = match original {
        Some(object) => object,
        None if is_assumed => &Value::Null,
        None => return None,
    };

    let mut manifest = match reference.kind {
        "Namespace" => {
            let labels = pick_fields(&original["metadata"]["labels"], POD_SECURITY_LABELS);
            if !is_truthy(&labels) && SYSTEM_NAMESPACES.contains(&reference.name) {
                return None;
            }
            let metadata = without_empty_fields(json!({"labels": labels}));
            json!({"apiVersion": "v1", "metadata": metadata})
        }
        "PriorityClass" => {
            let priority = original["value"]
                .as_i64()
                .or_else(|| observed_priority(observation, reference.name))
                .unwrap_or(0);
            json!({"apiVersion": "scheduling.k8s.io/v1", "value": priority})
        }
        "RuntimeClass" => json!({"apiVersion": "node.k8s.io/v1", "handler": "runc"}),
        _ => json!({"apiVersion": "v1"}),
    };

    let class_fields = pick_fields(original, &["preemptionPolicy", "scheduling", "overhead"]);
    merge(&mut manifest, &class_fields);

    let metadata = without_empty_fields(json!({
        "name": reference.name,
        "namespace": reference.namespace,
    }));
    merge(
        &mut manifest,
        &json!({"kind": reference.kind, "metadata": metadata}),
    );
    Some(manifest)
}

/// Returns the value of a priority class, as admission wrote it into a pod of that class.
fn observed_priority(observation: &Observation, class_name: &str) -> Option<i64> {
    observation
        .workloads
        .iter()
        .filter(|workload| workload.template.priority_class_name.as_deref() == Some(class_name))
        .find_map(|workload| workload.pods.first())
        .map(|pod| i64::from(pod.spec.priority))
}

fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap_or_default()
}

/// Returns an object with those of the named fields that are present and not null.
fn pick_fields(object: &Value, names: &[&str]) -> Value {
    names
        .iter()
        .filter(|&&name| !object[name].is_null())
        .map(|&name| (name, object[name].clone()))
        .collect()
}

/// Removes the top-level fields that are null, false, zero or empty.
pub fn without_empty_fields(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| is_truthy(value));
    }
    object
}
