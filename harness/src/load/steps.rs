//! Reads a scenario's steps, and rejects those that make no sense together or for the backend.

use std::collections::HashSet;
use std::path::Path;

use strum::VariantArray;

use super::format::{Field, MapFormat, NAMESPACE_FIELD, Shape, TEXTS, Type};
use super::reader::{KeywordEntry, Reader};
use super::scenario::Folders;
use super::suite::{self, Unfolder};
use super::vars::Vars;
use super::{bundle, chainsaw, checks, cluster, controller, helm, manifests, operator, sets};
use crate::model::plan::{
    Action, Check, CheckKind, ClusterPlan, Deletion, NodeEdit, Purpose, Step, StepKind,
};
use crate::util::yaml::{Value, YamlNode};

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
        Field::optional("add", cluster::GROUPS_TYPE, "Groups of nodes to add."),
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

/// The type of a step's value, and what an editor says about the step.
pub fn format(kind: StepKind) -> (Type, &'static str) {
    match kind {
        StepKind::Apply => (Type::Map(&APPLY), "Applies manifests over what is there."),
        StepKind::Helm => (
            Type::Map(&helm::HELM),
            "Installs or upgrades a chart with real Helm.",
        ),
        StepKind::Bundle => (Type::Text, "Installs the AICR bundle in this folder."),
        StepKind::GpuOperator => (
            Type::Map(&operator::OPERATOR),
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
            Type::Either(&[Type::Text, Type::Map(&suite::INCLUDE)]),
            "Runs the steps of another file.",
        ),
        StepKind::Chainsaw => (
            Type::Either(&[Type::Text, Type::Map(&chainsaw::STEP)]),
            "Runs the Chainsaw Tests in a file, folder or glob.",
        ),
        StepKind::Expect => (
            Type::Checks,
            "Waits until the cluster has settled, and then judges all of these checks.",
        ),
    }
}

/// What a step can do to a cluster, as far as loading has to know.
#[derive(Clone, Copy, Default)]
struct Effects {
    /// Landfall itself sends objects to the API server, and so learns which fields were dropped.
    sends_objects: bool,
    /// It may put a ClusterPolicy into the cluster.
    may_create_objects: bool,
    changes_nodes: bool,
    /// It can fail the scenario over the state of the cluster.
    has_checks: bool,
}

fn effects(kind: StepKind) -> Effects {
    let none = Effects::default();
    match kind {
        StepKind::Apply | StepKind::Helm | StepKind::Bundle => Effects {
            sends_objects: true,
            may_create_objects: true,
            ..none
        },
        StepKind::GpuOperator => Effects {
            sends_objects: true,
            changes_nodes: true,
            ..none
        },
        StepKind::Controller | StepKind::Run => Effects {
            may_create_objects: true,
            ..none
        },
        StepKind::Chainsaw => Effects {
            may_create_objects: true,
            has_checks: true,
            ..none
        },
        StepKind::Node => Effects {
            changes_nodes: true,
            ..none
        },
        StepKind::Expect => Effects {
            has_checks: true,
            ..none
        },
        StepKind::Delete | StepKind::RefreshDevices | StepKind::Include => none,
    }
}

pub fn read(
    reader: &mut Reader,
    scenario: &YamlNode,
    vars: &Vars,
    scratch: &Path,
    cluster: &ClusterPlan,
) -> Vec<Step> {
    let Some(written) = reader.required(scenario, "steps") else {
        return Vec::new();
    };
    let mut unfolder = Unfolder {
        scratch,
        chain: Vec::new(),
        steps: Vec::new(),
    };
    unfolder.unfold(reader, written, vars);
    let list = YamlNode {
        value: Value::List(unfolder.steps),
        span: written.span.clone(),
    };

    let mut sequence = Sequence {
        scratch,
        cluster,
        node_names: cluster.nodes.iter().map(|node| node.name.clone()).collect(),
        actions: Vec::new(),
        first_to_need_policy: None,
    };
    let steps = reader.each(Some(&list), |reader, node| sequence.read_step(reader, node));

    // A step that could not be read may have been the missing one.
    let has_read_all = list.items().len() == steps.len() && !reader.has_problems_near(&list);
    if has_read_all && !sequence.has_step(|effects| effects.has_checks) {
        reader.reject(
            &list,
            "the scenario has no check, so it could never fail; add an `expect` step",
        );
    }
    if let Some(key) = sequence.first_to_need_policy
        && !reader.has_problems()
        && !sequence.has_step(|effects| effects.may_create_objects)
    {
        reader.reject(key, "`clusterPolicy` is missing, and no step installs one");
    }
    steps
}

/// Reads steps in order, and remembers what the later ones depend on.
struct Sequence<'a> {
    scratch: &'a Path,
    cluster: &'a ClusterPlan,
    /// The names that added nodes must not take.
    node_names: HashSet<String>,
    actions: Vec<Action>,
    /// The key of the first `gpuOperator` step that counts on a ClusterPolicy in the cluster.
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
        if reader.purpose == Purpose::Existing && effects(kind).changes_nodes {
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
        if let Action::Expect(checks) = &action {
            self.reject_unfit_checks(reader, key, checks);
        }
        if let Action::GpuOperator(plan) = &action
            && plan.policy.is_none()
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
            StepKind::Apply => apply(reader, value, folders),
            StepKind::Helm => helm::read(reader, value, folders).map(Action::Helm),
            StepKind::Bundle => bundle::read(reader, value, folders),
            StepKind::GpuOperator => {
                operator::read(reader, value, folders.home, self.cluster, &self.actions)
                    .map(Action::GpuOperator)
            }
            StepKind::Controller => {
                controller::read(reader, value, folders.home).map(Action::Controller)
            }
            StepKind::Node => node_step(reader, value, self.cluster, &mut self.node_names),
            StepKind::Delete => delete(reader, value, folders),
            StepKind::RefreshDevices => refresh_devices(reader, value),
            StepKind::Run => run(reader, value, folders),
            // Unfolding leaves an `include` only if its step has a second key, which was reported.
            StepKind::Include => None,
            StepKind::Chainsaw => chainsaw::step(reader, value, folders.home),
            StepKind::Expect => Some(expect(reader, value)),
        }
    }

    fn reject_unfit_checks(&self, reader: &mut Reader, key: &YamlNode, checks: &[Check]) {
        let has = |kind: CheckKind| checks.iter().any(|check| check.kind() == kind);
        if reader.purpose == Purpose::Check {
            let mut kinds = CheckKind::VARIANTS
                .iter()
                .copied()
                .filter(|kind| has(*kind));
            if let Some(message) = kinds.find_map(checks::why_unfit_for_read_only) {
                reader.reject(key, message);
            }
        }
        if has(CheckKind::ValuesConsumed)
            && !reader.has_problems()
            && !self.has_step(|effects| effects.sends_objects)
        {
            reader.reject(key, "`valuesConsumed` has nothing to check: no earlier step installs or applies anything");
        }
    }

    /// Whether one of the steps so far has an effect.
    fn has_step(&self, has_effect: fn(Effects) -> bool) -> bool {
        self.actions
            .iter()
            .any(|action| has_effect(effects(action.kind())))
    }
}

fn apply(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<Action> {
    reader.map(fields, &APPLY)?;
    needs_one_of(reader, fields, &APPLY, &["files", "objects", "kustomize"]);
    Some(Action::Apply(manifests::read(reader, fields, folders)))
}

fn delete(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<Action> {
    reader.map(fields, &DELETE)?;
    needs_one_of(reader, fields, &DELETE, &["workloads", "podsOf", "files"]);
    if let Some(namespace) = fields
        .get("namespace")
        .filter(|_| fields.get("files").is_none())
    {
        reader.reject(
            namespace,
            "`namespace` applies to `files`; name a workload as NAMESPACE/KIND/NAME",
        );
    }
    let [workloads, pods_of] =
        ["workloads", "podsOf"].map(|key| sets::workloads(reader, fields.get(key)?));
    Some(Action::Delete(Deletion {
        workloads,
        pods_of,
        manifests: manifests::read(reader, fields, folders),
    }))
}

fn node_step(
    reader: &mut Reader,
    fields: &YamlNode,
    cluster: &ClusterPlan,
    taken: &mut HashSet<String>,
) -> Option<Action> {
    reader.map(fields, &NODE)?;
    if let Some(groups) = fields.get("add") {
        if fields.entries().len() > 1 {
            reader.reject(
                fields,
                "`add` stands alone; change other nodes in a step of their own",
            );
        }
        return Some(Action::AddNodes(cluster::nodes(
            reader, groups, cluster, taken,
        )));
    }
    needs_one_of(
        reader,
        fields,
        &NODE,
        &["label", "taint", "cordon", "remove", "add"],
    );
    let remove = reader.flag(fields, "remove").unwrap_or(false);
    if remove {
        // Which names become free is known only when the step runs.
        taken.clear();
    }
    Some(Action::EditNodes(NodeEdit {
        labels: reader.each(fields.get("label"), Reader::parsed),
        taints: reader.each(fields.get("taint"), Reader::parsed),
        cordon: reader.flag(fields, "cordon"),
        remove,
        nodes: reader
            .required(fields, "nodes")
            .and_then(|nodes| sets::nodes(reader, nodes))?,
    }))
}

fn refresh_devices(reader: &mut Reader, fields: &YamlNode) -> Option<Action> {
    reader.map(fields, &REFRESH_DEVICES)?;
    let workloads = reader.required(fields, "workloads")?;
    sets::workloads(reader, workloads).map(Action::RefreshDevices)
}

fn run(reader: &mut Reader, script: &YamlNode, folders: &Folders) -> Option<Action> {
    let text = reader.valid(script, |text| match text.trim() {
        "" => Err("`run` needs a script".into()),
        _ => Ok(()),
    })?;
    Some(Action::Run {
        script: text,
        folder: folders.home.join("."),
    })
}

fn expect(reader: &mut Reader, checks: &YamlNode) -> Action {
    if checks.items().is_empty() {
        reader.reject(checks, "`expect` has no check");
    }
    Action::Expect(reader.each(Some(checks), checks::read))
}

fn needs_one_of(reader: &mut Reader, fields: &YamlNode, shape: &MapFormat, keys: &[&str]) {
    let has_other_problem = fields
        .entries()
        .iter()
        .any(|(key, _)| !shape.keys().contains(&key.text().unwrap_or_default()));
    if !has_other_problem && keys.iter().all(|key| fields.get(key).is_none()) {
        reader.reject(
            fields,
            format!("{} needs one of: {}", shape.name, keys.join(", ")),
        );
    }
}
