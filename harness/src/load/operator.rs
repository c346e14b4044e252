//! Reads the `gpuOperator` step.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::format::{Field, KnownKeys, MapFormat, NAMESPACE_FIELD, Type, names};
use super::helm::{OperatorChart, operator_version};
use super::reader::Reader;
use crate::k8s::labels::validate_namespace;
use crate::model::gpu_operator::{OPENSHIFT_LABEL, Release, SECTIONS, find_unmodelled_setting};
use crate::model::plan::{Action, ClusterPlan, OperatorPlan, SelectorMerge};
use crate::util::files::yaml_files;
use crate::util::yaml::YamlNode;

const SELECTOR_MERGES: [(&str, SelectorMerge); 3] = [
    ("ignored", SelectorMerge::Ignored),
    ("overwrites", SelectorMerge::Overwrites),
    ("protected", SelectorMerge::Protected),
];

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
            "A path or a spec. The default is the one in the cluster.",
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
            "Starts the model only if there is a ClusterPolicy.",
        ),
    ],
};
const SPEC: KnownKeys = KnownKeys {
    name: "a ClusterPolicy's spec",
    keys: SECTIONS,
};

/// `earlier` holds the steps before this one.
pub fn read(
    reader: &mut Reader,
    fields: &YamlNode,
    home: &Path,
    cluster: &ClusterPlan,
    earlier: &[Action],
) -> Option<OperatorPlan> {
    reader.map(fields, &OPERATOR)?;
    let version = reader.optional_text(fields, "version");
    let chart = installed_chart(earlier);
    let is_optional = reader.flag(fields, "optional").unwrap_or(false);
    if version.is_some() || !(is_optional || matches!(chart, Some(OperatorChart::Unknown))) {
        let of_chart = match &chart {
            Some(OperatorChart::Of(version)) => Some(version.as_str()),
            _ => None,
        };
        reader.accept(
            fields.get("version").unwrap_or(fields),
            Release::choose(version.as_deref(), of_chart),
        );
    }
    if let Some(node) = cluster
        .nodes
        .iter()
        .find(|node| node.labels.contains_key(OPENSHIFT_LABEL))
    {
        reader.reject(
            fields,
            format!("the operator model does not cover OpenShift, and the node {} has {OPENSHIFT_LABEL}", node.name),
        );
    }
    let (assets, asset_accounts) = fields
        .get("assets")
        .and_then(|node| assets(reader, node, home))
        .unzip();
    Some(OperatorPlan {
        version,
        is_optional,
        policy: fields
            .get("clusterPolicy")
            .map(|node| policy(reader, node, home).unwrap_or_default()),
        assets,
        asset_accounts: asset_accounts.unwrap_or_default(),
        namespace: fields
            .get("namespace")
            .and_then(|node| reader.valid(node, validate_namespace))
            .unwrap_or("gpu-operator".into()),
        selector_merge: fields
            .get("daemonsetsNodeSelector")
            .and_then(|node| selector_merge(reader, node))
            .unwrap_or_default(),
    })
}

fn installed_chart(actions: &[Action]) -> Option<OperatorChart> {
    actions.iter().rev().find_map(|action| match action {
        Action::Helm(helm) => helm
            .chart
            .as_ref()
            .map_or(Some(OperatorChart::Unknown), operator_version),
        Action::Bundle(actions) => installed_chart(actions),
        Action::GeneratedBundle(_) => Some(OperatorChart::Unknown),
        _ => None,
    })
}

fn selector_merge(reader: &mut Reader, node: &YamlNode) -> Option<SelectorMerge> {
    reader.named(node, "way", &SELECTOR_MERGES)
}

/// The spec of the ClusterPolicy that `node` is or names.
fn policy(reader: &mut Reader, node: &YamlNode, home: &Path) -> Option<Value> {
    let documents = match node.text() {
        Some(path) => reader.file(&home.join(path), Some(node))?,
        None => vec![node.clone()],
    };
    let objects: Vec<&YamlNode> = documents
        .iter()
        .flat_map(|document| document.get("items").unwrap_or(document).items())
        .collect();
    let is_policy = |object: &&YamlNode| {
        object.get_text("kind") == Some("ClusterPolicy")
            && object
                .get_text("apiVersion")
                .is_none_or(|version| version.starts_with("nvidia.com/"))
    };
    if let Some(kind) = objects
        .iter()
        .filter_map(|object| object.get_text("kind"))
        .find(|kind| ["NVIDIADriver", "GPUCluster"].contains(kind))
    {
        return reader.accept(
            node,
            Err(format!(
                "the operator model does not cover the {kind} resource"
            )),
        );
    }
    let spec = match objects
        .iter()
        .copied()
        .filter(is_policy)
        .collect::<Vec<_>>()[..]
    {
        [policy] => reader
            .required(policy, "spec")
            .filter(|spec| spec.is_map() || reader.map(spec, &SPEC).is_some())?,
        [] if node.text().is_none() && node.get("kind").is_none() => reader.map(node, &SPEC)?,
        ref policies => {
            let found = crate::util::text::abbreviated_list(
                objects
                    .iter()
                    .map(|object| object.get_text("kind").unwrap_or("a document with no kind")),
            );
            let wanted = if policies.is_empty() {
                "is not a ClusterPolicy of nvidia.com/v1"
            } else {
                "has several ClusterPolicies"
            };
            return reader.accept(node, Err(format!("this {wanted}; it holds: {found}")));
        }
    };
    let json = spec
        .to_json()
        .map_err(|problem| reader.report(problem))
        .ok()?;
    reader.accept(node, find_unmodelled_setting(&json).map_or(Ok(json), Err))
}

/// The DaemonSets and the names of the ServiceAccounts in a checkout's `assets`.
fn assets(
    reader: &mut Reader,
    node: &YamlNode,
    home: &Path,
) -> Option<(BTreeMap<String, Value>, Vec<String>)> {
    let folder = home.join(reader.text(node)?);
    let folder = Some(folder.join("assets"))
        .filter(|inner| inner.is_dir())
        .unwrap_or(folder);
    let (mut sets, mut accounts) = (BTreeMap::new(), vec![]);
    for file in reader.accept(node, yaml_files(&folder, |_| false))? {
        if file
            .strip_prefix(&folder)
            .is_ok_and(|inner| inner.to_string_lossy().contains("openshift"))
        {
            continue;
        }
        for document in reader.file(&file, Some(node)).unwrap_or_default() {
            let name = document
                .get("metadata")
                .and_then(|metadata| metadata.get_text("name"))
                .unwrap_or_default()
                .to_owned();
            match document.get_text("kind") {
                Some("ServiceAccount") => accounts.push(name),
                Some("DaemonSet") => sets.extend(
                    document
                        .to_json()
                        .map_err(|problem| reader.report(problem))
                        .map(|set| (name, filled(set))),
                ),
                _ => {}
            }
        }
    }
    let found = Some((sets, accounts)).filter(|(sets, _)| !sets.is_empty());
    reader.accept(
        node,
        found.ok_or(format!(
            "{} holds no DaemonSet; name the `assets` folder of an operator checkout",
            folder.display()
        )),
    )
}

/// Gives each placeholder a value that is valid wherever it stands. None is in a field that decides placement.
fn filled(mut object: Value) -> Value {
    let is_placeholder = |text: &str| text.starts_with("FILLED") && text.ends_with("OPERATOR");
    let paths: Vec<_> = crate::util::json::leaves(&object)
        .into_iter()
        .filter(|(_, leaf)| leaf.as_str().is_some_and(is_placeholder))
        .map(|(path, _)| path)
        .collect();
    paths
        .iter()
        .for_each(|path| crate::util::json::set(&mut object, path, "filled-by-the-model".into()));
    object
}
