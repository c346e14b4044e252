//! Loads the tables that describe the operator's versions, and chooses one for a scenario.
//!
//! `manifests/gpu-operator` has one table for each minor version, and the tables are built into
//! the binary. `docs/gpu-operator.md` explains how to add one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::k8s::labels::Labels;
use crate::util::json::merge;
use crate::util::text::joined;

/// The version and YAML text of each table. The build script generates the list.
pub const TABLES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/operator_tables.rs"));

/// The first year that the operator's version numbers began with.
const FIRST_RELEASE_YEAR: u32 = 22;

/// Everything that the model knows about one minor version of the operator.
///
/// A *deploy name* is the `NAME` in a deploy label, `nvidia.com/gpu.deploy.NAME`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Table {
    /// The value of each setting that a ClusterPolicy leaves out.
    pub defaults: BTreeMap<String, Value>,
    /// The deploy names that a GPU node gets, by its workload type, such as `container`.
    pub workloads: BTreeMap<String, Vec<String>>,
    /// The same, for the workload types whose names differ when the sandbox mode is `kata`.
    pub kata_workloads: BTreeMap<String, Vec<String>>,
    /// Further deploy names whose labels the operator removes from nodes.
    pub other_labels: Vec<String>,
    /// Whether the operator treats a deploy label with an empty value as missing, and sets it.
    pub fills_empty_labels: bool,
    /// Whether the operator removes deploy labels from every node that has no GPU.
    pub strips_other_nodes: bool,
    /// Globs that match the settings that this version does not have.
    pub ignored_settings: Vec<String>,
    /// The part of the pod spec that all operands share.
    pub pod: Value,
    /// The setting that turns each optional container on, by the container's name.
    pub optional_containers: BTreeMap<String, String>,
    /// The operands, by the names of their DaemonSets.
    pub operands: BTreeMap<String, Operand>,
}

/// One DaemonSet that the operator can deploy.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Operand {
    /// The deploy name that the operand selects. Its main container has the same name.
    pub deploy: String,
    /// The section of the ClusterPolicy that configures the operand.
    pub section: String,
    /// The values that settings must have for the operand to be deployed.
    pub when: BTreeMap<String, Value>,
    /// The name of the operand's ServiceAccount.
    pub account: String,
    /// The image's name within the repository.
    pub image: String,
    /// The names of the containers other than the main one.
    pub sidecars: Vec<String>,
    /// Extra labels for the DaemonSet and its pods.
    pub labels: Labels,
    /// The port of the main container.
    pub port: Option<u16>,
    /// The default resources of the main container.
    pub resources: Option<Value>,
    /// Whether the pods use the operator's RuntimeClass.
    pub runtime_class: bool,
    /// Whether this is the driver, which updates `OnDelete` and can be precompiled for each kernel.
    pub is_driver: bool,
    /// Where the main container mounts the pod's volume, if not at `/host`.
    pub mount_path: Option<String>,
    /// A merge patch on the shared pod spec.
    pub pod: Option<Value>,
}

impl Table {
    /// Returns the deploy names whose labels the operator manages. It leaves all others alone.
    pub fn managed_deploy_names(&self) -> BTreeSet<&str> {
        let workload_names = self
            .workloads
            .values()
            .chain(self.kata_workloads.values())
            .flatten();
        let operand_names = self.operands.values().map(|operand| &operand.deploy);

        workload_names
            .chain(&self.other_labels)
            .chain(operand_names)
            .map(String::as_str)
            .collect()
    }
}

/// A version of the operator, and the table that models it.
#[derive(Debug, Clone, PartialEq)]
pub struct Release {
    version: String,
    /// The version of the table, which may be another patch release of the same minor version.
    table_version: &'static str,
}

impl Release {
    /// Returns the newest version that has a table.
    pub fn newest() -> &'static str {
        table_versions()
            .max_by_key(|version| MinorVersion::parse(version))
            .unwrap_or_default()
    }

    /// Chooses the version that the scenario names, or else that of the installed chart.
    ///
    /// Fails if there is neither, if their minor versions differ, or if no table fits.
    pub fn choose(requested: Option<&str>, chart_version: Option<&str>) -> Result<Self, String> {
        let available = joined(table_versions(), ", ");
        let Some(version) = requested.or(chart_version) else {
            return Err(format!(
                "`version` is needed, because no installed chart says it; there are tables for \
                 {available}"
            ));
        };

        if let Some(chart_version) = chart_version
            && MinorVersion::parse(chart_version) != MinorVersion::parse(version)
        {
            return Err(format!(
                "`version` is {version}, but the installed chart is {chart_version}"
            ));
        }

        let Some(table_version) = find_table_version(version) else {
            return Err(format!(
                "there is no table for GPU Operator {version}; there are tables for {available} \
                 and their patch releases"
            ));
        };
        Ok(Self {
            version: format!("v{}", version.trim_start_matches('v')),
            table_version,
        })
    }

    /// Parses the release's table. The result is not cached.
    pub fn table(&self) -> Table {
        serde_json::from_value(resolve_table(self.table_version)).expect("a test reads every table")
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU Operator {}", self.version)?;
        if self.version != self.table_version {
            write!(f, " (by the table of {})", self.table_version)?;
        }
        Ok(())
    }
}

/// The first two numbers of a version, such as 26 and 3 in `v26.3.1`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MinorVersion {
    year: u32,
    minor: u32,
}

impl MinorVersion {
    fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.trim_start_matches('v').split('.');
        let year = numbers.next()?.parse().ok()?;
        let minor = numbers.next()?.parse().ok()?;
        Some(Self { year, minor })
    }
}

/// Returns whether a chart's version is that of a release of the operator.
///
/// A release's version begins with its year. A chart from a checkout says `v1.0.0-devel`.
pub fn is_release(version: &str) -> bool {
    MinorVersion::parse(version).is_some_and(|version| version.year >= FIRST_RELEASE_YEAR)
}

fn table_versions() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|(version, _)| *version)
}

/// Returns the version of the table that has the same minor version as `version`.
fn find_table_version(version: &str) -> Option<&'static str> {
    let wanted = MinorVersion::parse(version)?;
    table_versions().find(|candidate| MinorVersion::parse(candidate) == Some(wanted))
}

/// Returns a table as JSON. A table that names a `base` is a merge patch on that version's table.
fn resolve_table(version: &str) -> Value {
    let text = TABLES
        .iter()
        .find(|(name, _)| *name == version)
        .map_or("", |(_, text)| text);
    let mut patch: Map<String, Value> =
        serde_saphyr::from_str(text).expect("a test reads every table");

    let mut table = match patch.remove("base") {
        Some(Value::String(base)) => resolve_table(&base),
        _ => Value::Null,
    };
    merge(&mut table, &Value::Object(patch));
    table
}
