//! Reads the settings that pass from a Configuration to a Test, a step and then an operation.
//!
//! Each level inherits whatever it does not set. The functions here read any setting that a map
//! has, and leave it to their callers to check which keys that level allows.

use std::time::Duration;

use serde_json::Value as Json;

use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::load::trees::{self, Usage};
use crate::model::plan::chainsaw::{Settings, Timeouts};
use crate::util::yaml::YamlNode;

/// Chainsaw's name for JMESPath, the only expression language that Landfall supports.
pub const JMESPATH_COMPILER: &str = "jp";

const PROPAGATION_POLICIES: [&str; 3] = ["Background", "Foreground", "Orphan"];

const TIMEOUTS: KnownKeys = KnownKeys {
    name: "`timeouts`",
    keys: &["apply", "assert", "cleanup", "delete", "error", "exec"],
};

/// The fields that both a Configuration and a Test can set.
#[derive(Clone, Default)]
pub struct TestDefaults {
    pub settings: Settings,
    pub namespace: Option<String>,
    pub namespace_template: Option<Json>,
    pub delay_before_cleanup: Duration,
}

/// Reads the spec of a Configuration or a Test, taking what it does not set from `inherited`.
pub fn read_test_defaults(
    reader: &mut Reader,
    spec: &YamlNode,
    inherited: &TestDefaults,
) -> TestDefaults {
    // This field is validated, but has no effect.
    reader.flag(spec, "fastNamespaceDeletion");

    let namespace_template = spec
        .get("namespaceTemplate")
        .and_then(|template| trees::read(reader, template, Usage::Template))
        .or_else(|| inherited.namespace_template.clone());
    let settings = read(reader, spec, &inherited.settings);
    let namespace = reader
        .optional_text(spec, "namespace")
        .filter(|name| !name.is_empty())
        .or_else(|| inherited.namespace.clone());
    let delay_before_cleanup = read_optional_duration(reader, spec, "delayBeforeCleanup")
        .unwrap_or(inherited.delay_before_cleanup);

    TestDefaults {
        settings,
        namespace,
        namespace_template,
        delay_before_cleanup,
    }
}

/// Reads the settings in `fields`, taking those that it does not have from `inherited`.
pub fn read(reader: &mut Reader, fields: &YamlNode, inherited: &Settings) -> Settings {
    refuse_unsupported_compilers(reader, fields);
    if let Some(clusters) = fields.get("clusters")
        && !clusters.entries().is_empty()
    {
        reader.reject(
            clusters,
            "`clusters` is not supported: a test runs on one cluster",
        );
    }

    let cluster = read_cluster_name(reader, fields);
    let propagation = read_propagation_policy(reader, fields);
    let timeouts = read_timeouts(reader, fields, inherited.timeouts);
    let skip_delete = reader.flag(fields, "skipDelete");
    let template = reader.flag(fields, "template");
    let fail_fast = reader.flag(fields, "failFast");
    let grace_period = read_optional_duration(reader, fields, "forceTerminationGracePeriod");

    Settings {
        timeouts: timeouts.unwrap_or(inherited.timeouts),
        skip_delete: skip_delete.unwrap_or(inherited.skip_delete),
        template: template.unwrap_or(inherited.template),
        fail_fast: fail_fast.unwrap_or(inherited.fail_fast),
        propagation: propagation.unwrap_or(inherited.propagation),
        grace_period: grace_period.or(inherited.grace_period),
        cluster: cluster.unwrap_or_else(|| inherited.cluster.clone()),
    }
}

/// Rejects a choice of any expression language other than JMESPath.
pub fn refuse_unsupported_compilers(reader: &mut Reader, fields: &YamlNode) {
    for key in ["compiler", "namespaceTemplateCompiler"] {
        let Some(compiler) = fields.get(key) else {
            continue;
        };
        match compiler.text() {
            Some(JMESPATH_COMPILER) => {}
            Some("cel") => reader.reject(
                compiler,
                "CEL is not supported; write the expressions in JMESPath",
            ),
            _ => reader.reject(compiler, "the only compiler is `jp`"),
        }
    }
}

/// Reads `cluster`, which may only name the default cluster, whose name is empty.
///
/// An expression is accepted here, and its result is checked when an operation runs.
fn read_cluster_name(reader: &mut Reader, fields: &YamlNode) -> Option<String> {
    let field = fields.get("cluster")?;
    let name = trees::read_text(reader, field)?;
    if !name.is_empty() && !name.starts_with('(') {
        reader.reject(
            field,
            "`cluster` is not supported: a test runs on one cluster",
        );
        return None;
    }
    Some(name)
}

fn read_propagation_policy(reader: &mut Reader, fields: &YamlNode) -> Option<&'static str> {
    let field = fields.get("deletionPropagationPolicy")?;
    let policies_by_name = PROPAGATION_POLICIES.map(|policy| (policy, policy));
    reader.named(field, "policy", &policies_by_name)
}

fn read_timeouts(reader: &mut Reader, fields: &YamlNode, inherited: Timeouts) -> Option<Timeouts> {
    let timeouts = fields.get("timeouts")?;
    reader.map(timeouts, &TIMEOUTS)?;

    let mut read_timeout = |key: &str| read_optional_duration(reader, timeouts, key);
    Some(Timeouts {
        apply: read_timeout("apply").unwrap_or(inherited.apply),
        assert: read_timeout("assert").unwrap_or(inherited.assert),
        cleanup: read_timeout("cleanup").unwrap_or(inherited.cleanup),
        delete: read_timeout("delete").unwrap_or(inherited.delete),
        error: read_timeout("error").unwrap_or(inherited.error),
        exec: read_timeout("exec").unwrap_or(inherited.exec),
    })
}

/// Like [`read_duration`], for a field that may be missing.
pub fn read_optional_duration(reader: &mut Reader, map: &YamlNode, key: &str) -> Option<Duration> {
    read_duration(reader, map.get(key)?)
}

/// Reads a duration. Unlike a duration in a scenario, it may be zero.
pub fn read_duration(reader: &mut Reader, node: &YamlNode) -> Option<Duration> {
    let is_zero = node
        .text()
        .is_some_and(|text| text.trim_end_matches(char::is_alphabetic) == "0");
    if is_zero {
        Some(Duration::ZERO)
    } else {
        reader.duration(node)
    }
}
