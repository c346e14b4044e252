//! A pod as its kubelet is shown it. The pod in the API server stays as it was applied, so neither
//! admission nor scheduling can notice a stand-in.

use serde_json::{Value, json};

use super::plugin::Offer;
use super::{AgentConfig, HOME};
use crate::k8s::PLUGIN_FOLDER;
use crate::model::plan::Behaviour;

/// What a stand-in keeps of its container. The kubelet needs these for its own admission and status.
const KEPT: [&str; 5] = [
    "name",
    "resources",
    "ports",
    "restartPolicy",
    "resizePolicy",
];

/// What a pod's stand-ins do.
#[derive(Clone, Default)]
pub struct Part {
    /// The first of them advertises these.
    pub offers: Vec<Offer>,
    pub behaviour: Behaviour,
}

/// Replaces each container that is not real.
pub fn substitute(pod: &mut Value, brief: &AgentConfig, part: &Part) {
    let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut) else {
        return;
    };
    let inventory = brief.inventory();
    let (mut offers, mut has_real) = (
        Some(&part.offers).filter(|offers| !offers.is_empty()),
        false,
    );
    for list in ["containers", "initContainers"] {
        for container in spec
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if inventory.is_real(container["image"].as_str().unwrap_or_default()) {
                container["imagePullPolicy"] = "Never".into();
                has_real = true;
            } else if part.behaviour == Behaviour::Fails && list == "containers" {
                *container = stand_in(container, brief, Some(&["fail"]));
                // It must not look ready in the moment before it fails.
                container["readinessProbe"] = probe_that_never_passes();
            } else if (part.behaviour == Behaviour::Succeeds || list == "initContainers")
                && container["restartPolicy"] != "Always"
            {
                *container = stand_in(container, brief, Some(&["succeed"]));
            } else if let Some(offers) = offers.take_if(|_| list == "containers") {
                *container = stand_in(
                    container,
                    brief,
                    Some(&["advertise", &json!(offers).to_string()]),
                );
            } else {
                *container = stand_in(container, brief, None);
            }
        }
    }
    if part.behaviour == Behaviour::HangsInInit {
        let first = spec.get("initContainers").and_then(|own| own.get(0));
        let hanging = stand_in(
            &json!({"name": first.map_or(&json!("landfall-init"), |own| &own["name"])}),
            brief,
            None,
        );
        let others = spec
            .get("initContainers")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .skip(1)
            .cloned();
        spec.insert(
            "initContainers".into(),
            [hanging].into_iter().chain(others).collect(),
        );
    }
    // No node has the handlers that RuntimeClasses name.
    spec.remove("runtimeClassName");
    if !has_real {
        spec.insert("securityContext".into(), json!({}));
        spec.retain(|field, _| {
            !["volumes", "hostUsers", "imagePullSecrets", "resourceClaims"]
                .contains(&field.as_str())
        });
    }
    let volumes = spec
        .entry("volumes")
        .or_insert(json!([]))
        .as_array_mut()
        .into_iter();
    volumes.for_each(|volumes| {
        volumes
            .extend(folders().map(|(name, path)| json!({"name": name, "hostPath": {"path": path}})))
    });
}

/// With no `role` for the agent, it only waits.
fn stand_in(container: &Value, brief: &AgentConfig, role: Option<&[&str]>) -> Value {
    let mut own: Value = KEPT
        .iter()
        .filter_map(|field| Some((*field, container.get(field)?.clone())))
        .collect();
    // No DRA driver is there to prepare a claim.
    own.get_mut("resources")
        .and_then(Value::as_object_mut)
        .map(|resources| resources.remove("claims"));
    own["image"] = brief.pause_image.as_str().into();
    own["imagePullPolicy"] = "Never".into();
    own["securityContext"] = json!({"runAsUser": 0, "runAsNonRoot": false});
    if let Some(role) = role {
        own["command"] = brief.launcher.command(role).into();
        own["volumeMounts"] = folders()
            .map(|(name, path)| json!({"name": name, "mountPath": path}))
            .to_vec()
            .into();
    }
    own
}

/// The API server fills in no defaults here, and a kubelet panics on a period of zero.
fn probe_that_never_passes() -> Value {
    json!({
        "exec": {"command": ["never"]}, "initialDelaySeconds": 3600,
        "periodSeconds": 10, "timeoutSeconds": 1, "successThreshold": 1, "failureThreshold": 3,
    })
}

fn folders() -> [(&'static str, &'static str); 2] {
    [
        ("landfall-agent", HOME),
        ("landfall-device-plugins", PLUGIN_FOLDER),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::observation::builder::yaml;
    use crate::model::plan::{Inventory, NodePlan};

    const POD: &str = "spec:
      runtimeClassName: nvidia
      volumes: [{name: absent, configMap: {name: absent}}]
      initContainers: [{name: wait, image: i, command: [sleep, inf]}, {name: side, image: i, restartPolicy: Always}]
      containers:
        - {name: own, image: mine, command: [serve], volumeMounts: [{name: absent}]}
        - {name: plugin, image: i, resources: {limits: {cpu: '1'}}, livenessProbe: {}, lifecycle: {}, envFrom: []}";

    fn shown(real_images: &[&str]) -> Value {
        let inventory = Inventory {
            real_images: real_images.iter().map(|image| (*image).into()).collect(),
            ..Inventory::default()
        };
        let brief = AgentConfig::new(
            &NodePlan::default(),
            &inventory,
            "pause",
            &crate::cluster::backend::kind::agent::Launcher::default(),
        );
        let mut pod = yaml(POD);
        substitute(
            &mut pod,
            &brief,
            &Part {
                offers: vec![Offer::new("a.io/b", "d{index}", "n", 1, None)],
                behaviour: Behaviour::Runs,
            },
        );
        pod["spec"].take()
    }

    #[test]
    fn a_stand_in_keeps_its_resources_and_loses_whatever_could_hold_it_up() {
        let spec = shown(&[]);
        let plugin = &spec["containers"][1];
        assert_eq!(
            (&plugin["image"], &plugin["resources"]),
            (&json!("pause"), &json!({"limits": {"cpu": "1"}}))
        );
        assert!(
            ["livenessProbe", "lifecycle", "envFrom"]
                .iter()
                .all(|field| plugin.get(field).is_none())
        );
        assert!(!spec.to_string().contains("absent") && spec.get("runtimeClassName").is_none());
        assert_eq!(
            (
                &spec["initContainers"][0]["command"][2],
                spec["initContainers"][1].get("command")
            ),
            (&json!("succeed"), None)
        );
    }

    #[test]
    fn a_real_container_stays_as_it_is_and_another_advertises() {
        let spec = shown(&["mine"]);
        assert_eq!(
            spec["containers"][0],
            yaml(
                "{name: own, image: mine, command: [serve], volumeMounts: [{name: absent}], imagePullPolicy: Never}"
            )
        );
        assert_eq!(
            (
                &spec["containers"][1]["command"][2],
                &spec["volumes"][0]["name"]
            ),
            (&json!("advertise"), &json!("absent"))
        );
    }
}
