//! Reads a Chainsaw Configuration, in either version, and the settings that tests and steps override.

use std::path::Path;
use std::time::Duration;

use regex::Regex;
use serde_json::Value as Json;

use super::{GROUP, operation};
use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::load::trees::{self, Usage};
use crate::model::plan::chainsaw::{Settings, Timeouts};
use crate::util::yaml::{Value, YamlNode};

/// Each field of v1alpha2's sections, and what v1alpha1 calls it.
const SECTIONS: [(&str, &[&str], &[&str]); 8] = [
    (
        "cleanup",
        &["skipDelete", "delayBeforeCleanup"],
        &["skipDelete", "delayBeforeCleanup"],
    ),
    ("deletion", &["propagation"], &["deletionPropagationPolicy"]),
    (
        "discovery",
        &[
            "testFile",
            "includeTestRegex",
            "excludeTestRegex",
            "fullName",
        ],
        &[
            "testFile",
            "includeTestRegex",
            "excludeTestRegex",
            "fullName",
        ],
    ),
    ("error", &["catch"], &["catch"]),
    (
        "execution",
        &[
            "failFast",
            "parallel",
            "repeatCount",
            "forceTerminationGracePeriod",
        ],
        &[
            "failFast",
            "parallel",
            "repeatCount",
            "forceTerminationGracePeriod",
        ],
    ),
    (
        "namespace",
        &["name", "template", "compiler", "fastDelete"],
        &[
            "namespace",
            "namespaceTemplate",
            "namespaceTemplateCompiler",
            "fastNamespaceDeletion",
        ],
    ),
    (
        "report",
        &["format", "path", "name"],
        &["reportFormat", "reportPath", "reportName"],
    ),
    (
        "templating",
        &["enabled", "compiler"],
        &["template", "compiler"],
    ),
];
const TIMEOUTS: KnownKeys = KnownKeys {
    name: "`timeouts`",
    keys: &["apply", "assert", "cleanup", "delete", "error", "exec"],
};

#[derive(Clone, Default)]
pub struct Config {
    pub defaults: Defaults,
    pub catch: Vec<YamlNode>,
    pub test_file: Option<String>,
    pub include: Option<Regex>,
    pub exclude: Option<Regex>,
    pub has_full_names: bool,
    pub repeats: u32,
}

/// What a Configuration and a test can both set.
#[derive(Clone, Default)]
pub struct Defaults {
    pub settings: Settings,
    pub namespace: Option<String>,
    pub namespace_template: Option<Json>,
    pub delay_before_cleanup: Duration,
}

pub fn read(reader: &mut Reader, path: &Path, mention: Option<&YamlNode>) -> Option<Config> {
    let documents = reader.file(path, mention)?;
    let document = super::only(reader, &documents, "Configuration", path, mention)?;
    let spec = flattened(reader, document)?;
    for field in ["reportFormat", "reportPath", "reportName"]
        .iter()
        .find_map(|key| spec.get(key))
        .into_iter()
    {
        reader.warn(field, "Landfall writes its own reports, to --report-dir");
    }
    spec.get("parallel")
        .map(|count| reader.number(count, 1..=u32::MAX));
    let mut regex = |key| {
        spec.get(key).and_then(|node| {
            let text = reader.text(node).filter(|text| !text.is_empty())?;
            reader.accept(node, Regex::new(text).map_err(|error| error.to_string()))
        })
    };
    let (include, exclude) = (regex("includeTestRegex"), regex("excludeTestRegex"));
    let defaults = defaults(reader, &spec, &Defaults::default());
    let catch = spec.get("catch").map_or(&[][..], YamlNode::items).to_vec();
    operation::list(reader, &catch, Path::new(""), &defaults.settings, false);
    Some(Config {
        test_file: reader.optional_text(&spec, "testFile"),
        has_full_names: reader.flag(&spec, "fullName").unwrap_or(false),
        repeats: spec
            .get("repeatCount")
            .and_then(|count| reader.number(count, 1..=1000))
            .unwrap_or(1),
        defaults,
        catch,
        include,
        exclude,
    })
}

/// The spec as v1alpha1 has it.
fn flattened(reader: &mut Reader, document: &YamlNode) -> Option<YamlNode> {
    let is_flat = document.get_text("apiVersion") == Some(&format!("{GROUP}v1alpha1"));
    let own = SECTIONS.iter().flat_map(|(section, _, flat)| {
        if is_flat {
            flat.to_vec()
        } else {
            vec![*section]
        }
    });
    let keys: Vec<&str> = own.chain(["timeouts", "clusters"]).collect();
    let spec = reader.required(document, "spec").and_then(|spec| {
        reader.map(
            spec,
            &KnownKeys {
                name: "a Configuration",
                keys: &keys,
            },
        )
    })?;
    let mut entries = vec![];
    for (key, value) in spec.entries() {
        let Some((name, keys, flat)) = SECTIONS
            .iter()
            .find(|(name, ..)| !is_flat && key.text() == Some(name))
        else {
            entries.push((key.clone(), value.clone()));
            continue;
        };
        for (key, value) in reader
            .map(value, &KnownKeys { name, keys })
            .map_or(&[][..], YamlNode::entries)
        {
            let renamed = keys
                .iter()
                .zip(*flat)
                .find(|(own, _)| key.text() == Some(own))
                .map(|(_, name)| Value::Plain((*name).into()));
            entries.extend(renamed.map(|name| {
                (
                    YamlNode {
                        value: name,
                        span: key.span.clone(),
                    },
                    value.clone(),
                )
            }));
        }
    }
    Some(YamlNode {
        value: Value::Map(entries),
        span: spec.span.clone(),
    })
}

pub fn defaults(reader: &mut Reader, fields: &YamlNode, outer: &Defaults) -> Defaults {
    reader.flag(fields, "fastNamespaceDeletion");
    let template = fields
        .get("namespaceTemplate")
        .and_then(|own| trees::read(reader, own, Usage::Template));
    Defaults {
        settings: settings(reader, fields, &outer.settings),
        namespace: reader
            .optional_text(fields, "namespace")
            .filter(|name| !name.is_empty())
            .or(outer.namespace.clone()),
        namespace_template: template.or(outer.namespace_template.clone()),
        delay_before_cleanup: duration(reader, fields.get("delayBeforeCleanup"))
            .unwrap_or(outer.delay_before_cleanup),
    }
}

/// Reads those of the settings that the map has. Its shape says which it may have.
pub fn settings(reader: &mut Reader, fields: &YamlNode, outer: &Settings) -> Settings {
    refuse_other_compilers(reader, fields);
    if let Some(clusters) = fields
        .get("clusters")
        .filter(|clusters| !clusters.entries().is_empty())
    {
        reader.reject(
            clusters,
            "`clusters` is not supported: a test runs on one cluster",
        );
    }
    let cluster = fields.get("cluster").and_then(|node| {
        let name = trees::text(reader, node)?;
        let is_own = name.is_empty() || name.starts_with('(');
        reader.accept(
            node,
            is_own
                .then_some(name)
                .ok_or("`cluster` is not supported: a test runs on one cluster".into()),
        )
    });
    let policies = ["Background", "Foreground", "Orphan"].map(|policy| (policy, policy));
    let policy = fields
        .get("deletionPropagationPolicy")
        .and_then(|policy| reader.named(policy, "policy", &policies));
    Settings {
        timeouts: fields
            .get("timeouts")
            .and_then(|own| timeouts(reader, own, outer.timeouts))
            .unwrap_or(outer.timeouts),
        skip_delete: reader
            .flag(fields, "skipDelete")
            .unwrap_or(outer.skip_delete),
        template: reader.flag(fields, "template").unwrap_or(outer.template),
        fail_fast: reader.flag(fields, "failFast").unwrap_or(outer.fail_fast),
        propagation: policy.unwrap_or(outer.propagation),
        grace_period: duration(reader, fields.get("forceTerminationGracePeriod"))
            .or(outer.grace_period),
        cluster: cluster.unwrap_or(outer.cluster.clone()),
    }
}

pub fn refuse_other_compilers(reader: &mut Reader, fields: &YamlNode) {
    for compiler in ["compiler", "namespaceTemplateCompiler"]
        .iter()
        .filter_map(|key| fields.get(key))
    {
        match compiler.text() {
            Some("jp") => {}
            Some("cel") => reader.reject(
                compiler,
                "CEL is not supported; write the expressions in JMESPath",
            ),
            _ => reader.reject(compiler, "the only compiler is `jp`"),
        }
    }
}

fn timeouts(reader: &mut Reader, fields: &YamlNode, outer: Timeouts) -> Option<Timeouts> {
    reader.map(fields, &TIMEOUTS)?;
    let mut or = |key, outer| duration(reader, fields.get(key)).unwrap_or(outer);
    Some(Timeouts {
        apply: or("apply", outer.apply),
        assert: or("assert", outer.assert),
        cleanup: or("cleanup", outer.cleanup),
        delete: or("delete", outer.delete),
        error: or("error", outer.error),
        exec: or("exec", outer.exec),
    })
}

/// Unlike a scenario's, it may be zero.
pub fn duration(reader: &mut Reader, field: Option<&YamlNode>) -> Option<Duration> {
    let node = field?;
    let is_zero = node
        .text()
        .is_some_and(|text| text.trim_end_matches(char::is_alphabetic) == "0");
    if is_zero {
        Some(Duration::ZERO)
    } else {
        reader.duration(node)
    }
}
