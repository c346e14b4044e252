//! Reads a Scenario document into one [`Case`] for each variant and matrix combination.
//!
//! The document is expanded and read again for each case, because any field may hold a variable.

use std::collections::HashSet;
use std::mem;
use std::path::Path;
use std::time::Duration;

use super::format::{
    API_VERSION_FIELD, DESCRIPTION_FIELD, Field, KIND_FIELD, MapFormat, TEXTS, Type, VARS_FIELD,
};
use super::matrix::{self, Combination};
use super::reader::Reader;
use super::vars::{self, Expander, Overrides, Vars};
use super::when;
use super::{cluster, stand_in, steps};
use crate::model::plan::{Action, Case, ClusterPlan, ExpectedFinding, Purpose, Reason, Step};
use crate::util::process::workspace;
use crate::util::text::joined;
use crate::util::yaml::YamlNode;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The limit on the YAML that is read again for the variants after the first.
const MAX_REPEATED_MIB: usize = 256;

/// The keys that define variables, which are left out when a scenario is expanded. A variable is
/// expanded where it is used, and a variant only with the variables of its own cases.
const DEFINITION_KEYS: [&str; 3] = ["vars", "variants", "matrix"];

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
            "strict",
            Type::Flag,
            "Says that the scenario is the whole cluster, so that nothing outside it is assumed.",
        ),
        Field::optional(
            "assumeCrds",
            Type::Flag,
            "Takes the CRDs of well-known add-ons to exist, as `try` does.",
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
            Type::MapOf(&matrix::AXIS_TYPE),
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
            Type::List(&Type::Either(&[REASON_TYPE, Type::Map(&EXPECTED_FINDING)])),
            "The findings that this variant is meant to fail with.",
        ),
    ],
};
const EXPECTED_FINDING: MapFormat = MapFormat {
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

/// The folders that the paths in a step refer to.
pub struct Folders<'a> {
    /// The folder of the file that holds the step. Relative paths start here.
    pub home: &'a Path,
    /// The value of `${{ scratch }}`. The folder exists only while the case runs.
    pub scratch: &'a Path,
}

/// Reads all the cases of a scenario.
pub fn read_cases(reader: &mut Reader, scenario: &YamlNode, overrides: &Overrides) -> Vec<Case> {
    reader.reject_duplicate_keys(scenario);
    reader.map(scenario, &SCENARIO);

    let default_vars = vars::read_definitions(reader, scenario.get("vars"));
    let variants = read_variants(reader, scenario);
    let common_vars = vars::merge(&[&default_vars, &overrides.vars]);
    let combinations = matrix::read_combinations(reader, scenario, &common_vars);

    // What an earlier scenario's files held says nothing about this one.
    let earlier_variables = mem::take(&mut reader.included_variables);

    let mut cases = Vec::new();
    let mut bytes_after_first = None;
    'variants: for variant in variants {
        let definitions = variant.and_then(|variant| variant.get("vars"));
        let variant_vars = vars::read_definitions(reader, definitions);
        for combination in &combinations {
            let vars = vars::merge(&[
                &default_vars,
                &combination.vars,
                &variant_vars,
                &overrides.vars,
            ]);
            if let Some(mut case) = read_case(reader, scenario, variant, &vars) {
                case.variant = full_variant_name(&case, combination);
                cases.push(case);
            }

            let start = *bytes_after_first.get_or_insert(reader.bytes_read);
            if reader.bytes_read - start > MAX_REPEATED_MIB << 20 {
                let limit = format!("{MAX_REPEATED_MIB} MiB of YAML over all its variants");
                reader.reject_past_limit(scenario, limit);
            }
            if reader.is_past_limit {
                break 'variants;
            }
        }
    }
    if mem::take(&mut reader.is_past_limit) {
        reader.included_variables.extend(earlier_variables);
        return Vec::new();
    }

    // This comes last because reading the cases finds the variables of included files.
    reject_unused_variables(reader, scenario);
    reader.included_variables.extend(earlier_variables);
    let warnings = when::warn_of_unreached_checks(reader);
    if let Some(first) = cases.first_mut() {
        first.warnings = warnings;
    }
    cases
}

/// Returns a case with the default timeout and a new scratch path, for a Chainsaw Test to fill in.
pub fn default_case() -> Case {
    Case {
        timeout: DEFAULT_TIMEOUT,
        scratch: workspace::unique_temp_path("scratch"),
        ..Case::default()
    }
}

/// Returns the variants to run. A scenario without `variants` runs once, so it gives one `None`.
fn read_variants<'a>(reader: &mut Reader, scenario: &'a YamlNode) -> Vec<Option<&'a YamlNode>> {
    let Some(list) = scenario.get("variants") else {
        return vec![None];
    };
    if list.items().is_empty() {
        reader.reject(
            list,
            "`variants` is empty, so nothing would run; add one or remove the key",
        );
    }

    let mut seen_names = HashSet::new();
    let mut variants = Vec::new();
    for variant in list.items() {
        if let Some(name) = variant.get("name")
            && !seen_names.insert(name.text())
        {
            reader.reject(name, "another variant has this name too");
        }
        if reader.map(variant, &VARIANT).is_some() {
            variants.push(Some(variant));
        }
    }
    variants
}

/// Joins the name of a case's variant with its matrix values, as in `fixed,cloud=gke`.
fn full_variant_name(case: &Case, combination: &Combination) -> Option<String> {
    let name = joined(case.variant.iter().chain(&combination.labels), ",");
    if name.is_empty() { None } else { Some(name) }
}

/// Rejects each variable that a variant sets and nothing uses, since that variant would test the
/// same thing as the others.
fn reject_unused_variables(reader: &mut Reader, scenario: &YamlNode) {
    let Some(variants) = scenario.get("variants") else {
        return;
    };

    let included_names = reader.included_variables.clone();
    let mut known_names = vars::names_in(scenario);
    known_names.extend(included_names.iter().map(String::as_str));

    for key in variants.items().iter().flat_map(vars::declared_keys) {
        if let Some(name) = key.text()
            && !known_names.contains(name)
        {
            let hint = vars::spelling_hint(name, &known_names);
            reader.reject(key, format!("the scenario has no variable `{name}`{hint}"));
        }
    }
}

/// Reads the scenario as it is with one set of variables.
fn read_case(
    reader: &mut Reader,
    scenario: &YamlNode,
    variant: Option<&YamlNode>,
    vars: &Vars,
) -> Option<Case> {
    let scratch = workspace::unique_temp_path("scratch");
    let mut expander = Expander::new(reader, vars, &scratch);
    let variant = variant.map(|variant| expander.expand(&variant.without(&DEFINITION_KEYS)));
    let variant = variant.as_ref();
    let scenario = &expander.expand(&scenario.without(&DEFINITION_KEYS));

    let name = read_name(reader, scenario);
    let variant_name = variant.map(|variant| read_name(reader, variant).unwrap_or_default());

    // The steps are read even if the cluster is bad, so that their problems are reported too.
    let cluster = read_cluster(reader, scenario);
    let empty_cluster = ClusterPlan::default();
    let cluster_for_steps = cluster.as_ref().unwrap_or(&empty_cluster);
    let steps = steps::read(reader, scenario, vars, &scratch, cluster_for_steps);

    let variant_description =
        variant.and_then(|variant| reader.optional_text(variant, "description"));
    let real_images = reader.texts(scenario.get("realImages"));
    let description = reader.optional_text(scenario, "description");
    let bug = reader.optional_text(scenario, "bug");
    let tags = reader.texts(scenario.get("tags"));
    let requires_kubelet =
        read_requires_kubelet(reader, scenario) || uses_kubelet(&real_images, &steps);
    let timeout = scenario
        .get("timeout")
        .and_then(|node| reader.duration(node));
    let stand_ins = reader.each(scenario.get("standIns"), stand_in::read);
    let findings = variant.and_then(|variant| variant.get("reproduces"));
    let reproduces = reader.each(findings, read_expected_finding);

    Some(Case {
        scenario: name?,
        variant: variant_name,
        location: scenario.span.location(),
        description: variant_description.or(description),
        bug,
        tags,
        requires_kubelet,
        is_strict: reader.flag(scenario, "strict").unwrap_or(false),
        assumes_crds: reader.flag(scenario, "assumeCrds").unwrap_or(false),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        cluster: cluster?,
        stand_ins,
        real_images,
        steps,
        reproduces,
        scratch,
        ..Case::default()
    })
}

/// Reads the `name` of a scenario or a variant.
fn read_name(reader: &mut Reader, map: &YamlNode) -> Option<String> {
    let node = reader.required(map, "name")?;
    reader.valid(node, validate_name)
}

fn validate_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.contains('\n') {
        return Err("a name is one line of text".into());
    }
    Ok(())
}

/// Reads `cluster`, which is required if Landfall creates the cluster and forbidden if it exists.
fn read_cluster(reader: &mut Reader, scenario: &YamlNode) -> Option<ClusterPlan> {
    let Some(node) = scenario.get("cluster") else {
        if reader.purpose == Purpose::Run {
            reader.reject(
                scenario,
                "`cluster` is missing; a scenario without one is for `landfall check` or \
                 --backend existing",
            );
            return None;
        }
        return Some(ClusterPlan::default());
    };

    match reader.purpose {
        Purpose::Run | Purpose::Either => cluster::read(reader, node, &scenario.span.source.folder),
        Purpose::Check => {
            reader.reject(
                node,
                "`check` judges a cluster that exists, so its scenarios have no `cluster`",
            );
            None
        }
        Purpose::Existing => {
            reader.reject(
                node,
                "--backend existing has its own nodes, so its scenarios have no `cluster`",
            );
            None
        }
    }
}

/// Reads `requires`, and returns whether it lists `kubelet`, which is the only requirement.
fn read_requires_kubelet(reader: &mut Reader, scenario: &YamlNode) -> bool {
    let requirements = reader.each(scenario.get("requires"), |reader, requirement| {
        reader.valid(requirement, validate_requirement)
    });
    !requirements.is_empty()
}

fn validate_requirement(name: &str) -> Result<(), String> {
    if name != KUBELET_REQUIREMENT {
        return Err(format!(
            "unknown requirement `{name}`; the only one is `kubelet`"
        ));
    }
    Ok(())
}

/// Whether a case needs a kubelet even if its `requires` does not say so.
fn uses_kubelet(real_images: &[String], steps: &[Step]) -> bool {
    let refreshes_devices = |step: &Step| matches!(step.action, Action::RefreshDevices(_));
    !real_images.is_empty() || steps.iter().any(refreshes_devices)
}

/// Reads an item of `reproduces`: a reason, or a map that may also name a workload and a node.
fn read_expected_finding(reader: &mut Reader, item: &YamlNode) -> Option<ExpectedFinding> {
    if !item.is_map() {
        return Some(ExpectedFinding {
            reason: reader.parsed(item)?,
            workload: None,
            node: None,
        });
    }

    reader.map(item, &EXPECTED_FINDING)?;
    let workload = item.get("workload").and_then(|name| reader.parsed(name));
    let node = reader.optional_text(item, "node");
    let reason = reader.required(item, "reason")?;
    Some(ExpectedFinding {
        reason: reader.parsed(reason)?,
        workload,
        node,
    })
}
