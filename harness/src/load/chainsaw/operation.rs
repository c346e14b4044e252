//! Reads the operations of a Chainsaw step.
//!
//! This module knows which operations there are, and reads the fields that they share. Their
//! objects are read in [`objects`], and their command lines in [`command`].

use std::path::Path;
use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

use super::binding::{read_bindings, read_outputs};
use super::{command, objects, settings};
use crate::load::format::KnownKeys;
use crate::load::reader::{KeywordEntry, Reader};
use crate::load::trees::{self, Usage};
use crate::model::plan::chainsaw::{Expectation, Operation, Settings, Timeouts, Verb};
use crate::util::yaml::YamlNode;

/// The keys that may stand beside an operation's keyword.
const SIBLING_KEYS: [&str; 3] = ["description", "continueOnError", "compiler"];

/// The keys that every operation has, except `sleep`.
const COMMON_KEYS: &[&str] = &["timeout", "cluster", "clusters"];
const WRITE_KEYS: &[&str] = &[
    "file", "resource", "template", "dryRun", "expect", "outputs", "bindings",
];
const ASSERT_KEYS: &[&str] = &["file", "resource", "template", "bindings"];
const DELETE_KEYS: &[&str] = &[
    "file",
    "ref",
    "template",
    "bindings",
    "expect",
    "deletionPropagationPolicy",
];
const RUN_KEYS: &[&str] = &[
    "check",
    "env",
    "outputs",
    "bindings",
    "workDir",
    "skipLogOutput",
    "skipCommandOutput",
];
const SELECTION_KEYS: &[&str] = &["name", "namespace", "selector"];

const EXPECTATION: KnownKeys = KnownKeys {
    name: "an expectation",
    keys: &["match", "check"],
};

const WAIT_FOR: KnownKeys = KnownKeys {
    name: "`for`",
    keys: &["condition", "jsonPath", "creation", "deletion"],
};

/// The part of a step that an operation is in, which decides the operations that are allowed.
#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    Try,
    /// `catch`, `finally` or `cleanup`.
    Handler,
}

/// The supported operations, in the order in which messages list them. A variant's name in
/// camelCase is its key in a Test.
#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
enum OperationKind {
    Apply,
    Create,
    Update,
    Patch,
    Assert,
    Error,
    Delete,
    Script,
    Command,
    Sleep,
    Wait,
    Get,
    Describe,
    Events,
    PodLogs,
}

impl OperationKind {
    fn keyword(self) -> &'static str {
        self.into()
    }

    fn is_allowed_in(self, block: Block) -> bool {
        let is_only_for_try = matches!(
            self,
            Self::Apply | Self::Create | Self::Update | Self::Patch | Self::Assert | Self::Error
        );
        block == Block::Try || !is_only_for_try
    }

    /// Returns the keys of the operation's map, in the order in which messages list them.
    fn keys(self) -> Vec<&'static str> {
        let groups: &[&[&str]] = match self {
            Self::Apply | Self::Create | Self::Update => &[WRITE_KEYS, COMMON_KEYS],
            Self::Patch => &[WRITE_KEYS, &["subresource"], COMMON_KEYS],
            Self::Assert | Self::Error => &[ASSERT_KEYS, COMMON_KEYS],
            Self::Delete => &[DELETE_KEYS, COMMON_KEYS],
            Self::Script => &[RUN_KEYS, &["content", "shell", "shellArgs"], COMMON_KEYS],
            Self::Command => &[RUN_KEYS, &["entrypoint", "args"], COMMON_KEYS],
            Self::Sleep => &[&["duration"]],
            Self::Wait => &[
                SELECTION_KEYS,
                &["apiVersion", "kind", "for", "format"],
                COMMON_KEYS,
            ],
            Self::Get => &[
                SELECTION_KEYS,
                &["apiVersion", "kind", "format"],
                COMMON_KEYS,
            ],
            Self::Describe => &[
                SELECTION_KEYS,
                &["apiVersion", "kind", "showEvents"],
                COMMON_KEYS,
            ],
            Self::Events => &[SELECTION_KEYS, &["format"], COMMON_KEYS],
            Self::PodLogs => &[SELECTION_KEYS, &["container", "tail"], COMMON_KEYS],
        };
        groups.concat()
    }

    /// Returns the timeout that applies if the operation does not set one.
    fn default_timeout(self, timeouts: Timeouts) -> Duration {
        match self {
            Self::Apply | Self::Create | Self::Update | Self::Patch => timeouts.apply,
            Self::Assert => timeouts.assert,
            Self::Error => timeouts.error,
            Self::Delete => timeouts.delete,
            Self::Script
            | Self::Command
            | Self::Sleep
            | Self::Wait
            | Self::Get
            | Self::Describe
            | Self::Events
            | Self::PodLogs => timeouts.exec,
        }
    }
}

/// Reads the operations of one block, leaving out the bad ones. Paths are relative to `folder`.
pub fn read_all(
    reader: &mut Reader,
    nodes: &[YamlNode],
    folder: &Path,
    step_settings: &Settings,
    block: Block,
) -> Vec<Operation> {
    nodes
        .iter()
        .filter_map(|node| read_operation(reader, node, folder, step_settings, block))
        .collect()
}

fn read_operation(
    reader: &mut Reader,
    node: &YamlNode,
    folder: &Path,
    step_settings: &Settings,
    block: Block,
) -> Option<Operation> {
    let without_siblings = node.without(&SIBLING_KEYS);
    let KeywordEntry {
        kind,
        key,
        value: fields,
    } = read_keyword(reader, &without_siblings, block)?;

    let keyword = kind.keyword();
    let shape = KnownKeys {
        name: &format!("`{keyword}`"),
        keys: &kind.keys(),
    };
    reader.map(fields, &shape)?;
    settings::refuse_unsupported_compilers(reader, node);
    let settings = settings::read(reader, fields, step_settings);

    // The other fields are read even if the verb is bad, so that their problems are reported too.
    let verb = read_verb(reader, kind, fields, folder, &settings);
    let expectations = read_expectations(reader, fields);
    let timeout = settings::read_optional_duration(reader, fields, "timeout");
    let continues_on_error = reader.flag(node, "continueOnError").unwrap_or(false);
    let bindings = read_bindings(reader, fields.get("bindings"));
    let outputs = read_outputs(reader, fields.get("outputs"));

    Some(Operation {
        keyword,
        location: key.span.location(),
        verb: verb?,
        timeout: timeout.unwrap_or(kind.default_timeout(settings.timeouts)),
        continues_on_error,
        bindings,
        outputs,
        expectations,
        settings,
    })
}

/// Returns the one entry of `node` that says which operation it is.
fn read_keyword<'a>(
    reader: &mut Reader,
    node: &'a YamlNode,
    block: Block,
) -> Option<KeywordEntry<'a, OperationKind>> {
    for (key, _) in node.entries() {
        if key.text() == Some("proxy") {
            reader.reject(key, "the `proxy` operation is not supported");
            return None;
        }
    }

    let allowed_kinds: Vec<OperationKind> = OperationKind::VARIANTS
        .iter()
        .copied()
        .filter(|kind| kind.is_allowed_in(block))
        .collect();
    let keywords: Vec<&str> = allowed_kinds.iter().map(|kind| kind.keyword()).collect();
    let shape = KnownKeys {
        name: "an operation",
        keys: &keywords,
    };

    let (key, value) = reader.choice(node, &shape)?;
    let kind = allowed_kinds
        .into_iter()
        .find(|kind| key.text() == Some(kind.keyword()))?;
    Some(KeywordEntry { kind, key, value })
}

/// Reads the fields that are particular to one kind of operation.
fn read_verb(
    reader: &mut Reader,
    kind: OperationKind,
    fields: &YamlNode,
    folder: &Path,
    settings: &Settings,
) -> Option<Verb> {
    match kind {
        OperationKind::Apply
        | OperationKind::Create
        | OperationKind::Update
        | OperationKind::Patch => {
            let is_dry_run = reader.flag(fields, "dryRun").unwrap_or(false);
            let subresource = reader.optional_text(fields, "subresource");
            let objects = objects::read(reader, fields, folder, objects::usage_for(settings))?;
            Some(Verb::Write {
                objects,
                is_dry_run,
                subresource,
            })
        }
        OperationKind::Assert | OperationKind::Error => Some(Verb::Assert {
            trees: objects::read(reader, fields, folder, Usage::Assertion)?,
            must_match: kind == OperationKind::Assert,
        }),
        OperationKind::Delete => {
            objects::read_for_delete(reader, fields, folder, settings).map(Verb::Delete)
        }
        OperationKind::Script => command::read_script(reader, fields).map(Verb::Run),
        OperationKind::Command => command::read_command(reader, fields).map(Verb::Run),
        OperationKind::Sleep => {
            let duration = reader.required(fields, "duration")?;
            settings::read_duration(reader, duration).map(Verb::Sleep)
        }
        OperationKind::Wait
        | OperationKind::Get
        | OperationKind::Describe
        | OperationKind::Events
        | OperationKind::PodLogs => read_kubectl_operation(reader, kind, fields),
    }
}

/// Reads an operation that stands for a kubectl command. Its fields are kept as a template.
fn read_kubectl_operation(
    reader: &mut Reader,
    kind: OperationKind,
    fields: &YamlNode,
) -> Option<Verb> {
    // Each of these keys is required by every operation that allows it.
    let allowed_keys = kind.keys();
    for key in ["apiVersion", "kind", "for"] {
        if allowed_keys.contains(&key) {
            reader.required(fields, key);
        }
    }

    match (fields.get("name"), fields.get("selector")) {
        (Some(_), Some(selector)) => reader.reject(selector, "give either `name` or `selector`"),
        (None, None) if kind == OperationKind::PodLogs => {
            reader.reject(fields, "`podLogs` needs `name` or `selector`");
        }
        _ => {}
    }
    if let Some(for_field) = fields.get("for") {
        check_wait_condition(reader, for_field);
    }

    trees::read(reader, &fields.without(COMMON_KEYS), Usage::Template).map(Verb::Kubectl)
}

/// Checks the `for` field of a `wait` operation.
fn check_wait_condition(reader: &mut Reader, for_field: &YamlNode) {
    let Some((key, condition)) = reader.choice(for_field, &WAIT_FOR) else {
        return;
    };

    // Only the first key of each list is required.
    let keys: &[&str] = match key.text() {
        Some("condition") => &["name", "value"],
        Some("jsonPath") => &["path", "value"],
        _ => &[],
    };
    let shape = KnownKeys {
        name: "what is waited for",
        keys,
    };
    reader.map(condition, &shape);
    if let Some(required_key) = keys.first() {
        reader.required(condition, required_key);
    }
}

/// Reads `expect`, and the `check` of a script or command, which is an expectation with no `match`.
fn read_expectations(reader: &mut Reader, fields: &YamlNode) -> Vec<Expectation> {
    let mut expectations = reader.each(fields.get("expect"), read_expectation);
    if let Some(check_field) = fields.get("check")
        && let Some(check) = trees::read_assertion(reader, check_field, Usage::Assertion)
    {
        expectations.push(Expectation {
            match_tree: None,
            check,
        });
    }
    expectations
}

fn read_expectation(reader: &mut Reader, node: &YamlNode) -> Option<Expectation> {
    reader.map(node, &EXPECTATION)?;

    let only_for = node
        .get("match")
        .and_then(|tree| trees::read(reader, tree, Usage::Assertion));
    let check_field = reader.required(node, "check")?;
    let check = trees::read_assertion(reader, check_field, Usage::Assertion)?;
    Some(Expectation {
        match_tree: only_for,
        check,
    })
}
