//! A scenario document to one case for each of its variants.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use super::format::{
    API_VERSION_FIELD, DESCRIPTION_FIELD, Field, KIND_FIELD, MapFormat, TEXTS, Type, VARS_FIELD,
};
use super::reader::Reader;
use super::vars::{self, Expander, Overrides, Vars};
use super::{cluster, stand_in, steps, suite};
use crate::model::plan::{Action, Case, ExpectedFinding, Purpose, Reason};
use crate::util::process::workspace;
use crate::util::yaml::{Value, YamlNode};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Definitions are expanded where they are used, and each variant only with its own variables.
const DEFINITIONS: [&str; 3] = ["vars", "variants", "matrix"];

const KUBELET_REQUIREMENT: &str = "kubelet";
const REASON_TYPE: Type = Type::OneOf(|| Reason::ALL.iter().map(|reason| reason.name()).collect());

pub const SCENARIO: MapFormat = MapFormat {
    name: "a scenario",
    fields: &[
        API_VERSION_FIELD,
        KIND_FIELD,
        Field::required("name", Type::Text, "The name in reports."),
        DESCRIPTION_FIELD,
        Field::optional(
            "bug",
            Type::Text,
            "A link to the report that it reproduces.",
        ),
        Field::optional("tags", TEXTS, "Words to select it by, with --tag."),
        VARS_FIELD,
        Field::optional(
            "requires",
            Type::List(&Type::OneOf(|| vec![KUBELET_REQUIREMENT])),
            "What a backend must have to run it.",
        ),
        Field::optional(
            "timeout",
            Type::Text,
            "The limit on each wait. The default is 60s.",
        ),
        Field::optional(
            "cluster",
            cluster::CLUSTER_TYPE,
            "A map, or the path of a Cluster file, a kind config or a dump of Nodes.",
        ),
        Field::optional(
            "standIns",
            Type::List(&Type::Map(&stand_in::STAND_IN)),
            "What pods are taken to do, since their containers don't run.",
        ),
        Field::optional(
            "realImages",
            TEXTS,
            "Images that really run. They need a kubelet.",
        ),
        Field::required("steps", Type::Steps, "What the scenario does, in order."),
        Field::optional(
            "matrix",
            Type::MapOf(&suite::AXIS_TYPE),
            "Runs every combination of these variables.",
        ),
        Field::optional(
            "variants",
            Type::List(&Type::Map(&VARIANT)),
            "Each variant runs on a clean cluster.",
        ),
    ],
};
const VARIANT: MapFormat = MapFormat {
    name: "a variant",
    fields: &[
        Field::required(
            "name",
            Type::Text,
            "The name in reports, after the scenario's.",
        ),
        DESCRIPTION_FIELD,
        VARS_FIELD,
        Field::optional(
            "reproduces",
            Type::List(&Type::Either(&[REASON_TYPE, Type::Map(&EXPECTED)])),
            "The findings that this variant is meant to fail with.",
        ),
    ],
};
const EXPECTED: MapFormat = MapFormat {
    name: "an item of `reproduces`",
    fields: &[
        Field::required("reason", REASON_TYPE, "The finding's reason."),
        Field::optional(
            "workload",
            Type::Text,
            "The workload that the finding is about.",
        ),
        Field::optional("node", Type::Text, "The node that the finding is about."),
    ],
};

/// Where the paths in a scenario lead.
pub struct Folders<'a> {
    /// The folder of the scenario's file.
    pub home: &'a Path,
    pub scratch: &'a Path,
}

pub fn cases(reader: &mut Reader, scenario: &YamlNode, overrides: &Overrides) -> Vec<Case> {
    reader.refuse_duplicate_keys(scenario);
    reader.map(scenario, &SCENARIO);
    let defaults = vars::definitions(reader, scenario.get("vars"));
    let variants = scenario.get("variants");
    if let Some(variants) = variants.filter(|variants| variants.items().is_empty()) {
        reader.reject(
            variants,
            "`variants` is empty, so nothing would run; add one or remove the key",
        );
    }
    let mut names = HashSet::new();
    let each = reader.each(variants, |reader, variant| {
        if let Some(name) = variant
            .get("name")
            .filter(|name| !names.insert(name.text()))
        {
            reader.reject(name, "another variant has this name too");
        }
        reader.map(variant, &VARIANT).map(Some)
    });
    let shared: Vars = defaults
        .clone()
        .into_iter()
        .chain(overrides.vars.clone())
        .collect();
    let matrix = scenario
        .get("matrix")
        .map(|matrix| expanded_axes(reader, matrix, &shared));
    let combinations = suite::combinations(reader, matrix.as_ref(), &scenario.span.source.folder);
    let mut cases = vec![];
    for variant in if variants.is_some() { each } else { vec![None] } {
        let own = vars::definitions(reader, variant.and_then(|variant| variant.get("vars")));
        for combination in &combinations {
            let vars = [&defaults, &combination.vars, &own, &overrides.vars]
                .into_iter()
                .flat_map(Vars::clone)
                .collect();
            cases.extend(case(reader, scenario, variant, &vars).map(|case| {
                let name =
                    crate::util::text::joined(case.variant.iter().chain(&combination.names), ",");
                Case {
                    variant: Some(name).filter(|name| !name.is_empty()),
                    ..case
                }
            }));
        }
    }
    refuse_unused_variables(reader, scenario);
    cases
}

/// Only the patterns of files and whole lists are expanded here; a value is expanded where it is used.
fn expanded_axes(reader: &mut Reader, matrix: &YamlNode, vars: &Vars) -> YamlNode {
    let mut expander = Expander::new(reader, vars, Path::new(""));
    let axis = |(name, values): &(YamlNode, YamlNode)| {
        (
            name.clone(),
            if matches!(values.value, Value::List(_)) {
                values.clone()
            } else {
                expander.expand(values)
            },
        )
    };
    if matrix.is_map() {
        YamlNode {
            value: Value::Map(matrix.entries().iter().map(axis).collect()),
            span: matrix.span.clone(),
        }
    } else {
        matrix.clone()
    }
}

/// A variant that sets a variable which nothing uses tests the same thing as the others.
fn refuse_unused_variables(reader: &mut Reader, scenario: &YamlNode) {
    let included = reader.included_variables.clone();
    let known: HashSet<&str> = vars::known_to(scenario)
        .into_iter()
        .chain(included.iter().map(String::as_str))
        .collect();
    let variants = scenario.get("variants").map_or(&[][..], YamlNode::items);
    for (key, _) in variants
        .iter()
        .filter_map(|variant| variant.get("vars"))
        .flat_map(YamlNode::entries)
    {
        if let Some(name) = key.text().filter(|name| !known.contains(name)) {
            reader.reject(
                key,
                format!(
                    "the scenario has no variable `{name}`{}",
                    vars::hint(name, &known)
                ),
            );
        }
    }
}

fn case(
    reader: &mut Reader,
    scenario: &YamlNode,
    variant: Option<&YamlNode>,
    vars: &Vars,
) -> Option<Case> {
    let scratch = workspace::unique_temp_path("scratch");
    let mut expander = Expander::new(reader, vars, &scratch);
    let variant = variant.map(|variant| expander.expand(&variant.without(&DEFINITIONS)));
    let scenario = &expander.expand(&scenario.without(&DEFINITIONS));

    let name = name_of(reader, scenario);
    let variant_name = variant
        .as_ref()
        .map(|variant| name_of(reader, variant).unwrap_or_default());
    let cluster = match (scenario.get("cluster"), reader.purpose) {
        (Some(node), Purpose::Check) => {
            reader.accept(node, Err("`check` judges a cluster that exists, so its scenarios have no `cluster`".into()))
        }
        (Some(node), Purpose::Existing) => {
            reader.accept(node, Err("--backend existing has its own nodes, so its scenarios have no `cluster`".into()))
        }
        (Some(node), _) => cluster::read(reader, node, &scenario.span.source.folder),
        (None, Purpose::Run) => reader.accept(
            scenario,
            Err("`cluster` is missing; a scenario without one is for `landfall check` or --backend existing".into()),
        ),
        (None, _) => Some(Default::default()),
    };
    let steps = steps::read(
        reader,
        scenario,
        vars,
        &scratch,
        &cluster.clone().unwrap_or_default(),
    );
    let reproduces = variant
        .as_ref()
        .and_then(|variant| variant.get("reproduces"));
    let description = variant
        .as_ref()
        .and_then(|variant| reader.optional_text(variant, "description"));
    let real_images = reader.each(scenario.get("realImages"), |reader, image| {
        reader.text(image).map(String::from)
    });
    let uses_kubelet = !real_images.is_empty()
        || steps
            .iter()
            .any(|step| matches!(step.action, Action::RefreshDevices(_)));
    Some(Case {
        variant: variant_name,
        location: scenario.span.location(),
        description: description.or(reader.optional_text(scenario, "description")),
        bug: reader.optional_text(scenario, "bug"),
        tags: reader.each(scenario.get("tags"), |reader, tag| {
            reader.text(tag).map(String::from)
        }),
        requires_kubelet: !reader
            .each(scenario.get("requires"), requirement)
            .is_empty()
            || uses_kubelet,
        real_images,
        timeout: scenario
            .get("timeout")
            .and_then(|node| reader.duration(node))
            .unwrap_or(DEFAULT_TIMEOUT),
        stand_ins: reader.each(scenario.get("standIns"), stand_in::read),
        reproduces: reader.each(reproduces, expected),
        steps,
        scenario: name?,
        cluster: cluster?,
        scratch,
        ..Case::default()
    })
}

pub fn blank_case() -> Case {
    Case {
        timeout: DEFAULT_TIMEOUT,
        scratch: workspace::unique_temp_path("scratch"),
        ..Case::default()
    }
}

fn name_of(reader: &mut Reader, map: &YamlNode) -> Option<String> {
    let node = reader.required(map, "name")?;
    reader.valid(node, |name| {
        let is_one_line = !name.trim().is_empty() && !name.contains('\n');
        is_one_line
            .then_some(())
            .ok_or_else(|| "a name is one line of text".into())
    })
}

fn requirement(reader: &mut Reader, node: &YamlNode) -> Option<String> {
    reader.valid(node, |name| match name {
        KUBELET_REQUIREMENT => Ok(()),
        _ => Err(format!(
            "unknown requirement `{name}`; the only one is `kubelet`"
        )),
    })
}

fn expected(reader: &mut Reader, node: &YamlNode) -> Option<ExpectedFinding> {
    if !node.is_map() {
        return Some(ExpectedFinding {
            reason: reader.parsed(node)?,
            workload: None,
            node: None,
        });
    }
    reader.map(node, &EXPECTED)?;
    let workload = node.get("workload").and_then(|name| reader.parsed(name));
    let culprit = reader.optional_text(node, "node");
    let reason = reader.required(node, "reason")?;
    Some(ExpectedFinding {
        reason: reader.parsed(reason)?,
        workload,
        node: culprit,
    })
}
