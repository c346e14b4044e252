//! Reads a scenario's steps.

use std::collections::HashSet;
use std::path::Path;

use super::reader::{Reader, Shape};
use super::scenario::Folders;
use super::suite::Unfolder;
use super::vars::Vars;
use super::{bundle, checks, cluster, controller, helm, manifests, operator, sets};
use crate::model::plan::{Action, ClusterPlan, Deletion, NodeEdit, Purpose, Rule, Step};
use crate::util::yaml::{Value, YamlNode};

const STEP: Shape = Shape {
    name: "a step",
    keys: &[
        "apply",
        "helm",
        "bundle",
        "gpuOperator",
        "controller",
        "node",
        "delete",
        "refreshDevices",
        "run",
        "include",
        "chainsaw",
        "expect",
    ],
};
const APPLY: Shape = Shape {
    name: "`apply`",
    keys: &["files", "objects", "kustomize", "namespace", "replace"],
};
const DELETE: Shape = Shape {
    name: "`delete`",
    keys: &["workloads", "podsOf", "files", "namespace"],
};
const NODE: Shape = Shape {
    name: "`node`",
    keys: &["nodes", "label", "taint", "cordon", "remove", "add"],
};

pub fn read(
    reader: &mut Reader,
    scenario: &YamlNode,
    vars: &Vars,
    scratch: &Path,
    cluster: &ClusterPlan,
) -> Vec<Step> {
    let unfolded = reader.required(scenario, "steps").map(|steps| {
        let mut unfolder = Unfolder {
            scratch,
            chain: vec![],
            steps: vec![],
        };
        unfolder.unfold(reader, steps, vars);
        YamlNode {
            value: Value::List(unfolder.steps),
            span: steps.span.clone(),
        }
    });
    let field = unfolded.as_ref();
    let mut node_names: HashSet<String> =
        cluster.nodes.iter().map(|node| node.name.clone()).collect();
    let (mut earlier, mut policy_seekers) = (vec![], vec![]);
    let steps = reader.each(field, |reader, node| {
        let (key, fields) = reader.choice(node, &STEP)?;
        let folders = &Folders { home: &key.span.source.folder, scratch };
        if reader.purpose == Purpose::Check && key.text() != Some("expect") {
            reader.reject(key, "`check` only reads a cluster, so its scenarios have only `expect` steps");
        }
        if reader.purpose == Purpose::Existing && matches!(key.text(), Some("node" | "gpuOperator")) {
            reader.reject(key, "this step changes nodes, which Landfall never does on an existing cluster");
        }
        let action = match key.text()? {
            "apply" => apply(reader, fields, folders)?,
            "helm" => Action::Helm(helm::read(reader, fields, folders)?),
            "bundle" => bundle::read(reader, fields, folders)?,
            "gpuOperator" => Action::GpuOperator(operator::read(reader, fields, folders.home, cluster, &earlier)?),
            "controller" => Action::Controller(controller::read(reader, fields, folders.home)?),
            "node" => node_step(reader, fields, cluster, &mut node_names)?,
            "delete" => delete(reader, fields, folders)?,
            "refreshDevices" => refresh_devices(reader, fields)?,
            "chainsaw" => super::chainsaw::step(reader, fields, folders.home)?,
            "run" => run(reader, fields, folders)?,
            _ => expect(reader, fields),
        };
        match &action {
            Action::Expect(checks)
                if reader.purpose == Purpose::Check
                    && checks.iter().any(|check| matches!(check.rule, Rule::Allocates { .. })) =>
            {
                reader.reject(key, "`check` only reads a cluster, and `allocates` has to run a pod");
            }
            Action::Expect(checks)
                if reader.purpose == Purpose::Check
                    && checks.iter().any(|check| matches!(check.rule, Rule::Undisturbed { .. })) =>
            {
                reader.reject(key, "`check` sees a cluster at one moment, and `undisturbed` has to watch it");
            }
            Action::GpuOperator(plan) if plan.policy.is_none() && !plan.is_optional => policy_seekers.push(key),
            Action::Expect(checks)
                if checks.iter().any(|check| matches!(check.rule, Rule::ValuesConsumed { .. }))
                    && !reader.has_problems()
                    && !earlier.iter().any(sends_objects) =>
            {
                reader
                    .reject(key, "`valuesConsumed` has nothing to check: no earlier step installs or applies anything");
            }
            _ => {}
        }
        earlier.push(action.clone());
        Some(Step { action, location: key.span.location() })
    });
    if let Some(field) =
        field.filter(|field| field.items().len() == steps.len() && !reader.has_problems_near(field))
        && !steps
            .iter()
            .any(|step| matches!(step.action, Action::Expect(_) | Action::Chainsaw(_)))
    {
        reader.reject(
            field,
            "the scenario has no check, so it could never fail; add an `expect` step",
        );
    }
    let may_make_a_policy = |action: &Action| {
        !matches!(action, Action::GpuOperator(_))
            && (sends_objects(action)
                || matches!(
                    action,
                    Action::Run { .. } | Action::Controller(_) | Action::Chainsaw(_)
                ))
    };
    if let Some(key) = policy_seekers
        .first()
        .filter(|_| !reader.has_problems() && !earlier.iter().any(may_make_a_policy))
    {
        reader.reject(key, "`clusterPolicy` is missing, and no step installs one");
    }
    steps
}

fn sends_objects(action: &Action) -> bool {
    ["apply", "helm", "bundle", "gpuOperator"].contains(&action.keyword())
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
    reader.map(
        fields,
        &Shape {
            name: "`refreshDevices`",
            keys: &["workloads"],
        },
    )?;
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

fn needs_one_of(reader: &mut Reader, fields: &YamlNode, shape: &Shape, keys: &[&str]) {
    let has_other_problem = fields
        .entries()
        .iter()
        .any(|(key, _)| !shape.keys.contains(&key.text().unwrap_or_default()));
    if !has_other_problem && keys.iter().all(|key| fields.get(key).is_none()) {
        reader.reject(
            fields,
            format!("{} needs one of: {}", shape.name, keys.join(", ")),
        );
    }
}
