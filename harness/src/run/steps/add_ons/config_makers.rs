//! Finds out which missing ConfigMaps and Secrets something simulated would have made: an add-on for
//! one of its objects, or a Helm hook.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::manifest::{Manifest, object_id};
use crate::k8s::objects::ConfigId;
use crate::model::observation::{ADD_ONS, Observation, missing_configs};
use crate::run::steps::context::StepContext;
use crate::util::error::Result;
use crate::util::json::items;

/// Lets pods start without what would have been made, and returns whether there is any news.
pub async fn expect_made_configs(
    context: &StepContext<'_>,
    observation: &mut Observation,
) -> Result<bool> {
    let unexplained = find_unexplained(observation);
    if unexplained.is_empty() {
        return Ok(false);
    }

    let makers = &ADD_ONS.config_makers;
    let lookups = makers.iter().flat_map(|maker| maker.of.lookups()).collect();
    let objects = context
        .discovery
        .list_matching(context.api(), &lookups)
        .await?;

    let mut has_news = false;
    for config in unexplained {
        let makes_config =
            |object: &&Value| makers.iter().any(|maker| maker.makes(object, &config));
        let maker = match objects.iter().find(makes_config) {
            Some(object) => Some(format!("the add-on of {}", object_id(object))),
            None => find_making_hook(&context.release_objects, &config),
        };
        if maker.is_some() {
            expect_config(context, config, maker);
            has_news = true;
        }
    }
    observation.set_inventory(context.cluster.cache.inventory());
    Ok(has_news)
}

/// Lets pods start without `config`. `maker` is what would have made it, if that is known.
pub fn expect_config(context: &StepContext<'_>, config: ConfigId, maker: Option<String>) {
    context.cluster.cache.edit_inventory(|inventory| {
        inventory.expected_configs.insert(config, maker);
    });
}

fn find_unexplained(observation: &Observation) -> BTreeSet<ConfigId> {
    let inventory = &observation.inventory;
    if inventory.is_inferred {
        return BTreeSet::new();
    }
    let templates = observation
        .workloads
        .iter()
        .filter_map(|own| own.template_pod());
    let pods = observation.objects.pods.values().chain(templates);
    pods.flat_map(|pod| missing_configs(pod, &observation.objects))
        .filter(|config| !matches!(inventory.expected_configs.get(config), Some(Some(_))))
        .collect()
}

/// Names a hook among a release's `objects` that could have made `config`: its command names the
/// object, or it may create objects of that kind. Every object must have its namespace.
pub fn find_making_hook(objects: &[Manifest], config: &ConfigId) -> Option<String> {
    let hook = objects.iter().find(|object| {
        object.hook_pod_spec().is_some_and(|pod| {
            names_config(pod, config) || may_create(objects, object, pod, config)
        })
    })?;
    Some(format!("the hook {}", hook.title()))
}

fn names_config(pod: &Value, config: &ConfigId) -> bool {
    let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
    containers
        .flat_map(|container| items(&container["command"]).chain(items(&container["args"])))
        .filter_map(Value::as_str)
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && !"-.".contains(c)))
        .any(|word| word == config.name)
}

/// A hook's roles are usually deleted with it, so the API server can't be asked.
fn may_create(objects: &[Manifest], hook: &Manifest, pod: &Value, config: &ConfigId) -> bool {
    let account = pod["serviceAccountName"].as_str().unwrap_or("default");
    let is_hook_account = |subject: &Value| {
        let namespace = subject["namespace"].as_str();
        subject["kind"] == "ServiceAccount"
            && subject["name"] == account
            && namespace.is_none_or(|namespace| Some(namespace) == hook.namespace())
    };
    let lists = |list: &Value, word: &str| items(list).any(|item| item == word || item == "*");
    let resource = format!("{}s", config.kind.singular());
    let allows_creation = |role: &Manifest| {
        items(&role.body["rules"])
            .any(|rule| lists(&rule["verbs"], "create") && lists(&rule["resources"], &resource))
    };

    objects
        .iter()
        .filter(|binding| match binding.kind() {
            "RoleBinding" => binding.namespace() == Some(&config.namespace),
            kind => kind == "ClusterRoleBinding",
        })
        .filter(|binding| items(&binding.body["subjects"]).any(is_hook_account))
        .any(|binding| {
            let wanted = &binding.body["roleRef"];
            let mut roles = objects
                .iter()
                .filter(|role| wanted["kind"] == role.kind() && wanted["name"] == role.name());
            roles.any(allows_creation)
                || BUILT_IN_EDITORS.iter().any(|name| wanted["name"] == *name)
        })
}

/// The built-in ClusterRoles that may create ConfigMaps and Secrets.
const BUILT_IN_EDITORS: [&str; 3] = ["cluster-admin", "admin", "edit"];
