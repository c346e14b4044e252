//! A scenario document to one case for each of its variants.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use super::reader::{Reader, Shape};
use super::vars::{self, Expander, Overrides, Vars};
use super::yaml::{Node, Value};
use super::{cluster, sets, steps};
use crate::kubernetes::labels::validate_resource;
use crate::plan::{Action, Case, Expected, StandIn, StandInTarget};
use crate::workspace;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

const SCENARIO: Shape = Shape {
    name: "a scenario",
    keys: &[
        "apiVersion",
        "kind",
        "name",
        "description",
        "bug",
        "tags",
        "vars",
        "requires",
        "timeout",
        "cluster",
        "standIns",
        "realImages",
        "steps",
        "variants",
    ],
    unbuilt: &["matrix"],
};
const VARIANT: Shape = Shape { name: "a variant", keys: &["name", "description", "vars", "reproduces"], unbuilt: &[] };
const EXPECTED: Shape = Shape { name: "an item of `reproduces`", keys: &["reason", "workload", "node"], unbuilt: &[] };
const STAND_IN: Shape = Shape {
    name: "a stand-in",
    keys: &["workloads", "image", "advertises"],
    unbuilt: &["labels", "removesTaint", "behaves"],
};

/// Where the paths in a scenario lead.
pub struct Folders<'a> {
    /// The folder of the scenario's file.
    pub home: &'a Path,
    pub scratch: &'a Path,
}

pub fn cases(reader: &mut Reader, scenario: &Node, overrides: &Overrides) -> Vec<Case> {
    reader.refuse_duplicate_keys(scenario);
    reader.map(scenario, &SCENARIO);
    let defaults = vars::definitions(reader, scenario.get("vars"));
    let Some(variants) = scenario.get("variants") else {
        let vars = defaults.into_iter().chain(overrides.vars.clone()).collect();
        return case(reader, scenario, None, &vars).into_iter().collect();
    };
    if variants.items().is_empty() {
        reader.refuse(variants, "`variants` is empty, so nothing would run; add one or remove the key");
    }
    let known = vars::known_to(scenario);
    let mut names = HashSet::new();
    reader.each(Some(variants), |reader, variant| {
        reader.map(variant, &VARIANT)?;
        if let Some(name) = variant.get("name").filter(|name| !names.insert(name.text())) {
            reader.refuse(name, "another variant has this name too");
        }
        let own = vars::definitions(reader, variant.get("vars"));
        for (key, _) in variant.get("vars").map_or(&[][..], Node::entries) {
            if let Some(name) = key.text().filter(|name| !known.contains(name)) {
                reader.refuse(key, format!("the scenario has no variable `{name}`{}", vars::hint(name, &known)));
            }
        }
        let vars = defaults.clone().into_iter().chain(own).chain(overrides.vars.clone()).collect();
        case(reader, scenario, Some(variant), &vars)
    })
}

fn case(reader: &mut Reader, scenario: &Node, variant: Option<&Node>, vars: &Vars) -> Option<Case> {
    let scratch = workspace::fresh_path("scratch");
    let mut expander = Expander::new(reader, vars, &scratch);
    let variant = variant.map(|variant| expander.expand(&without_definitions(variant)));
    let scenario = &expander.expand(&without_definitions(scenario));
    let folders = Folders { home: &scenario.span.source.folder, scratch: &scratch };

    let name = name_of(reader, scenario);
    let variant_name = variant.as_ref().map(|variant| name_of(reader, variant).unwrap_or_default());
    let cluster = reader.required(scenario, "cluster").and_then(|node| cluster::read(reader, node, folders.home));
    let steps = steps::read(reader, scenario, &folders, &cluster.clone().unwrap_or_default());
    let reproduces = variant.as_ref().and_then(|variant| variant.get("reproduces"));
    let description = variant.as_ref().and_then(|variant| reader.optional_text(variant, "description"));
    let real_images = reader.each(scenario.get("realImages"), |reader, image| reader.text(image).map(String::from));
    let uses_kubelet =
        !real_images.is_empty() || steps.iter().any(|step| matches!(step.action, Action::RefreshDevices(_)));
    Some(Case {
        variant: variant_name,
        location: scenario.span.location(),
        description: description.or(reader.optional_text(scenario, "description")),
        bug: reader.optional_text(scenario, "bug"),
        tags: reader.each(scenario.get("tags"), |reader, tag| reader.text(tag).map(String::from)),
        requires_kubelet: !reader.each(scenario.get("requires"), requirement).is_empty() || uses_kubelet,
        real_images,
        timeout: scenario.get("timeout").and_then(|node| reader.duration(node)).unwrap_or(DEFAULT_TIMEOUT),
        stand_ins: reader.each(scenario.get("standIns"), stand_in),
        reproduces: reader.each(reproduces, expected),
        steps,
        scenario: name?,
        cluster: cluster?,
        scratch,
    })
}

/// Definitions are expanded where they are used, and each variant only with its own variables.
fn without_definitions(map: &Node) -> Node {
    let kept = map.entries().iter().filter(|(key, _)| !matches!(key.text(), Some("vars" | "variants")));
    Node { value: Value::Map(kept.cloned().collect()), span: map.span.clone() }
}

fn name_of(reader: &mut Reader, map: &Node) -> Option<String> {
    let node = reader.required(map, "name")?;
    reader.valid(node, |name| {
        let is_one_line = !name.trim().is_empty() && !name.contains('\n');
        is_one_line.then_some(()).ok_or_else(|| "a name is one line of text".into())
    })
}

fn requirement(reader: &mut Reader, node: &Node) -> Option<String> {
    reader.valid(node, |name| match name {
        "kubelet" => Ok(()),
        _ => Err(format!("unknown requirement `{name}`; the only one is `kubelet`")),
    })
}

fn expected(reader: &mut Reader, node: &Node) -> Option<Expected> {
    if !node.is_map() {
        return Some(Expected { reason: reader.parsed(node)?, workload: None, node: None });
    }
    reader.map(node, &EXPECTED)?;
    let workload = node.get("workload").and_then(|name| reader.parsed(name));
    let culprit = reader.optional_text(node, "node");
    let reason = reader.required(node, "reason")?;
    Some(Expected { reason: reader.parsed(reason)?, workload, node: culprit })
}

fn stand_in(reader: &mut Reader, node: &Node) -> Option<StandIn> {
    reader.map(node, &STAND_IN)?;
    let advertises = reader.each(node.get("advertises"), |reader, name| reader.valid(name, validate_resource));
    let target = match (node.get("workloads"), node.get("image")) {
        (Some(workloads), None) => StandInTarget::Workloads(sets::workloads(reader, workloads)?),
        (None, Some(image)) => StandInTarget::Image(reader.text(image)?.into()),
        _ => return reader.accept(node, Err("a stand-in has either `workloads` or `image`".into())),
    };
    Some(StandIn { target, advertises, location: node.span.location() })
}
