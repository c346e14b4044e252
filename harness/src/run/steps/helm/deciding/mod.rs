//! Finds the Helm value that decides a finding, by marking values and rendering the chart again.
//!
//! No chart is known by name. A value counts only if its marker arrives in the field at fault.

mod probes;

use std::collections::BTreeMap;

use serde_json::Value;

use super::consumption::{Chart, Render, SOURCE_MARKER};
use super::releases::{InstalledRelease, Releases};
use super::render::{Renderer, capability_flags};
use crate::k8s::manifest::Manifest;
use crate::k8s::objects::Kind;
use crate::k8s::taint::Toleration;
use crate::model::gpu_operator::DRIVER_RESOURCE_LABEL;
use crate::model::judge::{DecidingValue, PodField};
use crate::model::observation::Workload;
use crate::run::steps::StepContext;
use crate::util::error::Result;
use crate::util::json::{self, Key, helm_path, items};
use crate::util::yaml::json_documents;
use probes::Probe;

/// How many renders one round of probes may take, if the chart keeps refusing its markers.
const MAX_RENDERS: usize = 24;

/// A field at fault, in the rendered object that it comes from.
struct Target<'a> {
    workload: &'a Workload,
    field: PodField,
    object: &'a Manifest,
    /// The JSON pointer of the field in the object.
    pointer: String,
}

impl Target<'_> {
    fn find_in<'r>(&self, render: &'r [Value]) -> &'r Value {
        let mut objects = render.iter().filter(|own| {
            own["kind"] == self.object.kind() && own["metadata"]["name"] == self.object.name()
        });
        objects
            .find_map(|own| own.pointer(&self.pointer))
            .unwrap_or(&Value::Null)
    }

    fn current(&self) -> &Value {
        self.find_in(std::slice::from_ref(&self.object.body))
    }
}

/// Gives each recorded finding that has a culprit the value that decides it, if there is one.
pub async fn name_deciding_values(
    context: &mut StepContext<'_>,
    releases: &Releases,
) -> Result<()> {
    let findings = context
        .record
        .failures
        .iter()
        .flat_map(|failure| &failure.findings);
    let culprits: std::collections::BTreeSet<(String, PodField)> = findings
        .filter_map(|finding| finding.culprit.as_ref())
        .map(|own| (own.workload.clone(), own.field.clone()))
        .collect();

    let mut values = BTreeMap::new();
    for release in releases.iter() {
        let find = |(id, field): &(String, PodField)| {
            let workload = context
                .record
                .observation
                .workloads
                .iter()
                .find(|own| own.id == *id)?;
            find_target(release, workload, field)
        };
        let targets: Vec<Target> = culprits.iter().filter_map(find).collect();
        if !targets.is_empty() {
            let flags = capability_flags(context.api()).await?;
            values.extend(trace(&Renderer::new(context, release, &flags), release, targets).await?);
        }
    }

    for finding in context
        .record
        .failures
        .iter_mut()
        .flat_map(|failure| &mut failure.findings)
    {
        let Some(culprit) = &finding.culprit else {
            continue;
        };
        if let Some(mut value) = values
            .get(&(culprit.workload.clone(), culprit.field.clone()))
            .cloned()
        {
            value.cure = value
                .cure
                .zip(culprit.toleration.clone())
                .map(|((path, kept), added)| (path, [kept, vec![added]].concat()));
            finding.value = Some(Box::new(value));
        }
    }
    Ok(())
}

/// An operand's fields come from the operator's custom resource, and any other's from its own object.
fn find_target<'a>(
    release: &'a InstalledRelease,
    workload: &'a Workload,
    field: &PodField,
) -> Option<Target<'a>> {
    let find =
        |fits: &dyn Fn(&Manifest) -> bool| release.objects.iter().find(|object| fits(object));
    let is_own = |object: &Manifest| {
        // kustomize may have moved what it rendered.
        let is_in_namespace =
            object.namespace().unwrap_or(&release.namespace) == workload.meta.namespace;
        object.workload_kind() == Some(workload.kind)
            && object.name() == workload.meta.name
            && (is_in_namespace || !release.is_in_cluster)
    };
    let is_operators = |object: &Manifest, kinds: &[&str]| {
        object.api_version().starts_with("nvidia.com/") && kinds.contains(&object.kind())
    };

    let (object, spec) = match (find(&is_own), workload.kind) {
        (Some(object), Kind::Pod) => (object, "/spec"),
        (Some(object), Kind::CronJob) => (object, "/spec/jobTemplate/spec/template/spec"),
        (Some(object), _) => (object, "/spec/template/spec"),
        (None, _) if workload.meta.labels.contains_key(DRIVER_RESOURCE_LABEL) => {
            (find(&|own| is_operators(own, &["NVIDIADriver"]))?, "/spec")
        }
        (None, _) if workload.is_operand() => (
            find(&|own| is_operators(own, &["ClusterPolicy", "GPUCluster"]))?,
            "/spec/daemonsets",
        ),
        (None, _) => return None,
    };
    let pointer = match field {
        PodField::Tolerations => format!("{spec}/tolerations"),
        PodField::Selector(key) => format!("{spec}/nodeSelector/{}", key.replace('/', "~1")),
        PodField::Affinity => format!("{spec}/affinity"),
        PodField::Reference(name) => format!("{spec}/{name}"),
    };
    let target = Target {
        workload,
        field: field.clone(),
        object,
        pointer,
    };
    // A field that the render lacks is the operator's or admission's own, unless it is a list to add to.
    (*field == PodField::Tolerations || !target.current().is_null()).then_some(target)
}

async fn trace(
    chart: &impl Chart,
    release: &InstalledRelease,
    mut targets: Vec<Target<'_>>,
) -> Result<BTreeMap<(String, PodField), DecidingValue>> {
    let given = &release.record["config"];
    let computed = chart.computed_values().await?;
    let mut found = BTreeMap::new();
    for round in 0..probes::ROUNDS {
        let faults = targets
            .iter()
            .map(|target| (&target.field, target.current()));
        let mut groups = vec![probes::for_round(round, &computed, given, faults)];
        for _ in 0..MAX_RENDERS {
            let Some(mut group) = groups
                .pop()
                .filter(|group| !group.is_empty() && !targets.is_empty())
            else {
                break;
            };
            let Some(render) = render_with(chart, given, &group).await? else {
                // The group is halved until each marker that the chart refuses is alone.
                if group.len() > 1 {
                    groups.push(group.split_off(group.len() / 2));
                    groups.push(group);
                }
                continue;
            };
            targets.retain(|target| {
                let marked = target.find_in(&render);
                let text = marked.to_string();
                // A toleration that is nested in another entry is none.
                let has_arrived = |probe: &&Probe| match target.field {
                    PodField::Tolerations => {
                        items(marked).any(|entry| entry["key"] == probe.marker)
                    }
                    _ => text.contains(&probe.marker),
                };
                let probe = group.iter().find(has_arrived);
                let value = probe.map(|probe| describe(release, &computed, target, probe, marked));
                found.extend(
                    value.map(|value| ((target.workload.id.clone(), target.field.clone()), value)),
                );
                probe.is_none()
            });
        }
    }
    Ok(found)
}

/// Returns the objects that the chart renders with the probes' values, unless it refuses them.
async fn render_with(
    chart: &impl Chart,
    given: &Value,
    probes: &[Probe],
) -> Result<Option<Vec<Value>>> {
    let mut values = if given.is_object() {
        given.clone()
    } else {
        serde_json::json!({})
    };
    for probe in probes {
        json::set(&mut values, &probe.path, probe.value.clone());
    }
    let Render::Manifests(text) = chart.render(&values).await? else {
        return Ok(None);
    };
    let documents = text
        .split(SOURCE_MARKER)
        .filter_map(|document| document.split_once('\n'));
    let objects = documents.filter(|(_, body)| !body.contains("\"CustomResourceDefinition\""));
    Ok(Some(
        objects.flat_map(|(_, body)| json_documents(body)).collect(),
    ))
}

fn describe(
    release: &InstalledRelease,
    computed: &Value,
    target: &Target,
    probe: &Probe,
    marked: &Value,
) -> DecidingValue {
    let cure = (target.field == PodField::Tolerations).then(|| {
        (
            probe.path.clone(),
            entries_to_keep(computed, &probe.path, target, marked),
        )
    });
    DecidingValue {
        release: release.id(),
        path: helm_path(&probe.path),
        location: release.find_location(&probe.path),
        values_location: release.nearest_location(&probe.path),
        cure,
    }
}

/// Returns the list's own entries, and those that the workload would lose once the list had any.
fn entries_to_keep(computed: &Value, path: &[Key], target: &Target, marked: &Value) -> Vec<Value> {
    let mut entries: Vec<Value> = json::get(computed, path)
        .into_iter()
        .flat_map(items)
        .cloned()
        .collect();
    entries.extend(
        items(target.current())
            .filter(|entry| !items(marked).any(|own| own == *entry))
            .cloned(),
    );
    // The operator's own tolerations apply only while the policy has none.
    if entries.is_empty() && target.pointer.starts_with("/spec/daemonsets") {
        entries.extend(
            target
                .workload
                .template
                .tolerations
                .iter()
                .map(Toleration::to_json),
        );
    }
    entries
}
