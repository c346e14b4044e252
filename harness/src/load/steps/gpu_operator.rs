//! Reads the `gpuOperator` step, which starts the model of the GPU Operator.
//!
//! Whatever the model does not cover is rejected here, as far as that is known before the run.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::helm::{OperatorVersion, find_operator_version};
use crate::k8s::labels::{validate_namespace, validate_node_name};
use crate::load::format::{Field, KnownKeys, MapFormat, NAMESPACE_FIELD, Type, names};
use crate::load::reader::Reader;
use crate::model::gpu_operator::{OPENSHIFT_LABEL, Release, SECTIONS, find_unmodelled_setting};
use crate::model::plan::{Action, ClusterPlan, OperatorPlan, OperatorResources, SelectorMerge};
use crate::util::files::yaml_files;
use crate::util::json;
use crate::util::text::abbreviated_list;
use crate::util::yaml::YamlNode;

const SELECTOR_MERGES: [(&str, SelectorMerge); 3] = [
    ("ignored", SelectorMerge::Ignored),
    ("overwrites", SelectorMerge::Overwrites),
    ("protected", SelectorMerge::Protected),
];

/// The fields of the `gpuOperator` step.
pub const OPERATOR: MapFormat = MapFormat {
    name: "`gpuOperator`",
    fields: &[
        Field::optional(
            "version",
            Type::Text,
            "The version to model. The default is the installed chart's.",
        ),
        Field::optional(
            "clusterPolicy",
            Type::Any,
            "A spec, or a file that may also hold NVIDIADrivers or a GPUCluster. The default is the cluster's.",
        ),
        Field::optional(
            "assets",
            Type::Text,
            "A checkout's assets, to use instead of the built-in operands.",
        ),
        NAMESPACE_FIELD,
        Field::optional(
            "daemonsetsNodeSelector",
            Type::OneOfAnyCase(|| names(&SELECTOR_MERGES)),
            "What the operator does with daemonsets.nodeSelector.",
        ),
        Field::optional(
            "optional",
            Type::Flag,
            "Starts the model only if there is a ClusterPolicy or a GPUCluster.",
        ),
    ],
};

const SPEC: KnownKeys = KnownKeys {
    name: "a ClusterPolicy's spec",
    keys: SECTIONS,
};

/// What the model takes from the `assets` folder of a checkout of the operator.
#[derive(Default)]
struct Assets {
    daemon_sets: BTreeMap<String, Value>,
    service_accounts: Vec<String>,
}

/// Reads the step. `earlier_actions` are the steps before it, which may have installed the chart.
pub fn read(
    reader: &mut Reader,
    fields: &YamlNode,
    home: &Path,
    cluster: &ClusterPlan,
    earlier_actions: &[Action],
) -> Option<OperatorPlan> {
    reader.map(fields, &OPERATOR)?;

    let version = reader.optional_text(fields, "version");
    let is_optional = reader.flag(fields, "optional").unwrap_or(false);
    reader.accept(
        fields.get("version").unwrap_or(fields),
        validate_version(version.as_deref(), is_optional, earlier_actions),
    );
    reader.accept(fields, validate_not_openshift(cluster));

    let assets = fields
        .get("assets")
        .and_then(|field| read_assets(reader, field, home));
    let (daemon_sets, service_accounts) = match assets {
        Some(assets) => (Some(assets.daemon_sets), assets.service_accounts),
        None => (None, Vec::new()),
    };

    Some(OperatorPlan {
        version,
        is_optional,
        resources: fields
            .get("clusterPolicy")
            .and_then(|field| read_resources(reader, field, home))
            .unwrap_or_default(),
        assets: daemon_sets,
        asset_accounts: service_accounts,
        namespace: fields
            .get("namespace")
            .and_then(|field| reader.valid(field, validate_namespace))
            .unwrap_or("gpu-operator".into()),
        names_namespace: fields.get("namespace").is_some(),
        selector_merge: fields
            .get("daemonsetsNodeSelector")
            .and_then(|field| reader.named(field, "way", &SELECTOR_MERGES))
            .unwrap_or_default(),
    })
}

/// Checks that the step or the installed chart names a version that the model covers, and that the
/// two agree.
fn validate_version(
    requested: Option<&str>,
    is_optional: bool,
    earlier_actions: &[Action],
) -> Result<(), String> {
    let installed = find_installed_version(earlier_actions);

    // An optional step needs no version, and an unknown one is checked when the step runs.
    let is_unknown = matches!(installed, Some(OperatorVersion::Unknown));
    if requested.is_none() && (is_optional || is_unknown) {
        return Ok(());
    }

    let chart_version = match &installed {
        Some(OperatorVersion::Known(version)) => Some(version.as_str()),
        Some(OperatorVersion::Unknown) | None => None,
    };
    Release::choose(requested, chart_version)?;
    Ok(())
}

/// Returns the version from the last action that may have installed or removed the operator's
/// chart, or `None` if there is no such action.
fn find_installed_version(actions: &[Action]) -> Option<OperatorVersion> {
    actions.iter().rev().find_map(|action| match action {
        Action::Helm(helm) => match &helm.chart {
            Some(chart) => find_operator_version(chart),
            // The release that is uninstalled may or may not be the operator's.
            None => Some(OperatorVersion::Unknown),
        },
        Action::Bundle(actions) => find_installed_version(actions),
        Action::GitOps(_) => Some(OperatorVersion::Unknown),
        _ => None,
    })
}

fn validate_not_openshift(cluster: &ClusterPlan) -> Result<(), String> {
    for group in cluster.nodes.groups() {
        if group.template().labels.contains_key(OPENSHIFT_LABEL)
            && let Some(node) = group.node_names().next()
        {
            return Err(format!(
                "the operator model does not cover OpenShift, and the node {node} has \
                 {OPENSHIFT_LABEL}"
            ));
        }
    }
    Ok(())
}

/// Reads `clusterPolicy`, which is the path of a file, inline resources, or just a ClusterPolicy's spec.
fn read_resources(reader: &mut Reader, field: &YamlNode, home: &Path) -> Option<OperatorResources> {
    if field.is_map() && field.get("kind").is_none() && field.get("items").is_none() {
        let spec = reader.map(field, &SPEC)?;
        return Some(OperatorResources {
            policy: Some(read_spec(reader, field, spec)?),
            ..OperatorResources::default()
        });
    }

    let documents = match field.text() {
        Some(path) => reader.file(&home.join(path), Some(field))?,
        None => vec![field.clone()],
    };
    let objects: Vec<&YamlNode> = documents
        .iter()
        .flat_map(|document| document.get("items").unwrap_or(document).items())
        .collect();

    let mut resources = OperatorResources::default();
    for object in &objects {
        let Some(kind) = operator_kind(object) else {
            continue;
        };
        let spec = reader.required(object, "spec")?;
        // The spec of a complete resource must be a map, but its keys are left to `valuesConsumed`.
        if !spec.is_map() {
            reader.map(spec, &SPEC)?;
        }
        let spec = read_spec(reader, field, spec)?;
        let (earlier, plural) = match kind {
            "ClusterPolicy" => (resources.policy.replace(spec), "ClusterPolicies"),
            "GPUCluster" => (resources.gpu_cluster.replace(spec), "GPUClusters"),
            _ => {
                let metadata = reader.required(object, "metadata")?;
                let name = reader.required(metadata, "name")?;
                let name = reader.valid(name, validate_node_name)?;
                (
                    resources.drivers.insert(name, spec),
                    "NVIDIADrivers of one name",
                )
            }
        };
        if earlier.is_some() {
            reject_contents(reader, field, &format!("has several {plural}"), &objects);
            return None;
        }
    }
    if resources.iter().next().is_none() {
        reject_contents(
            reader,
            field,
            "is not a ClusterPolicy of nvidia.com/v1",
            &objects,
        );
    }
    Some(resources)
}

fn read_spec(reader: &mut Reader, field: &YamlNode, spec: &YamlNode) -> Option<Value> {
    let spec = spec
        .to_json()
        .map_err(|problem| reader.report(problem))
        .ok()?;
    if let Some(message) = find_unmodelled_setting(&spec) {
        reader.reject(field, message);
    }
    Some(spec)
}

fn reject_contents(reader: &mut Reader, field: &YamlNode, mistake: &str, objects: &[&YamlNode]) {
    let kinds = objects
        .iter()
        .map(|object| object.get_text("kind").unwrap_or("a document with no kind"));
    let message = match objects {
        [] => format!("this {mistake}; it is empty"),
        _ => format!("this {mistake}; it holds: {}", abbreviated_list(kinds)),
    };
    reader.reject(field, message);
}

/// Returns the kind of one of the operator's resources. Kyverno has a ClusterPolicy too.
fn operator_kind(object: &YamlNode) -> Option<&str> {
    let version = object.get_text("apiVersion");
    let is_nvidias = version.is_none_or(|version| version.starts_with("nvidia.com/"));
    let kind = object.get_text("kind")?;
    (is_nvidias && matches!(kind, "ClusterPolicy" | "GPUCluster" | "NVIDIADriver")).then_some(kind)
}

/// Reads `assets`, which names either a checkout of the operator or its `assets` folder.
fn read_assets(reader: &mut Reader, field: &YamlNode, home: &Path) -> Option<Assets> {
    let mut folder = home.join(reader.text(field)?);
    if folder.join("assets").is_dir() {
        folder.push("assets");
    }
    let files = reader.accept(field, yaml_files(&folder, |_| false))?;

    let mut assets = Assets::default();
    for file in files {
        let is_for_openshift = file
            .strip_prefix(&folder)
            .is_ok_and(|relative_path| relative_path.to_string_lossy().contains("openshift"));
        if is_for_openshift {
            continue;
        }
        for object in reader.file(&file, Some(field)).unwrap_or_default() {
            assets.add(reader, &object);
        }
    }

    if assets.daemon_sets.is_empty() {
        let message = format!(
            "{} holds no DaemonSet; name the `assets` folder of an operator checkout",
            folder.display()
        );
        reader.reject(field, message);
        return None;
    }
    Some(assets)
}

impl Assets {
    /// Adds a DaemonSet or a ServiceAccount. Any other object is ignored.
    fn add(&mut self, reader: &mut Reader, object: &YamlNode) {
        let name = object
            .get("metadata")
            .and_then(|metadata| metadata.get_text("name"))
            .unwrap_or_default()
            .to_owned();

        match object.get_text("kind") {
            Some("ServiceAccount") => self.service_accounts.push(name),
            Some("DaemonSet") => match object.to_json() {
                Ok(mut daemon_set) => {
                    fill_placeholders(&mut daemon_set);
                    self.daemon_sets.insert(name, daemon_set);
                }
                Err(problem) => reader.report(problem),
            },
            _ => {}
        }
    }
}

/// Replaces each placeholder, such as `FILLED BY THE OPERATOR`, with a value that is valid in any
/// of their fields. The value does not matter, because none of those fields affects placement.
fn fill_placeholders(object: &mut Value) {
    let is_placeholder = |text: &str| text.starts_with("FILLED") && text.ends_with("OPERATOR");
    let paths: Vec<_> = json::leaves(object)
        .into_iter()
        .filter(|(_, leaf)| leaf.as_str().is_some_and(is_placeholder))
        .map(|(path, _)| path)
        .collect();

    for path in paths {
        json::set(object, &path, "filled-by-the-model".into());
    }
}
