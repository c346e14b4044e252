//! Reads a scenario's steps.

use std::collections::HashSet;

use super::reader::{Reader, Shape};
use super::scenario::Folders;
use super::yaml::Node;
use super::{checks, cluster, manifests, sets};
use crate::plan::{Action, ClusterPlan, Deletion, NodeEdit, Step};

const STEP: Shape = Shape {
    name: "a step",
    keys: &["apply", "node", "delete", "refreshDevices", "run", "expect"],
    unbuilt: &["helm", "bundle", "gpuOperator", "controller", "chainsaw", "include", "when"],
};
const APPLY: Shape =
    Shape { name: "`apply`", keys: &["files", "objects", "namespace"], unbuilt: &["kustomize", "replace"] };
const DELETE: Shape = Shape { name: "`delete`", keys: &["workloads", "podsOf", "files", "namespace"], unbuilt: &[] };
const NODE: Shape =
    Shape { name: "`node`", keys: &["nodes", "label", "taint", "cordon", "remove", "add"], unbuilt: &[] };

pub fn read(reader: &mut Reader, scenario: &Node, folders: &Folders, cluster: &ClusterPlan) -> Vec<Step> {
    let field = reader.required(scenario, "steps");
    let mut node_names: HashSet<String> = cluster.nodes.iter().map(|node| node.name.clone()).collect();
    let steps = reader.each(field, |reader, node| {
        let (key, fields) = reader.choice(node, &STEP)?;
        let action = match key.text()? {
            "apply" => apply(reader, fields, folders)?,
            "node" => node_step(reader, fields, &mut node_names)?,
            "delete" => delete(reader, fields, folders)?,
            "refreshDevices" => refresh_devices(reader, fields)?,
            "run" => run(reader, fields, folders)?,
            _ => expect(reader, fields),
        };
        Some(Step { action, location: key.span.location() })
    });
    if let Some(field) = field.filter(|field| field.items().len() == steps.len())
        && !steps.iter().any(|step| matches!(step.action, Action::Expect(_)))
    {
        reader.refuse(field, "the scenario has no check, so it could never fail; add an `expect` step");
    }
    steps
}

fn apply(reader: &mut Reader, fields: &Node, folders: &Folders) -> Option<Action> {
    reader.map(fields, &APPLY)?;
    needs_one_of(reader, fields, &APPLY, &["files", "objects"]);
    Some(Action::Apply(manifests::read(reader, fields, folders)))
}

fn delete(reader: &mut Reader, fields: &Node, folders: &Folders) -> Option<Action> {
    reader.map(fields, &DELETE)?;
    needs_one_of(reader, fields, &DELETE, &["workloads", "podsOf", "files"]);
    if let Some(namespace) = fields.get("namespace").filter(|_| fields.get("files").is_none()) {
        reader.refuse(namespace, "`namespace` applies to `files`; name a workload as NAMESPACE/KIND/NAME");
    }
    let [workloads, pods_of] = ["workloads", "podsOf"].map(|key| sets::workloads(reader, fields.get(key)?));
    Some(Action::Delete(Deletion { workloads, pods_of, manifests: manifests::read(reader, fields, folders) }))
}

fn node_step(reader: &mut Reader, fields: &Node, taken: &mut HashSet<String>) -> Option<Action> {
    reader.map(fields, &NODE)?;
    if let Some(groups) = fields.get("add") {
        if fields.entries().len() > 1 {
            reader.refuse(fields, "`add` stands alone; change other nodes in a step of their own");
        }
        return Some(Action::AddNodes(cluster::nodes(reader, groups, taken)));
    }
    needs_one_of(reader, fields, &NODE, &["label", "taint", "cordon", "remove", "add"]);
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
        nodes: reader.required(fields, "nodes").and_then(|nodes| sets::nodes(reader, nodes))?,
    }))
}

fn refresh_devices(reader: &mut Reader, fields: &Node) -> Option<Action> {
    reader.map(fields, &Shape { name: "`refreshDevices`", keys: &["workloads"], unbuilt: &[] })?;
    let workloads = reader.required(fields, "workloads")?;
    sets::workloads(reader, workloads).map(Action::RefreshDevices)
}

fn run(reader: &mut Reader, script: &Node, folders: &Folders) -> Option<Action> {
    let text = reader.valid(script, |text| match text.trim() {
        "" => Err("`run` needs a script".into()),
        _ => Ok(()),
    })?;
    Some(Action::Run { script: text, folder: folders.home.join(".") })
}

fn expect(reader: &mut Reader, checks: &Node) -> Action {
    if checks.items().is_empty() {
        reader.refuse(checks, "`expect` has no check");
    }
    Action::Expect(reader.each(Some(checks), checks::read))
}

fn needs_one_of(reader: &mut Reader, fields: &Node, shape: &Shape, keys: &[&str]) {
    let has_other_problem =
        fields.entries().iter().any(|(key, _)| !shape.keys.contains(&key.text().unwrap_or_default()));
    if !has_other_problem && keys.iter().all(|key| fields.get(key).is_none()) {
        reader.refuse(fields, format!("{} needs one of: {}", shape.name, keys.join(", ")));
    }
}
