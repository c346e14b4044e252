//! Reads a Chainsaw Test, once for each of its scenarios.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::config::{self, Config};
use super::operation::{self, bindings};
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
const TEMPLATE: KnownKeys = KnownKeys {
    name: "a StepTemplate's spec",
    keys: &["bindings", "try", "catch", "finally", "cleanup"],
};

/// One run of a Test.
pub struct Found {
    pub test: Test,
    pub variant: Option<String>,
    pub description: Option<String>,
    /// Its labels, each as `key=value`.
    pub tags: Vec<String>,
    pub skip: Option<String>,
}

pub fn read(
    reader: &mut Reader,
    document: &YamlNode,
    config: &Config,
    values: &Json,
    id: usize,
) -> Option<Vec<Found>> {
    super::check_header(reader, document);
    let spec = reader
        .required(document, "spec")
        .and_then(|spec| reader.map(spec, &SPEC))?;
    let (folder, defaults) = (
        &document.span.source.folder,
        config::defaults(reader, spec, &config.defaults),
    );
    let catch = [
        &config.catch[..],
        spec.get("catch").map_or(&[][..], YamlNode::items),
    ]
    .concat();
    let nodes = reader
        .required(spec, "steps")
        .map_or(&[][..], YamlNode::items);
    spec.get("steps")
        .filter(|_| nodes.is_empty())
        .inspect(|steps| reader.reject(steps, "a Test needs a step"));
    let steps = nodes
        .iter()
        .zip(1..)
        .filter_map(|(node, number)| step(reader, node, number, folder, &defaults.settings, &catch))
        .collect();
    let metadata = reader.required(document, "metadata")?;
    let name = reader
        .required(metadata, "name")
        .and_then(|name| reader.text(name))?;
    let test = Test {
        name: if config.has_full_names {
            format!("{}[{name}]", folder.display())
        } else {
            name.into()
        },
        location: document.span.location(),
        folder: folder.join("."),
        info: json!({"id": id, "scenarioId": 0, "metadata": metadata.to_json().unwrap_or_default()}),
        values: values.clone(),
        namespace: defaults.namespace,
        namespace_template: defaults.namespace_template,
        early_bindings: vec![],
        bindings: bindings(reader, spec.get("bindings")),
        steps,
        delay_before_cleanup: defaults.delay_before_cleanup,
        settings: defaults.settings,
    };
    reader.flag(spec, "concurrent");
    let skip = reader
        .flag(spec, "skip")
        .filter(|skip| *skip)
        .map(|_| "it has `skip: true`".into())
        .or(unchosen(&test.name, config));
    let labels = metadata.get("labels").map_or(&[][..], YamlNode::entries);
    let tags: Vec<String> = labels
        .iter()
        .filter_map(|(key, value)| Some(format!("{}={}", key.text()?, value.text()?)))
        .collect();
    let description = reader.optional_text(spec, "description");
    let runs = scenarios(reader, spec, test)
        .into_iter()
        .flat_map(|(test, variant)| {
            (1..=config.repeats.max(1)).map(move |run| {
                let name = crate::util::text::joined(
                    variant
                        .iter()
                        .cloned()
                        .chain((config.repeats > 1).then(|| format!("run-{run}"))),
                    ",",
                );
                (test.clone(), Some(name).filter(|name| !name.is_empty()))
            })
        });
    Some(
        runs.map(|(test, variant)| Found {
            test,
            variant,
            description: description.clone(),
            tags: tags.clone(),
            skip: skip.clone(),
        })
        .collect(),
    )
}

fn unchosen(name: &str, config: &Config) -> Option<String> {
    let fits =
        |regex: &regex::Regex| regex.is_match(name) || regex.is_match(&format!("chainsaw/{name}"));
    let is_left_out =
        config.exclude.as_ref().is_some_and(fits) || !config.include.as_ref().is_none_or(fits);
    is_left_out
        .then(|| "the Configuration's includeTestRegex or excludeTestRegex leaves it out".into())
}

fn scenarios(reader: &mut Reader, spec: &YamlNode, test: Test) -> Vec<(Test, Option<String>)> {
    let nodes = spec.get("scenarios").map_or(&[][..], YamlNode::items);
    let each = nodes.iter().zip(1..).filter_map(|(node, number)| {
        reader.map(
            node,
            &KnownKeys {
                name: "a Test's scenario",
                keys: &["name", "bindings"],
            },
        )?;
        let mut own = Test {
            early_bindings: bindings(reader, node.get("bindings")),
            ..test.clone()
        };
        own.info["scenarioId"] = json!(number);
        Some((
            own,
            Some(
                reader
                    .optional_text(node, "name")
                    .unwrap_or(format!("scenario-{number}")),
            ),
        ))
    });
    if nodes.is_empty() {
        vec![(test, None)]
    } else {
        each.collect()
    }
}

fn step(
    reader: &mut Reader,
    node: &YamlNode,
    number: usize,
    folder: &Path,
    outer: &Settings,
    catch: &[YamlNode],
) -> Option<TestStep> {
    reader.map(node, &STEP)?;
    let settings = config::settings(reader, node, outer);
    let template = match node.get("use") {
        Some(usage) => Some(used(reader, usage, folder)?),
        None => None,
    };
    let parts = || [node].into_iter().chain(&template);
    let nodes = |key: &str| {
        parts()
            .filter_map(|part| part.get(key))
            .flat_map(YamlNode::items)
            .cloned()
            .collect::<Vec<_>>()
    };
    if nodes("try").is_empty() {
        reader.reject(node, "a step needs an operation in `try`, or `use`");
    }
    let given = node.get("use").and_then(|usage| usage.get("with"));
    Some(TestStep {
        name: reader
            .optional_text(node, "name")
            .unwrap_or(format!("step {number}")),
        location: node.span.location(),
        bindings: parts()
            .chain(given)
            .flat_map(|part| bindings(reader, part.get("bindings")))
            .collect(),
        tries: operation::list(reader, &nodes("try"), folder, &settings, true),
        catch: operation::list(
            reader,
            &[catch, &nodes("catch")].concat(),
            folder,
            &settings,
            false,
        ),
        finally: operation::list(reader, &nodes("finally"), folder, &settings, false),
        cleanup: operation::list(reader, &nodes("cleanup"), folder, &settings, false),
        settings,
    })
}

/// The spec of the StepTemplate that a step uses.
fn used(reader: &mut Reader, usage: &YamlNode, folder: &Path) -> Option<YamlNode> {
    reader.map(
        usage,
        &KnownKeys {
            name: "`use`",
            keys: &["template", "with"],
        },
    )?;
    usage.get("with").map(|with| {
        reader.map(
            with,
            &KnownKeys {
                name: "`with`",
                keys: &["bindings"],
            },
        )
    });
    let mention = reader.required(usage, "template")?;
    let path = folder.join(reader.text(mention)?);
    let documents = reader.file(&path, Some(mention))?;
    let template = super::only(reader, &documents, "StepTemplate", &path, Some(mention))?;
    reader
        .required(template, "spec")
        .and_then(|spec| reader.map(spec, &TEMPLATE))
        .cloned()
}
