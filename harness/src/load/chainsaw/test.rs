//! Reads a Chainsaw Test and its steps, and expands it into variants.
//!
//! A Test has one variant for each of its `scenarios`, and the Configuration's `repeatCount`
//! repeats each of those. A StepTemplate is merged into the step that uses it.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::binding::read_bindings;
use super::config::Config;
use super::document::{self, field_items};
use super::operation::{self, Block};
use super::settings;
use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::model::plan::chainsaw::{Settings, Test, TestStep};
use crate::util::yaml::YamlNode;

const SPEC: KnownKeys = KnownKeys {
    name: "a Test's spec",
    keys: &[
        "description",
        "steps",
        "timeouts",
        "bindings",
        "scenarios",
        "catch",
        "skip",
        "concurrent",
        "failFast",
        "skipDelete",
        "template",
        "compiler",
        "namespace",
        "namespaceTemplate",
        "namespaceTemplateCompiler",
        "fastNamespaceDeletion",
        "cluster",
        "clusters",
        "forceTerminationGracePeriod",
        "delayBeforeCleanup",
        "deletionPropagationPolicy",
    ],
};

const STEP: KnownKeys = KnownKeys {
    name: "a Test's step",
    keys: &[
        "name",
        "description",
        "try",
        "catch",
        "finally",
        "cleanup",
        "bindings",
        "timeouts",
        "use",
        "skipDelete",
        "template",
        "compiler",
        "cluster",
        "clusters",
        "deletionPropagationPolicy",
    ],
};

const STEP_TEMPLATE: KnownKeys = KnownKeys {
    name: "a StepTemplate's spec",
    keys: &["bindings", "try", "catch", "finally", "cleanup"],
};

const SCENARIO: KnownKeys = KnownKeys {
    name: "a Test's scenario",
    keys: &["name", "bindings"],
};

const USE: KnownKeys = KnownKeys {
    name: "`use`",
    keys: &["template", "with"],
};

const WITH: KnownKeys = KnownKeys {
    name: "`with`",
    keys: &["bindings"],
};

/// One run of a Test, with what reports say about it.
pub struct TestVariant {
    pub test: Test,
    /// The scenario's name and the repetition, such as `scenario-1,run-2`. `None` if the Test has
    /// no scenarios and is not repeated.
    pub name: Option<String>,
    pub description: Option<String>,
    /// The Test's labels, each as `key=value`.
    pub tags: Vec<String>,
    /// Why the Test must not run, if it must not.
    pub skip_reason: Option<String>,
}

/// A Test with the bindings of one of its `scenarios`.
struct TestScenario {
    test: Test,
    /// `None` if the Test has no scenarios.
    name: Option<String>,
}

/// What each step takes from its Test.
struct StepDefaults<'a> {
    /// The folder of the Test's file, which paths in the step are relative to.
    folder: &'a Path,
    settings: &'a Settings,
    /// The `catch` operations of the Configuration and the Test, which come before the step's.
    catch: Vec<YamlNode>,
}

/// Reads a Test and returns its variants. Expressions see `values` as `$values`, and `id` as
/// `$test.id`.
pub fn read(
    reader: &mut Reader,
    document: &YamlNode,
    config: &Config,
    values: &Json,
    id: usize,
) -> Option<Vec<TestVariant>> {
    document::check_header(reader, document);
    let spec = reader.required(document, "spec")?;
    reader.map(spec, &SPEC)?;

    let folder = &document.span.source.folder;
    let defaults = settings::read_test_defaults(reader, spec, &config.defaults);
    let step_defaults = StepDefaults {
        folder,
        settings: &defaults.settings,
        catch: [config.catch.as_slice(), field_items(spec, "catch")].concat(),
    };
    let steps = read_steps(reader, spec, &step_defaults);

    let metadata = reader.required(document, "metadata")?;
    let name_field = reader.required(metadata, "name")?;
    let short_name = reader.text(name_field)?;
    let name = if config.has_full_names {
        format!("{}[{short_name}]", folder.display())
    } else {
        short_name.to_owned()
    };

    let test = Test {
        name,
        location: document.span.location(),
        // The folder is empty if the file was named without one, and no script can run there.
        folder: folder.join("."),
        info: json!({
            "id": id,
            "scenarioId": 0,
            "metadata": metadata.to_json().unwrap_or_default(),
        }),
        values: values.clone(),
        namespace: defaults.namespace,
        namespace_template: defaults.namespace_template,
        scenario_bindings: Vec::new(),
        bindings: read_bindings(reader, spec.get("bindings")),
        steps,
        delay_before_cleanup: defaults.delay_before_cleanup,
        settings: defaults.settings,
    };

    // `concurrent` is only validated, because each cluster runs one Test at a time.
    reader.flag(spec, "concurrent");

    Some(read_variants(reader, spec, metadata, config, test))
}

/// Expands a Test into one variant for each repetition of each of its scenarios.
fn read_variants(
    reader: &mut Reader,
    spec: &YamlNode,
    metadata: &YamlNode,
    config: &Config,
    test: Test,
) -> Vec<TestVariant> {
    let skip_reason = read_skip_reason(reader, spec, &test.name, config);
    let tags = labels_as_tags(metadata);
    let description = reader.optional_text(spec, "description");
    let repeat_count = config.repeat_count.max(1);

    let mut variants = Vec::new();
    for scenario in read_scenarios(reader, spec, test) {
        for run in 1..=repeat_count {
            variants.push(TestVariant {
                test: scenario.test.clone(),
                name: variant_name(scenario.name.as_deref(), run, repeat_count),
                description: description.clone(),
                tags: tags.clone(),
                skip_reason: skip_reason.clone(),
            });
        }
    }
    variants
}

fn variant_name(scenario_name: Option<&str>, run: u32, repeat_count: u32) -> Option<String> {
    let is_repeated = repeat_count > 1;
    match scenario_name {
        Some(name) if is_repeated => Some(format!("{name},run-{run}")),
        None if is_repeated => Some(format!("run-{run}")),
        Some("") | None => None,
        Some(name) => Some(name.to_owned()),
    }
}

fn read_skip_reason(
    reader: &mut Reader,
    spec: &YamlNode,
    test_name: &str,
    config: &Config,
) -> Option<String> {
    if reader.flag(spec, "skip").unwrap_or(false) {
        Some("it has `skip: true`".into())
    } else if !config.selects(test_name) {
        Some("the Configuration's includeTestRegex or excludeTestRegex leaves it out".into())
    } else {
        None
    }
}

fn labels_as_tags(metadata: &YamlNode) -> Vec<String> {
    let Some(labels) = metadata.get("labels") else {
        return Vec::new();
    };
    labels
        .entries()
        .iter()
        .filter_map(|(key, value)| Some(format!("{}={}", key.text()?, value.text()?)))
        .collect()
}

/// Returns a copy of the Test for each of its scenarios, or the Test itself if it has none.
fn read_scenarios(reader: &mut Reader, spec: &YamlNode, test: Test) -> Vec<TestScenario> {
    let nodes = field_items(spec, "scenarios");
    if nodes.is_empty() {
        return vec![TestScenario { test, name: None }];
    }

    nodes
        .iter()
        .zip(1..)
        .filter_map(|(node, number)| read_scenario(reader, node, number, &test))
        .collect()
}

fn read_scenario(
    reader: &mut Reader,
    node: &YamlNode,
    number: usize,
    test: &Test,
) -> Option<TestScenario> {
    reader.map(node, &SCENARIO)?;

    let mut test = test.clone();
    test.scenario_bindings = read_bindings(reader, node.get("bindings"));
    test.info["scenarioId"] = json!(number);

    let name = reader
        .optional_text(node, "name")
        .unwrap_or_else(|| format!("scenario-{number}"));
    Some(TestScenario {
        test,
        name: Some(name),
    })
}

fn read_steps(reader: &mut Reader, spec: &YamlNode, defaults: &StepDefaults) -> Vec<TestStep> {
    let Some(steps) = reader.required(spec, "steps") else {
        return Vec::new();
    };
    if steps.items().is_empty() {
        reader.reject(steps, "a Test needs a step");
    }

    steps
        .items()
        .iter()
        .zip(1..)
        .filter_map(|(node, number)| read_step(reader, node, number, defaults))
        .collect()
}

fn read_step(
    reader: &mut Reader,
    node: &YamlNode,
    number: usize,
    defaults: &StepDefaults,
) -> Option<TestStep> {
    reader.map(node, &STEP)?;
    let settings = settings::read(reader, node, defaults.settings);

    let use_field = node.get("use");
    let template = match use_field {
        Some(field) => Some(read_step_template(reader, field, defaults.folder)?),
        None => None,
    };
    let template = template.as_ref();

    let try_nodes = merge_block(node, template, "try");
    let catch_nodes = [defaults.catch.clone(), merge_block(node, template, "catch")].concat();
    let finally_nodes = merge_block(node, template, "finally");
    let cleanup_nodes = merge_block(node, template, "cleanup");
    if try_nodes.is_empty() {
        reader.reject(node, "a step needs an operation in `try`, or `use`");
    }

    let name = reader
        .optional_text(node, "name")
        .unwrap_or_else(|| format!("step {number}"));

    // The bindings in `with` come last, so that they override the template's.
    let with_field = use_field.and_then(|field| field.get("with"));
    let mut bindings = Vec::new();
    for source in [Some(node), template, with_field].into_iter().flatten() {
        bindings.extend(read_bindings(reader, source.get("bindings")));
    }

    let mut read_block = |nodes: &[YamlNode], block: Block| {
        operation::read_all(reader, nodes, defaults.folder, &settings, block)
    };
    let tries = read_block(&try_nodes, Block::Try);
    let catch = read_block(&catch_nodes, Block::Handler);
    let finally = read_block(&finally_nodes, Block::Handler);
    let cleanup = read_block(&cleanup_nodes, Block::Handler);

    Some(TestStep {
        name,
        location: node.span.location(),
        bindings,
        try_operations: tries,
        catch,
        finally,
        cleanup,
        settings,
    })
}

/// Returns a step's operations under `key`, followed by those of its StepTemplate.
fn merge_block(step: &YamlNode, template: Option<&YamlNode>, key: &str) -> Vec<YamlNode> {
    let mut nodes = field_items(step, key).to_vec();
    if let Some(template) = template {
        nodes.extend_from_slice(field_items(template, key));
    }
    nodes
}

/// Returns the spec of the StepTemplate that a step's `use` field names.
fn read_step_template(
    reader: &mut Reader,
    use_field: &YamlNode,
    folder: &Path,
) -> Option<YamlNode> {
    reader.map(use_field, &USE)?;
    if let Some(with_field) = use_field.get("with") {
        reader.map(with_field, &WITH);
    }

    let path_field = reader.required(use_field, "template")?;
    let path = folder.join(reader.text(path_field)?);
    let template = document::read_single(reader, &path, "StepTemplate", Some(path_field))?;

    let spec = reader.required(&template, "spec")?;
    reader.map(spec, &STEP_TEMPLATE).cloned()
}
