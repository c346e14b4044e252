//! Loads the tables that describe the operator's versions, and chooses one for a scenario.
//!
//! `manifests/gpu-operator` has one table for each minor version, and the tables are built into
//! the binary. `docs/operator-tables.md` explains how to add one.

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
#[derive(Debug, Clone, Deserialize)]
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
    /// The sections whose image tag ends in the nodes' operating system.
    pub os_suffixed: Vec<String>,
    /// The operating systems of which that ending has only the major version.
    pub major_version_only: Vec<String>,
    /// The ConfigMaps that the operator makes itself. The model leaves them out.
    pub made_config_maps: Vec<String>,
    /// Whether a driver upgrade evicts the pods that hold a ResourceClaim.
    pub evicts_claims: bool,
    /// The settings that, with its images, decide how a driver is installed. An upgrade that changes
    /// none of them only restarts the pod. With an empty list, every upgrade is a full one.
    pub install_settings: Vec<String>,
    pub nvidia_driver: NvidiaDriverRules,
    /// `None` means that this version has no GPUCluster.
    pub gpu_cluster: Option<GpuClusterRules>,
    /// The settings that reach every operand's pod template.
    pub settings: Vec<String>,
    /// The part of the pod spec that all operands share.
    pub pod: Value,
    /// The setting that turns each optional container on, by the container's name.
    pub optional_containers: BTreeMap<String, String>,
    /// The operands, by the names of their DaemonSets.
    pub operands: BTreeMap<String, Operand>,
}

/// How a version treats NVIDIADriver resources.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NvidiaDriverRules {
    /// Whether a node's label names the resource that owns it, and a resource can be the default.
    pub has_owner_label: bool,
    /// Whether they count only with `driver.useNvidiaDriverCRD`.
    pub needs_switch: bool,
    /// Whether each has an `upgradePolicy` of its own. If not, the ClusterPolicy's counts.
    pub has_upgrade_policy: bool,
    /// The fields of the spec that do not reach the pod template.
    pub ignored_fields: Vec<String>,
}

/// What a version makes of a GPUCluster. Its settings are paths in that resource's spec.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct GpuClusterRules {
    pub defaults: BTreeMap<String, Value>,
    /// The sections whose `enabled` is true by default if the section is there.
    pub on_if_present: Vec<String>,
    pub optional_containers: BTreeMap<String, String>,
    /// The deploy names that a GPU node gets, and the others that it may keep.
    pub labels: Vec<String>,
    pub kept_labels: Vec<String>,
    pub operands: BTreeMap<String, Operand>,
    /// The CEL selector of each DeviceClass.
    pub device_classes: BTreeMap<String, String>,
    pub compute_domain_classes: BTreeMap<String, String>,
}

/// One workload that the operator can deploy.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Operand {
    /// The deploy name that the operand selects.
    pub deploy: String,
    /// The section of the ClusterPolicy that configures the operand.
    pub section: String,
    /// The values that settings must have for the operand to be deployed.
    pub when: BTreeMap<String, Value>,
    /// The name of the operand's ServiceAccount.
    pub account: String,
    /// The place of its state in the operator's list. An error in one state stops the later ones.
    pub order: u32,
    /// The name of the main container, which has the image of `section`.
    pub container: String,
    /// The other containers by name, each with the section whose image it has.
    pub sidecars: BTreeMap<String, String>,
    pub init_containers: BTreeMap<String, String>,
    /// The settings other than images that reach its pod template.
    pub settings: Vec<String>,
    /// The settings that name a ConfigMap or a Secret which the pods mount.
    pub config_maps: Vec<String>,
    pub secrets: Vec<String>,
    /// Those of them that the operator itself reads, and fails without.
    pub reads_config_maps: Vec<String>,
    pub reads_secrets: Vec<String>,
    /// Whether it gets `devicePlugin.config` and the MIG strategy.
    pub reads_plugin_config: bool,
    /// Whether it gets `migManager.config`.
    pub reads_mig_config: bool,
    /// For a GPUCluster's operand, whether it takes `daemonsets.priorityClassName`.
    pub takes_priority_class: bool,
    /// Whether its pods claim the node's GPUs through DRA, with admin access.
    pub claims_admin_access: bool,
    pub is_deployment: bool,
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
    /// The version of the table, which may be another patch release, or the nearest minor version.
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
    /// Fails if there is neither, if their minor versions differ, or if it is no release.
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
                "{version} is not a version of the GPU Operator; there are tables for {available} \
                 and their patch releases"
            ));
        };
        Ok(Self {
            version: format!("v{}", version.trim_start_matches('v')),
            table_version,
        })
    }

    /// Whether the table is of this release's minor version.
    pub fn has_own_table(&self) -> bool {
        MinorVersion::parse(&self.version) == MinorVersion::parse(self.table_version)
    }

    /// Says what is taken on trust if the table is of another minor version.
    pub fn assumption(&self) -> Option<String> {
        (!self.has_own_table()).then(|| {
            format!(
                "GPU Operator {} acts as {} does; there is no table for it",
                self.version, self.table_version
            )
        })
    }

    /// Returns the versions of the release's table and of that table's bases, the first base first.
    pub(super) fn lineage(&self) -> Vec<&'static str> {
        let base_of = |version: &&'static str| {
            let patch = parse_table(version);
            table_versions().find(|own| patch.get("base").is_some_and(|base| base == own))
        };
        let mut versions: Vec<&str> =
            std::iter::successors(Some(self.table_version), base_of).collect();
        versions.reverse();
        versions
    }

    /// Parses the release's table. The result is not cached.
    pub fn table(&self) -> Table {
        let mut table = Value::Null;
        for version in self.lineage() {
            let mut patch = parse_table(version);
            patch.remove("base");
            merge(&mut table, &Value::Object(patch));
        }
        serde_json::from_value(table).expect("a test reads every table")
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

/// Returns the version of the newest table that is not of a later minor version than `version`, or
/// else that of the oldest table.
fn find_table_version(version: &str) -> Option<&'static str> {
    if !is_release(version) {
        return None;
    }
    let wanted = MinorVersion::parse(version);
    let earlier = table_versions().filter(|own| MinorVersion::parse(own) <= wanted);
    earlier
        .max_by_key(|own| MinorVersion::parse(own))
        .or_else(|| table_versions().min_by_key(|own| MinorVersion::parse(own)))
}

/// Returns a table's file as JSON. One that names a `base` is a merge patch on that version's table.
fn parse_table(version: &str) -> Map<String, Value> {
    let text = TABLES
        .iter()
        .find(|(name, _)| *name == version)
        .map_or("", |(_, text)| text);
    serde_saphyr::from_str(text).expect("a test reads every table")
}
