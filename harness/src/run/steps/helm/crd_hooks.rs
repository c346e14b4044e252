//! Gives effect to a hook that upgrades a chart's CRDs, which Helm itself never does.
//!
//! A simulated hook runs no command. Without this, an upgrade would meet the old CRDs, and lose
//! every field that the new version adds.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::command;
use super::consumption::SOURCE_MARKER;
use super::render::capability_flags;
use crate::cluster::client::api::if_found;
use crate::k8s::manifest::Manifest;
use crate::model::plan::{HelmPlan, Manifests};
use crate::run::steps::apply::{self, PrunedFields};
use crate::run::steps::objects::crds::DEFINITIONS;
use crate::run::steps::{StepContext, StepResult};
use crate::util::json::{items, merge};
use crate::util::yaml::json_documents;

/// Applies the CRDs that a pre-upgrade hook of the chart would. `value_flags` give Helm the values.
pub async fn apply_upgraded_crds(
    context: &mut StepContext<'_>,
    plan: &HelmPlan,
    chart: &Path,
    value_flags: &[String],
) -> StepResult {
    let upgrades_all = plan.options.upgrades_crds;
    if context.cluster.capabilities().runs_real_pods && !upgrades_all {
        return Ok(());
    }
    let mut arguments =
        Vec::from(["template", "--is-upgrade", "--include-crds", &plan.release].map(String::from));
    arguments.extend([
        chart.display().to_string(),
        format!("--namespace={}", plan.namespace),
    ]);
    arguments.extend_from_slice(value_flags);
    arguments.extend(capability_flags(context.api()).await?);
    // If the chart does not render, the upgrade itself says why.
    let output = context
        .within(
            "Helm to render the chart",
            command::run(context.cluster, &arguments),
        )
        .await?;

    let mut objects = Vec::new();
    for document in output.stdout.split(SOURCE_MARKER).skip(1) {
        let (file, yaml) = document.split_once('\n').unwrap_or_default();
        objects.extend(json_documents(yaml).into_iter().map(|body| Manifest {
            body,
            origin: file.into(),
        }));
    }

    let mut upgraded = Vec::new();
    for definition in objects.iter().filter(|object| {
        is_in_crds_folder(object) && (upgrades_all || is_applied_by_hook(object, &objects))
    }) {
        // Helm looks up the kinds of a release's objects before it runs any hook.
        let kind = &definition.body["spec"]["names"]["kind"];
        let is_used = objects.iter().any(|object| object.body["kind"] == *kind);
        let path = format!("{}/{}", DEFINITIONS, definition.name());
        let is_needed = match if_found(context.api().get(&path).await)? {
            Some(stored) => !is_up_to_date(&stored, &definition.body),
            None => upgrades_all || !is_used,
        };
        if is_needed {
            upgraded.push(Arc::new(definition.clone()));
        }
    }
    if upgraded.is_empty() {
        return Ok(());
    }
    if !upgrades_all {
        context
            .record
            .add_simulated("a hook's upgrade of CRDs".into());
    }
    let manifests = Manifests {
        objects: upgraded,
        ..Manifests::default()
    };
    apply::run(context, &mut PrunedFields::default(), &manifests).await
}

/// Most CRDs are the same in both versions of a chart, and kubectl is slow to find that out.
fn is_up_to_date(stored: &Value, wanted: &Value) -> bool {
    let written = |definition: &Value| {
        let metadata = &definition["metadata"];
        let mut spec = json!({"conversion": {"strategy": "None"}});
        merge(&mut spec, &definition["spec"]);
        json!([spec, metadata["labels"], metadata["annotations"]])
    };
    written(stored) == written(wanted)
}

fn is_in_crds_folder(object: &Manifest) -> bool {
    object.kind() == "CustomResourceDefinition" && object.origin.contains("/crds/")
}

/// Whether a pre-upgrade hook among `objects` applies a file with the name of the CRD's, or a folder
/// of CRDs.
fn is_applied_by_hook(definition: &Manifest, objects: &[Manifest]) -> bool {
    let file_name = Path::new(&definition.origin).file_name();
    let names_it = |word: &&str| {
        let name = Path::new(word).file_name();
        word.contains('/') && (name == file_name || name.is_some_and(|name| name == "crds"))
    };

    let hooks = objects
        .iter()
        .filter(|object| object.hook_events().any(|event| event == "pre-upgrade"));
    let mut containers = hooks
        .filter_map(Manifest::hook_pod_spec)
        .flat_map(|pod| items(&pod["containers"]));
    containers.any(|container| {
        let parts = items(&container["command"])
            .chain(items(&container["args"]))
            .filter_map(Value::as_str);
        let words: Vec<&str> = parts
            .flat_map(|part| part.split([' ', '\n', '=', ';', '"', '\'']))
            .collect();
        words.contains(&"apply") && words.iter().any(names_it)
    })
}
