//! Reads a scenario's steps, and rejects those that make no sense together or for the backend.
//!
//! The smaller steps are read here. The others, such as `helm`, have their own modules.

pub mod bundle;
pub mod controller;
pub mod gitops;
pub mod gpu_operator;
pub mod helm;
pub mod include;

use std::path::Path;

use strum::VariantArray;

use super::cluster::NodeNames;
use super::format::{Field, MapFormat, NAMESPACE_FIELD, Shape, TEXTS, Type};
use super::reader::{KeywordEntry, Reader};
use super::scenario::Folders;
use super::vars::Vars;
use super::{chainsaw, checks, cluster, manifests, sets};
use crate::model::plan::{
    Action, Check, CheckKind, ClusterPlan, Deletion, NodeEdit, Purpose, Step, StepKind,
};
use crate::util::text::nearest;
use crate::util::yaml::YamlNode;

const APPLY: MapFormat = MapFormat {
    name: "`apply`",
    fields: &[
        Field::optional(
            "files",
            TEXTS,
            "Files, folders and globs, from this file's folder.",
        ),
        Field::optional("objects", Type::Any, "Objects that are written out here."),
        Field::optional("kustomize", TEXTS, "Folders with a kustomization."),
        NAMESPACE_FIELD,
        Field::optional(
            "replace",
            Type::AnyMap,
            "Text in the files, and what replaces it.",
        ),
    ],
};
const DELETE: MapFormat = MapFormat {
    name: "`delete`",
    fields: &[
        Field::optional(
            "workloads",
            sets::WORKLOADS_TYPE,
            "The workloads to delete.",
        ),
        Field::optional(
            "podsOf",
            sets::WORKLOADS_TYPE,
            "The workloads whose pods to delete.",
        ),
        Field::optional("files", TEXTS, "Files whose objects to delete."),
        Field::optional(
            "namespace",
            Type::Text,
            "The namespace for the objects in `files` that name none.",
        ),
    ],
};
const NODE: MapFormat = MapFormat {
    name: "`node`",
    fields: &[
        Field::optional("nodes", sets::NODES_TYPE, "The nodes to change."),
        Field::optional("label", TEXTS, "key=value, or key- to remove a label."),
        Field::optional(
            "taint",
            TEXTS,
            "key=value:Effect, or key- to remove a taint.",
        ),
        Field::optional("cordon", Type::Flag, "Cordons or uncordons the nodes."),
        Field::optional("remove", Type::Flag, "Removes the nodes."),
        Field::optional("add", Type::NodeGroups, "Groups of nodes to add."),
    ],
};
const REFRESH_DEVICES: MapFormat = MapFormat {
    name: "`refreshDevices`",
    fields: &[Field::required(
        "workloads",
        sets::WORKLOADS_TYPE,
        "The device plugins.",
    )],
};

pub const EVENTUALLY_KEY: &str = "eventually";
const EVENTUALLY: MapFormat = MapFormat {
    name: "an `expect` that waits",
    fields: &[Field::required(
        EVENTUALLY_KEY,
        Type::Checks,
        "Checks that are judged again until they all hold, or until `timeout` is over.",
    )],
};

/// Returns the type of a step's value, and the description that an editor shows for the step.
pub fn format(kind: StepKind) -> (Type, &'static str) {
    match kind {
        StepKind::Apply => (Type::Map(&APPLY), "Applies manifests over what is there."),
        StepKind::Helm => (
            Type::Map(&helm::HELM),
            "Installs or upgrades a chart with real Helm.",
        ),
        StepKind::Bundle => (Type::Text, "Installs the AICR bundle in this folder."),
        StepKind::Gitops => (
            Type::Either(&[Type::Text, Type::Map(&gitops::GITOPS)]),
            "Installs what Argo CD, Flux, kustomize or helmfile would from a repository.",
        ),
        StepKind::GpuOperator => (
            Type::Map(&gpu_operator::OPERATOR),
            "Starts the model of the GPU Operator.",
        ),
        StepKind::Controller => (
            Type::Map(&controller::CONTROLLER),
            "Runs a real controller for the rest of the scenario.",
        ),
        StepKind::Node => (Type::Map(&NODE), "Changes, adds or removes nodes."),
        StepKind::Delete => (
            Type::Map(&DELETE),
            "Deletes workloads, only their pods, or the objects in files.",
        ),
        StepKind::RefreshDevices => (
            Type::Map(&REFRESH_DEVICES),
            "Has device plugins list their devices again. It needs a kubelet.",
        ),
        StepKind::Run => (Type::Text, "A script for sh, with kubectl and KUBECONFIG."),
        StepKind::Include => (
            Type::Either(&[Type::Text, Type::Map(&include::INCLUDE)]),
            "Runs the steps of another file.",
        ),
        StepKind::Chainsaw => (
            Type::Either(&[Type::Text, Type::Map(&chainsaw::STEP)]),
            "Runs the Chainsaw Tests in a file, folder or glob.",
        ),
        StepKind::Expect => (
            Type::Either(&[Type::Checks, Type::Map(&EVENTUALLY)]),
            "Waits until the cluster has settled, and then judges all of these checks.",
        ),
    }
}

/// What a step can do to a cluster, as far as loading has to know.
#[derive(Clone, Copy, Default)]
struct Capabilities {
    /// Landfall itself sends objects to the API server, and so learns which fields were dropped.
    sends_objects: bool,
    /// The step may create any object, so it could be what installs a ClusterPolicy.
    may_create_objects: bool,
    changes_nodes: bool,
    /// The step can fail the scenario because of the state of the cluster.
    has_checks: bool,
}

fn capabilities(kind: StepKind) -> Capabilities {
    let none = Capabilities::default();
    match kind {
        StepKind::Apply | StepKind::Helm | StepKind::Bundle | StepKind::Gitops => Capabilities {
            sends_objects: true,
            may_create_objects: true,
            ..none
        },
        StepKind::GpuOperator => Capabilities {
            sends_objects: true,
            changes_nodes: true,
            ..none
        },
        StepKind::Controller | StepKind::Run => Capabilities {
            may_create_objects: true,
            ..none
        },
        StepKind::Chainsaw => Capabilities {
            may_create_objects: true,
            has_checks: true,
            ..none
        },
        StepKind::Node => Capabilities {
            changes_nodes: true,
            ..none
        },
        StepKind::Expect => Capabilities {
            has_checks: true,
            ..none
        },
        StepKind::Delete | StepKind::RefreshDevices | StepKind::Include => none,
    }
}

/// Reads the `steps` of a scenario whose variables are already expanded. `vars` is for expanding
/// the files that it includes.
pub fn read(
    reader: &mut Reader,
    scenario: &YamlNode,
    vars: &Vars,
    scratch: &Path,
    cluster: &ClusterPlan,
) -> Vec<Step> {
    let Some(field) = reader.required(scenario, "steps") else {
        return Vec::new();
    };
    let list = include::flatten_steps(reader, field, vars, scratch);
    if reader.is_past_limit {
        return Vec::new();
    }

    let mut sequence = Sequence {
        scratch,
        cluster,
        node_names: None,
        actions: Vec::new(),
        first_to_need_policy: None,
    };
    let steps = reader.each(Some(&list), |reader, node| sequence.read_step(reader, node));

    // These two rules apply only if nothing else is wrong, because a step that could not be read
    // may have been the missing one.
    let has_read_all = list.items().len() == steps.len() && !reader.has_problems_after(&list);
    if has_read_all && !sequence.has_step(|step| step.has_checks) {
        reader.reject(
            &list,
            "the scenario has no check, so it could never fail; add an `expect` step",
        );
    }
    if let Some(key) = sequence.first_to_need_policy
        && !reader.has_problems()
        && !sequence.has_step(|step| step.may_create_objects)
    {
        reader.reject(key, "`clusterPolicy` is missing, and no step installs one");
    }
    steps
}

/// Reads steps in order, and remembers what the later ones depend on.
struct Sequence<'a> {
    scratch: &'a Path,
    cluster: &'a ClusterPlan,
    /// The nodes after the steps so far. They are listed only once a step needs them.
    node_names: Option<NodeNames>,
    /// The actions of the steps so far.
    actions: Vec<Action>,
    /// The key of the first `gpuOperator` step that needs another step to install a ClusterPolicy.
    first_to_need_policy: Option<&'a YamlNode>,
}

impl<'a> Sequence<'a> {
    fn read_step(&mut self, reader: &mut Reader, node: &'a YamlNode) -> Option<Step> {
        let KeywordEntry { kind, key, value } = reader.keyword(node, "a step")?;
        if reader.purpose == Purpose::Check && kind != StepKind::Expect {
            reader.reject(
                key,
                "`check` only reads a cluster, so its scenarios have only `expect` steps",
            );
        }
        if reader.purpose == Purpose::Existing && capabilities(kind).changes_nodes {
            reader.reject(
                key,
                "this step changes nodes, which Landfall never does on an existing cluster",
            );
        }

        let folders = &Folders {
            home: &key.span.source.folder,
            scratch: self.scratch,
        };
        let action = self.read_action(reader, kind, value, folders)?;

        if let Action::Expect { checks, .. } = &action {
            self.reject_unusable_checks(reader, key, checks);
        }
        if reader.purpose == Purpose::Check && matches!(action, Action::Expect { waits: true, .. })
        {
            reader.reject(
                key,
                "`check` reads a cluster once, so it can't wait with `eventually`",
            );
        }
        if let Action::GpuOperator(plan) = &action
            && !plan.resources.has_main_resource()
            && !plan.is_optional
        {
            self.first_to_need_policy.get_or_insert(key);
        }

        self.actions.push(action.clone());
        Some(Step {
            action,
            location: key.span.location(),
        })
    }

    fn read_action(
        &mut self,
        reader: &mut Reader,
        kind: StepKind,
        value: &YamlNode,
        folders: &Folders,
    ) -> Option<Action> {
        match kind {
            StepKind::Apply => read_apply(reader, value, folders),
            StepKind::Helm => helm::read(reader, value, folders).map(Action::Helm),
            StepKind::Bundle => bundle::read(reader, value, folders),
            StepKind::Gitops => gitops::read(reader, value, folders).map(Action::GitOps),
            StepKind::GpuOperator => {
                gpu_operator::read(reader, value, folders.home, self.cluster, &self.actions)
                    .map(Action::GpuOperator)
            }
            StepKind::Controller => {
                controller::read(reader, value, folders).map(Action::Controller)
            }
            StepKind::Node => {
                let list_nodes = || NodeNames::from_groups(&self.cluster.nodes);
                read_node_step(
                    reader,
                    value,
                    self.cluster,
                    self.node_names.get_or_insert_with(list_nodes),
                )
            }
            StepKind::Delete => read_delete(reader, value, folders),
            StepKind::RefreshDevices => read_refresh_devices(reader, value),
            StepKind::Run => read_run(reader, value, folders),
            // Flattening leaves an `include` only if its step has a second key, which was reported.
            StepKind::Include => None,
            StepKind::Chainsaw => chainsaw::read_step(reader, value, folders.home),
            StepKind::Expect => Some(read_expect(reader, value)),
        }
    }

    /// Rejects an `expect` step if one of its checks can't be judged here.
    fn reject_unusable_checks(&self, reader: &mut Reader, key: &YamlNode, checks: &[Check]) {
        let has_check = |kind: CheckKind| checks.iter().any(|check| check.kind() == kind);

        if reader.purpose == Purpose::Check {
            let first_reason = CheckKind::VARIANTS
                .iter()
                .copied()
                .filter(|kind| has_check(*kind))
                .find_map(checks::why_unsupported_read_only);
            if let Some(message) = first_reason {
                reader.reject(key, message);
            }
        }

        if has_check(CheckKind::ValuesConsumed)
            && !reader.has_problems()
            && !self.has_step(|step| step.sends_objects)
        {
            reader.reject(
                key,
                "`valuesConsumed` has nothing to check: no earlier step installs or applies \
                 anything",
            );
        }
    }

    /// Whether the capabilities of any step so far satisfy `predicate`.
    fn has_step(&self, predicate: fn(Capabilities) -> bool) -> bool {
        self.actions
            .iter()
            .any(|action| predicate(capabilities(action.kind())))
    }
}

fn read_apply(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<Action> {
    reader.map(fields, &APPLY)?;
    require_one_of(reader, fields, &APPLY, &["files", "objects", "kustomize"]);
    Some(Action::Apply(manifests::read(reader, fields, folders)))
}

fn read_delete(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<Action> {
    reader.map(fields, &DELETE)?;
    require_one_of(reader, fields, &DELETE, &["workloads", "podsOf", "files"]);
    if let Some(namespace) = fields.get("namespace")
        && fields.get("files").is_none()
    {
        reader.reject(
            namespace,
            "`namespace` applies to `files`; name a workload as NAMESPACE/KIND/NAME",
        );
    }

    let workloads = fields
        .get("workloads")
        .and_then(|set| sets::read_workloads(reader, set));
    let pods_of = fields
        .get("podsOf")
        .and_then(|set| sets::read_workloads(reader, set));
    Some(Action::Delete(Deletion {
        workloads,
        pods_of,
        manifests: manifests::read(reader, fields, folders),
    }))
}

/// Reads a `node` step, which either adds nodes or edits them. It keeps `names` up to date.
fn read_node_step(
    reader: &mut Reader,
    fields: &YamlNode,
    cluster: &ClusterPlan,
    names: &mut NodeNames,
) -> Option<Action> {
    reader.map(fields, &NODE)?;
    if let Some(groups) = fields.get("add") {
        if fields.entries().len() > 1 {
            reader.reject(
                fields,
                "`add` stands alone; change other nodes in a step of their own",
            );
        }
        let nodes = cluster::read_node_groups(reader, groups, cluster, names);
        return Some(Action::AddNodes(nodes));
    }

    let operations = ["label", "taint", "cordon", "remove", "add"];
    require_one_of(reader, fields, &NODE, &operations);
    let remove = reader.flag(fields, "remove").unwrap_or(false);
    let labels = reader.each(fields.get("label"), Reader::parsed);
    let taints = reader.each(fields.get("taint"), Reader::parsed);
    let cordon = reader.flag(fields, "cordon");
    let nodes = reader.required(fields, "nodes")?;
    let nodes = sets::read_nodes(reader, nodes)?;
    if remove {
        names.remove(&nodes);
    }
    Some(Action::EditNodes(NodeEdit {
        nodes,
        labels,
        taints,
        cordon,
        remove,
    }))
}

fn read_refresh_devices(reader: &mut Reader, fields: &YamlNode) -> Option<Action> {
    reader.map(fields, &REFRESH_DEVICES)?;
    let workloads = reader.required(fields, "workloads")?;
    sets::read_workloads(reader, workloads).map(Action::RefreshDevices)
}

fn read_run(reader: &mut Reader, node: &YamlNode, folders: &Folders) -> Option<Action> {
    let script = reader.text(node)?;
    if script.trim().is_empty() {
        reader.reject(node, "`run` needs a script");
        return None;
    }
    Some(Action::Run {
        script: script.into(),
        // The folder of a bare file name is empty, which is not a valid working directory.
        folder: folders.home.join("."),
    })
}

/// Whether the value of an `expect` step has the key `eventually`, or a misspelling of it.
pub fn is_meant_to_wait(expect: &YamlNode) -> bool {
    let mut keys = expect.entries().iter().filter_map(|(key, _)| key.text());
    keys.any(|key| nearest(key, [EVENTUALLY_KEY]).is_some())
}

fn read_expect(reader: &mut Reader, value: &YamlNode) -> Action {
    let waited_for = value.get(EVENTUALLY_KEY);
    let waits = is_meant_to_wait(value);
    if waits {
        reader.map(value, &EVENTUALLY);
    }
    let checks = if waits { waited_for } else { Some(value) };
    if let Some(checks) = checks
        && checks.items().is_empty()
    {
        reader.reject(checks, "`expect` has no check");
    }
    Action::Expect {
        checks: reader.each(checks, checks::read),
        waits,
    }
}

/// Rejects a map that has none of `keys`. A map with an unknown key is left alone, since that key
/// has been reported and may be a misspelling of the missing one.
fn require_one_of(reader: &mut Reader, fields: &YamlNode, format: &MapFormat, keys: &[&str]) {
    let known_keys = format.keys();
    let has_unknown_key = fields
        .entries()
        .iter()
        .any(|(key, _)| !known_keys.contains(&key.text().unwrap_or_default()));
    let has_required_key = keys.iter().any(|key| fields.get(key).is_some());

    if !has_unknown_key && !has_required_key {
        let message = format!("{} needs one of: {}", format.name, keys.join(", "));
        reader.reject(fields, message);
    }
}
