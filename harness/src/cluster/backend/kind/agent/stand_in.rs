//! Replaces the containers of a pod with stand-ins, in the copy that the kubelet sees.
//!
//! The pod in the API server stays as it was applied, so neither admission nor scheduling can
//! notice a stand-in.

use serde_json::{Map, Value, json};

use super::{AgentConfig, HOME};
use crate::cluster::backend::kind::held_pods::is_left_as_is;
use crate::k8s::PLUGIN_FOLDER;
use crate::k8s::kubelet::admission::is_safe_sysctl;
use crate::model::hardware::Offer;
use crate::model::plan::{Behaviour, Inventory};
use crate::util::json::items;

/// The container fields that a stand-in keeps. The kubelet needs them for admission and status.
const KEPT_CONTAINER_FIELDS: [&str; 5] = [
    "name",
    "resources",
    "ports",
    "restartPolicy",
    "resizePolicy",
];

/// The pod fields that only real containers need, and that could keep stand-ins from starting.
const REAL_ONLY_POD_FIELDS: [&str; 4] =
    ["volumes", "hostUsers", "imagePullSecrets", "resourceClaims"];

/// The name and path of each host folder that a stand-in mounts in order to run the agent.
const AGENT_VOLUMES: [(&str, &str); 2] = [
    ("landfall-agent", HOME),
    ("landfall-device-plugins", PLUGIN_FOLDER),
];

type JsonObject = Map<String, Value>;

/// What the stand-ins of one pod do.
#[derive(Clone, Default)]
pub struct StandInPlan {
    /// The file that lists the device plugins to run, if the pod has any. They all run in the first
    /// stand-in that keeps running.
    pub plugins_file: Option<String>,
    /// What they advertise unless the pod's annotation says otherwise.
    pub offers: Vec<Offer>,
    pub id_pattern: &'static str,
    pub behaviour: Behaviour,
}

/// Replaces each container of the pod with a stand-in, unless its image is one of the real ones.
pub fn substitute(pod: &mut Value, config: &AgentConfig, plan: &StandInPlan) {
    let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut) else {
        return;
    };
    let inventory = config.inventory();

    let mut has_real_container = false;
    for field in ["containers", "initContainers"] {
        for container in containers_mut(spec, field) {
            if is_real(container, &inventory) {
                // Landfall has loaded the image into the node.
                container["imagePullPolicy"] = "Never".into();
                has_real_container = true;
            }
        }
    }

    replace_containers(spec, config, &inventory, plan);
    replace_init_containers(spec, config, &inventory);
    if plan.behaviour == Behaviour::HangsInInit {
        make_first_init_container_hang(spec, config);
    }

    // No node has the handlers that RuntimeClasses name.
    spec.remove("runtimeClassName");
    if !has_real_container {
        keep_only_unsafe_sysctls(spec);
        spec.retain(|field, _| !REAL_ONLY_POD_FIELDS.contains(&field.as_str()));
    }
    add_agent_volumes(spec);
}

/// Reduces the pod's security context to what makes the kubelet reject the pod.
fn keep_only_unsafe_sysctls(spec: &mut JsonObject) {
    let context = spec.remove("securityContext").unwrap_or_default();
    let sysctls: Vec<&Value> = items(&context["sysctls"])
        .filter(|sysctl| !sysctl["name"].as_str().is_some_and(is_safe_sysctl))
        .collect();
    spec.insert("securityContext".into(), json!({"sysctls": sysctls}));
}

fn replace_containers(
    spec: &mut JsonObject,
    config: &AgentConfig,
    inventory: &Inventory,
    plan: &StandInPlan,
) {
    let mut plugins_file = plan.plugins_file.as_deref();
    for container in containers_mut(spec, "containers") {
        if is_real(container, inventory) {
            continue;
        }

        if plan.behaviour == Behaviour::Fails {
            *container = agent_stand_in(container, config, &["fail"]);
            // The container must not look ready in the moment before it fails.
            container["readinessProbe"] = never_passing_probe();
        } else if plan.behaviour == Behaviour::Succeeds && !always_restarts(container) {
            *container = agent_stand_in(container, config, &["succeed"]);
        } else if let Some(file) = plugins_file.take() {
            *container = agent_stand_in(container, config, &["advertise", file]);
        } else {
            *container = idle_stand_in(container, config);
        }
    }
}

/// Makes sidecars keep running, and all other init containers succeed at once.
fn replace_init_containers(spec: &mut JsonObject, config: &AgentConfig, inventory: &Inventory) {
    for container in containers_mut(spec, "initContainers") {
        if is_real(container, inventory) {
            continue;
        }

        *container = if always_restarts(container) {
            idle_stand_in(container, config)
        } else {
            agent_stand_in(container, config, &["succeed"])
        };
    }
}

/// Replaces the first init container with one that never ends, or adds one if the pod has none.
fn make_first_init_container_hang(spec: &mut JsonObject, config: &AgentConfig) {
    if let Some(first) = containers_mut(spec, "initContainers").first_mut() {
        // Only the name is kept, because a sidecar would not block the pod.
        let name = first["name"].clone();
        *first = idle_stand_in(&json!({"name": name}), config);
        return;
    }

    let hanging = idle_stand_in(&json!({"name": "landfall-init"}), config);
    spec.insert("initContainers".into(), json!([hanging]));
}

fn add_agent_volumes(spec: &mut JsonObject) {
    let Some(volumes) = spec.entry("volumes").or_insert(json!([])).as_array_mut() else {
        return;
    };
    for (name, path) in AGENT_VOLUMES {
        volumes.push(json!({"name": name, "hostPath": {"path": path}}));
    }
}

/// Builds a stand-in that only waits, in the pause image.
fn idle_stand_in(container: &Value, config: &AgentConfig) -> Value {
    let mut stand_in: Value = KEPT_CONTAINER_FIELDS
        .iter()
        .filter_map(|field| Some((*field, container.get(field)?.clone())))
        .collect();
    // There is no DRA driver to prepare a claim.
    if let Some(resources) = stand_in.get_mut("resources").and_then(Value::as_object_mut) {
        resources.remove("claims");
    }

    stand_in["image"] = config.pause_image.as_str().into();
    stand_in["imagePullPolicy"] = "Never".into();
    stand_in["securityContext"] = json!({"runAsUser": 0, "runAsNonRoot": false});
    stand_in
}

/// Builds a stand-in that runs the agent. `arguments` are its role and, if it takes one, a payload.
fn agent_stand_in(container: &Value, config: &AgentConfig, arguments: &[&str]) -> Value {
    let mounts: Value = AGENT_VOLUMES
        .iter()
        .map(|(name, path)| json!({"name": name, "mountPath": path}))
        .collect();

    let mut stand_in = idle_stand_in(container, config);
    stand_in["command"] = config.launcher.command(arguments).into();
    stand_in["volumeMounts"] = mounts;
    stand_in
}

/// Builds a readiness probe that never passes.
///
/// Every field is set, because the API server never sees the probe and so fills in no defaults. A
/// kubelet panics on a period of zero.
fn never_passing_probe() -> Value {
    json!({
        "exec": {"command": ["never"]},
        "initialDelaySeconds": 3600,
        "periodSeconds": 10,
        "timeoutSeconds": 1,
        "successThreshold": 1,
        "failureThreshold": 3,
    })
}

/// Returns the containers in a field of the pod's spec, or none if the field is missing.
fn containers_mut<'a>(spec: &'a mut JsonObject, field: &str) -> &'a mut [Value] {
    match spec.get_mut(field) {
        Some(Value::Array(containers)) => containers.as_mut_slice(),
        _ => &mut [],
    }
}

fn is_real(container: &Value, inventory: &Inventory) -> bool {
    is_left_as_is(container["image"].as_str().unwrap_or_default(), inventory)
}

fn always_restarts(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::backend::kind::agent::Launcher;
    use crate::model::observation::builder::yaml;
    use crate::model::plan::NodePlan;

    const POD: &str = "spec:
      runtimeClassName: nvidia
      volumes: [{name: absent, configMap: {name: absent}}]
      initContainers:
        - {name: wait, image: i, command: [sleep, inf]}
        - {name: side, image: i, restartPolicy: Always}
      containers:
        - {name: own, image: mine, command: [serve], volumeMounts: [{name: absent}]}
        - name: plugin
          image: i
          resources: {limits: {cpu: '1'}}
          livenessProbe: {}
          lifecycle: {}
          envFrom: []";

    /// Returns the spec of [`POD`] as the kubelet sees it, when the pod is a device plugin.
    fn substituted_spec(real_images: &[&str]) -> Value {
        let inventory = Inventory {
            real_images: real_images.iter().map(|image| (*image).into()).collect(),
            ..Inventory::default()
        };
        let launcher = Launcher::default();
        let config = AgentConfig::new(&NodePlan::default(), "", &inventory, "pause", &launcher);
        let plan = StandInPlan {
            plugins_file: Some("plugins.json".into()),
            ..StandInPlan::default()
        };

        let mut pod = yaml(POD);
        substitute(&mut pod, &config, &plan);
        pod["spec"].take()
    }

    #[test]
    fn stand_in_keeps_its_resources_and_drops_whatever_could_block_it() {
        let spec = substituted_spec(&[]);

        let plugin = &spec["containers"][1];
        assert_eq!(plugin["image"], json!("pause"));
        assert_eq!(plugin["resources"], json!({"limits": {"cpu": "1"}}));
        for field in ["livenessProbe", "lifecycle", "envFrom"] {
            assert!(plugin.get(field).is_none());
        }

        assert!(!spec.to_string().contains("absent"));
        assert!(spec.get("runtimeClassName").is_none());

        assert_eq!(spec["initContainers"][0]["command"][2], json!("succeed"));
        assert_eq!(spec["initContainers"][1].get("command"), None);
    }

    #[test]
    fn real_container_is_kept_and_another_container_advertises() {
        let spec = substituted_spec(&["mine"]);

        let expected = yaml(
            "{name: own, image: mine, command: [serve], volumeMounts: [{name: absent}], \
             imagePullPolicy: Never}",
        );
        assert_eq!(spec["containers"][0], expected);
        assert_eq!(spec["containers"][1]["command"][2], json!("advertise"));
        assert_eq!(spec["volumes"][0]["name"], json!("absent"));
    }
}
