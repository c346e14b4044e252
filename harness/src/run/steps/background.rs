//! Adds a capture's workloads to a cluster on which the user's own stack is installed.
//!
//! A capture also holds that stack as it ran. Applying it again would give every plugin a twin.

use std::collections::BTreeSet;

use super::apply::{self, PrunedFields};
use super::objects::manifests;
use super::{StepContext, StepResult};
use crate::cluster::client::api::if_found;
use crate::k8s::manifest::Manifest;
use crate::model::observation::{Workload, known_image};
use crate::model::plan::Manifests;
use crate::util::json::items;
use crate::util::text::abbreviated_list;

pub async fn run(context: &mut StepContext<'_>, captured: &Manifests) -> StepResult {
    let observation = context.cluster.cache.list_fresh().await?;
    let mut added = Manifests {
        objects: Vec::new(),
        ..captured.clone()
    };
    let mut ids = Vec::new();
    let mut twins = Vec::new();
    for object in &captured.objects {
        if let Some(located) =
            manifests::locate(context, object, captured.namespace.as_deref()).await?
            && if_found(context.api().read(&located.path()).await)?.is_some()
        {
            continue;
        }
        if let Some(kind) = object.workload_kind() {
            let id =
                Workload::format_id(object.namespace().unwrap_or("default"), kind, object.name());
            let installed = observation.workloads.iter();
            let mut own_stack = installed.filter(|own| {
                !observation
                    .inventory
                    .preexisting_workloads
                    .contains(&own.id)
            });
            if own_stack.any(|own| own.kind == kind && has_same_images(own, object)) {
                twins.push(id);
                continue;
            }
            ids.push(id);
        }
        added.objects.push(object.clone());
    }

    if !twins.is_empty() {
        let twins = abbreviated_list(twins);
        context.record.assume(format!(
            "these captured workloads are the input's own, under other names: {twins}"
        ));
    }
    context
        .cluster
        .cache
        .edit_inventory(|inventory| inventory.preexisting_workloads.extend(ids));
    apply::run(context, &mut PrunedFields::default(), &added).await
}

/// A capture keeps only the last part of an image's name.
fn has_same_images(workload: &Workload, captured: &Manifest) -> bool {
    let short = |image: &str| {
        image
            .rsplit('/')
            .next()
            .and_then(|name| name.split([':', '@']).next())
            .map(String::from)
    };
    let own: BTreeSet<_> = workload
        .template
        .containers
        .iter()
        .map(|container| short(known_image(container)))
        .collect();
    let containers = items(&captured.body["spec"]["template"]["spec"]["containers"]);
    own == containers
        .map(|container| container["image"].as_str().and_then(short))
        .collect()
}
