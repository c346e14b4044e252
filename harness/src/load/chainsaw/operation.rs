//! Reads the operations of a Chainsaw step.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::config::{self, duration};
use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::load::trees::{self, Usage};
use crate::model::plan::chainsaw::{
    Binding, Documents, Expectation, Invocation, Operation, Settings, Verb,
};
use crate::util::yaml::{Problem, YamlNode};

const WRITE: &str = "file resource template dryRun expect outputs bindings";
const RUN: &str = "check env outputs bindings workDir skipLogOutput skipCommandOutput";
const SELECT: &str = "name namespace selector";
/// Each operation, with its keys.
const OPERATIONS: [(&str, [&str; 2]); 15] = [
    ("apply", [WRITE, ""]),
    ("create", [WRITE, ""]),
    ("update", [WRITE, ""]),
    ("patch", [WRITE, "subresource"]),
    ("assert", ["file resource template bindings", ""]),
    ("error", ["file resource template bindings", ""]),
    (
        "delete",
        [
            "file ref template bindings expect deletionPropagationPolicy",
            "",
        ],
    ),
    ("script", [RUN, "content shell shellArgs"]),
    ("command", [RUN, "entrypoint args"]),
    ("sleep", ["duration", ""]),
    ("wait", [SELECT, "apiVersion kind for format"]),
    ("get", [SELECT, "apiVersion kind format"]),
    ("describe", [SELECT, "apiVersion kind showEvents"]),
    ("events", [SELECT, "format"]),
    ("podLogs", [SELECT, "container tail"]),
];
/// These first ones can't be in `catch`, `finally` or `cleanup`.
const ONLY_TRIED: usize = 6;
const BESIDE: [&str; 3] = ["description", "continueOnError", "compiler"];

pub fn list(
    reader: &mut Reader,
    nodes: &[YamlNode],
    folder: &Path,
    settings: &Settings,
    is_tried: bool,
) -> Vec<Operation> {
    nodes
        .iter()
        .filter_map(|node| operation(reader, node, folder, settings, is_tried))
        .collect()
}

fn operation(
    reader: &mut Reader,
    node: &YamlNode,
    folder: &Path,
    outer: &Settings,
    is_tried: bool,
) -> Option<Operation> {
    if let Some((key, _)) = node
        .entries()
        .iter()
        .find(|(key, _)| key.text() == Some("proxy"))
    {
        return reader.accept(key, Err("the `proxy` operation is not supported".into()));
    }
    let allowed = &OPERATIONS[if is_tried { 0 } else { ONLY_TRIED }..];
    let names: Vec<&str> = allowed.iter().map(|(name, _)| *name).collect();
    let rest = node.without(&BESIDE);
    let (key, fields) = reader.choice(
        &rest,
        &KnownKeys {
            name: "an operation",
            keys: &names,
        },
    )?;
    let (keyword, keys) = allowed.iter().find(|(name, _)| key.text() == Some(name))?;
    let common = if *keyword == "sleep" {
        ""
    } else {
        "timeout cluster clusters"
    };
    let keys: Vec<&str> = keys
        .iter()
        .chain([&common])
        .flat_map(|keys| keys.split_whitespace())
        .collect();
    reader.map(
        fields,
        &KnownKeys {
            name: &format!("`{keyword}`"),
            keys: &keys,
        },
    )?;
    config::refuse_other_compilers(reader, node);
    let settings = config::settings(reader, fields, outer);
    let limits = settings.timeouts;
    let (verb, limit) = match *keyword {
        "apply" | "create" | "update" | "patch" => {
            (write(reader, fields, folder, &settings), limits.apply)
        }
        "assert" | "error" => {
            let must_match = *keyword == "assert";
            let trees = documents(reader, fields, folder, Usage::Assertion);
            (
                trees.map(|trees| Verb::Assert { trees, must_match }),
                if must_match {
                    limits.assert
                } else {
                    limits.error
                },
            )
        }
        "delete" => (
            delete(reader, fields, folder, &settings).map(Verb::Delete),
            limits.delete,
        ),
        "script" | "command" => (
            invocation(reader, fields, *keyword == "script").map(Verb::Run),
            limits.exec,
        ),
        "sleep" => (
            reader
                .required(fields, "duration")
                .and_then(|own| duration(reader, Some(own)))
                .map(Verb::Sleep),
            limits.exec,
        ),
        _ => (
            collector(reader, fields, keyword, &keys).map(Verb::Kubectl),
            limits.exec,
        ),
    };
    let mut expectations = reader.each(fields.get("expect"), expectation);
    let check = fields
        .get("check")
        .and_then(|check| trees::assertion(reader, check, Usage::Assertion));
    expectations.extend(check.map(|check| Expectation {
        only_for: None,
        check,
    }));
    Some(Operation {
        keyword,
        location: key.span.location(),
        timeout: duration(reader, fields.get("timeout")).unwrap_or(limit),
        continues_on_error: reader.flag(node, "continueOnError").unwrap_or(false),
        bindings: bindings(reader, fields.get("bindings")),
        outputs: reader.each(fields.get("outputs"), |reader, output| {
            binding(reader, output, &["name", "value", "compiler", "match"])
        }),
        expectations,
        settings,
        verb: verb?,
    })
}

pub fn bindings(reader: &mut Reader, field: Option<&YamlNode>) -> Vec<Binding> {
    reader.each(field, |reader, node| {
        binding(reader, node, &["name", "value", "compiler"])
    })
}

fn binding(reader: &mut Reader, node: &YamlNode, keys: &[&str]) -> Option<Binding> {
    reader.map(
        node,
        &KnownKeys {
            name: "a binding",
            keys,
        },
    )?;
    config::refuse_other_compilers(reader, node);
    let is_another_language = node
        .get_text("compiler")
        .is_some_and(|compiler| compiler != "jp");
    Some(Binding {
        value: node
            .get("value")
            .filter(|_| !is_another_language)
            .and_then(|own| trees::read(reader, own, Usage::Template))
            .unwrap_or_default(),
        only_for: node
            .get("match")
            .and_then(|tree| trees::read(reader, tree, Usage::Assertion)),
        name: reader
            .required(node, "name")
            .and_then(|name| trees::text(reader, name))?,
    })
}

fn expectation(reader: &mut Reader, node: &YamlNode) -> Option<Expectation> {
    reader.map(
        node,
        &KnownKeys {
            name: "an expectation",
            keys: &["match", "check"],
        },
    )?;
    let only_for = node
        .get("match")
        .and_then(|tree| trees::read(reader, tree, Usage::Assertion));
    let check = reader.required(node, "check")?;
    Some(Expectation {
        only_for,
        check: trees::assertion(reader, check, Usage::Assertion)?,
    })
}

pub fn usage_of_objects(settings: &Settings) -> Usage {
    if settings.template {
        Usage::Template
    } else {
        Usage::Verbatim
    }
}

fn write(
    reader: &mut Reader,
    fields: &YamlNode,
    folder: &Path,
    settings: &Settings,
) -> Option<Verb> {
    let (is_dry_run, subresource) = (
        reader.flag(fields, "dryRun").unwrap_or(false),
        reader.optional_text(fields, "subresource"),
    );
    Some(Verb::Write {
        objects: documents(reader, fields, folder, usage_of_objects(settings))?,
        is_dry_run,
        subresource,
    })
}

fn delete(
    reader: &mut Reader,
    fields: &YamlNode,
    folder: &Path,
    settings: &Settings,
) -> Option<Documents> {
    let Some(reference) = fields.get("ref") else {
        return documents(reader, fields, folder, usage_of_objects(settings));
    };
    fields
        .get("file")
        .inspect(|file| reader.reject(file, "`delete` has either `file` or `ref`"));
    reader.map(
        reference,
        &KnownKeys {
            name: "`ref`",
            keys: &["apiVersion", "kind", "name", "namespace", "labels"],
        },
    )?;
    reader.require_all(reference, ["apiVersion", "kind"]);
    let own = trees::read(reader, reference, usage_of_objects(settings))?;
    let metadata =
        json!({"name": own["name"], "namespace": own["namespace"], "labels": own["labels"]});
    Some(Documents::Read(vec![
        json!({"apiVersion": own["apiVersion"], "kind": own["kind"], "metadata": metadata}),
    ]))
}

fn documents(
    reader: &mut Reader,
    fields: &YamlNode,
    folder: &Path,
    usage: Usage,
) -> Option<Documents> {
    match (fields.get("resource"), fields.get("file")) {
        (Some(resource), None) => Some(Documents::Read(in_document(reader, resource, usage))),
        (None, Some(file)) => match trees::text(reader, file)? {
            name if name.starts_with('(') && name.ends_with(')') => Some(Documents::Named(name)),
            name => Some(Documents::Read(in_files(
                reader,
                folder,
                &name,
                Some(file),
                usage,
            ))),
        },
        _ => reader.accept(
            fields,
            Err("this operation needs either `file` or its object".into()),
        ),
    }
}

pub fn in_files(
    reader: &mut Reader,
    folder: &Path,
    pattern: &str,
    mention: Option<&YamlNode>,
    usage: Usage,
) -> Vec<Json> {
    let problem = |message| Problem {
        message,
        span: mention.map(|node| node.span.clone()),
    };
    let files = if pattern.contains("://") {
        Err("a URL as `file` is not supported".into())
    } else {
        crate::load::manifests::matches(folder, pattern)
    };
    let Ok(files) = files.map_err(|message| reader.report(problem(message))) else {
        return vec![];
    };
    let Some(documents) = files
        .iter()
        .map(|file| reader.file(file, mention))
        .collect::<Option<Vec<_>>>()
    else {
        return vec![];
    };
    let found: Vec<Json> = documents
        .iter()
        .flatten()
        .flat_map(|document| in_document(reader, document, usage))
        .collect();
    if found.is_empty() && !reader.has_problems() {
        reader.report(problem(format!("`{pattern}` holds no objects")));
    }
    found
}

fn in_document(reader: &mut Reader, document: &YamlNode, usage: Usage) -> Vec<Json> {
    match document.get("items").filter(|_| {
        document
            .get_text("kind")
            .is_some_and(|kind| kind.ends_with("List"))
    }) {
        Some(items) if items.items().is_empty() => reader
            .accept(items, Err("this list is empty".into()))
            .unwrap_or_default(),
        Some(items) => items
            .items()
            .iter()
            .flat_map(|item| in_document(reader, item, usage))
            .collect(),
        None if usage == Usage::Assertion => {
            if document.get("apiVersion").is_some() != document.get("kind").is_some() {
                reader.reject(
                    document,
                    "a tree needs both `apiVersion` and `kind`; with one it would be compared with nothing",
                );
            }
            let plain = document
                .entries()
                .iter()
                .find(|(key, _)| key.text().is_some_and(|key| !key.contains('(')));
            if let Some((key, _)) = plain
                .filter(|_| document.get("kind").is_none() && document.get("apiVersion").is_none())
            {
                reader.reject(
                    key,
                    "without `apiVersion` and `kind`, this field would be compared with nothing",
                );
            }
            if let Some(all) = document
                .get("metadata")
                .and_then(|own| own.get("namespace"))
                .filter(|own| own.text() == Some("*"))
            {
                reader.reject(
                    all,
                    "a tree's namespace is a name, and `*` would find nothing",
                );
            }
            trees::assertion(reader, document, usage)
                .into_iter()
                .collect()
        }
        None => {
            reader.require_all(document, ["apiVersion", "kind"]);
            trees::read(reader, document, usage).into_iter().collect()
        }
    }
}

fn invocation(reader: &mut Reader, fields: &YamlNode, is_a_script: bool) -> Option<Invocation> {
    let mut texts = |key| {
        reader.each(fields.get(key), |reader, word| {
            reader.text(word).map(String::from)
        })
    };
    let (arguments, flags) = (
        texts("args"),
        Some(texts("shellArgs")).filter(|flags| !flags.is_empty()),
    );
    let shell = reader.optional_text(fields, "shell").unwrap_or("sh".into());
    reader.flag(fields, "skipCommandOutput");
    let common = Invocation {
        folder: reader.optional_text(fields, "workDir"),
        environment: bindings(reader, fields.get("env")),
        hides_output: reader.flag(fields, "skipLogOutput").unwrap_or(false),
        ..Invocation::default()
    };
    let main = reader.required(fields, if is_a_script { "content" } else { "entrypoint" })?;
    let main = reader.text(main)?.to_owned();
    Some(match is_a_script {
        true => Invocation {
            program: shell,
            arguments: [flags.unwrap_or(vec!["-c".into()]), vec![main]].concat(),
            ..common
        },
        false => Invocation {
            program: main,
            arguments,
            expands: true,
            ..common
        },
    })
}

fn collector(reader: &mut Reader, fields: &YamlNode, keyword: &str, keys: &[&str]) -> Option<Json> {
    reader.require_all(
        fields,
        ["apiVersion", "kind", "for"]
            .into_iter()
            .filter(|key| keys.contains(key)),
    );
    match (fields.get("name"), fields.get("selector")) {
        (Some(_), Some(selector)) => reader.reject(selector, "give either `name` or `selector`"),
        (None, None) if keyword == "podLogs" => {
            reader.reject(fields, "`podLogs` needs `name` or `selector`")
        }
        _ => {}
    }
    let shape = KnownKeys {
        name: "`for`",
        keys: &["condition", "jsonPath", "creation", "deletion"],
    };
    if let Some((key, detail)) = fields
        .get("for")
        .and_then(|awaited| reader.choice(awaited, &shape))
    {
        let keys: &[&str] = match key.text() {
            Some("condition") => &["name", "value"],
            Some("jsonPath") => &["path", "value"],
            _ => &[],
        };
        reader.map(
            detail,
            &KnownKeys {
                name: "what is waited for",
                keys,
            },
        );
        reader.require_all(detail, keys.first().copied());
    }
    trees::read(
        reader,
        &fields.without(&["timeout", "cluster", "clusters"]),
        Usage::Template,
    )
}
