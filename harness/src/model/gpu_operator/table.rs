//! The tables in `manifests/gpu-operator`, one for each minor version.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::k8s::labels::Labels;
use crate::util::json::merge;
use crate::util::text::joined;

/// Each table's version and text.
pub const TABLES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/operator_tables.rs"));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Table {
    pub defaults: BTreeMap<String, Value>,
    pub workloads: BTreeMap<String, Vec<String>>,
    pub kata_workloads: BTreeMap<String, Vec<String>>,
    pub other_labels: Vec<String>,
    pub fills_empty_labels: bool,
    pub strips_other_nodes: bool,
    pub ignored_settings: Vec<String>,
    pub pod: Value,
    pub optional_containers: BTreeMap<String, String>,
    pub operands: BTreeMap<String, Operand>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Operand {
    pub deploy: String,
    pub section: String,
    pub when: BTreeMap<String, Value>,
    pub account: String,
    pub image: String,
    pub sidecars: Vec<String>,
    pub labels: Labels,
    pub port: Option<u16>,
    pub resources: Option<Value>,
    pub runtime_class: bool,
    pub is_driver: bool,
    pub pod: Option<Value>,
}

impl Table {
    /// The ends of the deploy labels that the operator takes for its own.
    pub fn known_labels(&self) -> BTreeSet<&str> {
        let listed = self
            .workloads
            .values()
            .chain(self.kata_workloads.values())
            .flatten()
            .chain(&self.other_labels);
        listed
            .chain(self.operands.values().map(|operand| &operand.deploy))
            .map(String::as_str)
            .collect()
    }
}

/// A version of the operator, and the table that stands for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Release {
    version: String,
    table: &'static str,
}

impl Release {
    pub fn newest() -> &'static str {
        TABLES
            .iter()
            .map(|(version, _)| *version)
            .max_by_key(|version| minor(version))
            .unwrap_or_default()
    }

    /// The one that the scenario names, or else that of the installed chart.
    pub fn choose(named: Option<&str>, of_chart: Option<&str>) -> Result<Self, String> {
        let available = joined(TABLES.iter().map(|(version, _)| version), ", ");
        let version = named.or(of_chart).ok_or(format!(
            "`version` is needed, because no installed chart says it; there are tables for {available}"
        ))?;
        if let Some(of_chart) = of_chart.filter(|of_chart| minor(of_chart) != minor(version)) {
            return Err(format!(
                "`version` is {version}, but the installed chart is {of_chart}"
            ));
        }
        let table = TABLES
            .iter()
            .find(|(table, _)| minor(version).is_some() && minor(table) == minor(version));
        let (table, _) = table.ok_or(format!(
            "there is no table for GPU Operator {version}; there are tables for {available} and their patch releases"
        ))?;
        Ok(Self {
            version: format!("v{}", version.trim_start_matches('v')),
            table,
        })
    }

    pub fn table(&self) -> Table {
        serde_json::from_value(resolved(self.table)).expect("a test reads every table")
    }
}

impl std::fmt::Display for Release {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "GPU Operator {}", self.version)?;
        if self.version == self.table {
            Ok(())
        } else {
            write!(f, " (by the table of {})", self.table)
        }
    }
}

/// The operator's versions begin with their year. A chart from a checkout says `v1.0.0-devel`.
pub fn is_release(version: &str) -> bool {
    minor(version).is_some_and(|(year, _)| year >= 22)
}

fn minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split('.').map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}

fn resolved(version: &str) -> Value {
    let text = TABLES
        .iter()
        .find(|(name, _)| *name == version)
        .map_or("", |(_, text)| text);
    let mut own: serde_json::Map<String, Value> =
        serde_saphyr::from_str(text).expect("a test reads every table");
    let mut table = own
        .remove("base")
        .and_then(|base| base.as_str().map(resolved))
        .unwrap_or_default();
    merge(&mut table, &own.into());
    table
}
