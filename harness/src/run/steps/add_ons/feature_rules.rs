//! Keeps the inventory's copy of the cluster's NodeFeatureRules current, for the simulated NFD.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::cluster::client::api::if_found;
use crate::cluster::client::discovery::resources;
use crate::model::observation::Observation;
use crate::run::steps::StepContext;
use crate::util::error::Result;
use crate::util::json::items;

const API_VERSION: &str = "nfd.k8s-sigs.io/v1alpha1";

/// Reads the rules if an NFD worker could act on them, and returns whether they have changed.
pub async fn refresh(context: &StepContext<'_>, observation: &Observation) -> Result<bool> {
    if observation.inventory.is_inferred || observation.nfd_workers().next().is_none() {
        return Ok(false);
    }

    // An assumed CRD has a plural of its own.
    let served = resources(context.api(), API_VERSION).await?;
    let mut list = Value::Null;
    if let Some(resource) = served.iter().find(|own| own.kind == "NodeFeatureRule") {
        let path = format!("/apis/{API_VERSION}/{}", resource.plural);
        list = if_found(context.api().get(&path).await)?.unwrap_or_default();
    }
    let mut rules = BTreeMap::new();
    for object in items(&list["items"]) {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        rules.insert(name.to_owned(), object["spec"]["rules"].clone());
    }
    if rules == observation.inventory.feature_rules {
        return Ok(false);
    }
    context
        .cluster
        .cache
        .edit_inventory(|inventory| inventory.feature_rules = rules);
    Ok(true)
}
