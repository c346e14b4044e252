//! A Helm release, as a step asks for it.
//!
//! Each value keeps the place where it was written, so that a finding can point to a value that
//! the chart never reads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Chart;
use crate::util::json::Key;

/// A release to install, upgrade or uninstall.
#[derive(Debug, Clone, Default)]
pub struct HelmPlan {
    /// The chart to install or upgrade to. `None` uninstalls the release.
    pub chart: Option<Chart>,
    pub release: String,
    pub namespace: String,
    /// The layers of values. A later layer overrides an earlier one.
    pub values: Vec<ValuesSource>,
    /// Single assignments, which override all of `values`.
    pub set: Vec<Assignment>,
    /// Whether Helm applies on the server's side, as Helm 4 does by default.
    pub is_server_side: bool,
    pub options: HelmOptions,
}

/// The ways in which a GitOps tool uses Helm otherwise than the `helm` step does.
#[derive(Debug, Clone, Default)]
pub struct HelmOptions {
    /// How the user could have the namespace created, if the install does not create it.
    pub namespace_advice: Option<&'static str>,
    pub skips_crds: bool,
    /// Whether an upgrade applies the chart's `crds/` again.
    pub upgrades_crds: bool,
    pub skips_hooks: bool,
    pub skips_schema_validation: bool,
    /// Flux has separate settings for an upgrade. `None` means the same as for an install.
    pub upgrade_skips_hooks: Option<bool>,
    pub upgrade_skips_schema_validation: Option<bool>,
    /// Whether an upgrade starts from the release's last values.
    pub reuses_values: bool,
    /// Kustomizations that the render passes through, in order.
    pub post_renderers: Vec<Value>,
    /// Flags for `helm template`, which override the cluster's capabilities.
    pub template_flags: Vec<String>,
    /// The version of the GPU Operator that was asked for. A chart from Git does not state its own.
    pub operator_version: Option<String>,
}

impl HelmPlan {
    /// Returns `namespace/release`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.release)
    }

    /// Returns Helm's flag for a file of values.
    pub fn values_flag(file: &Path) -> String {
        // Helm reads the flag as a line of CSV, in which a comma in the path would start another file.
        format!(
            "--values=\"{}\"",
            file.to_string_lossy().replace('"', "\"\"")
        )
    }

    pub fn set_flags(&self) -> impl Iterator<Item = String> {
        self.set
            .iter()
            .map(|set| format!("{}={}", set.flag, set.text))
    }

    /// Returns the arguments with which Argo CD would have Helm render `chart`, after `flags`.
    pub fn template_arguments(&self, chart: &Path, flags: &[String]) -> Vec<String> {
        let options = &self.options;
        let mut arguments = vec![
            "template".into(),
            self.release.clone(),
            chart.display().to_string(),
        ];
        arguments.push(format!("--namespace={}", self.namespace));
        arguments.extend((!options.skips_crds).then(|| "--include-crds".into()));
        arguments.extend(
            options
                .skips_schema_validation
                .then(|| "--skip-schema-validation".into()),
        );
        [&arguments, flags, &options.template_flags].concat()
    }
}

/// Where one layer of values comes from.
#[derive(Debug, Clone)]
pub enum ValuesSource {
    /// Values that were read when the scenario was loaded.
    Read(Values),
    /// A file in the scratch folder, which is not read until its step runs.
    Generated(PathBuf),
}

/// One layer of values, and where each of them was written.
#[derive(Debug, Clone)]
pub struct Values {
    pub tree: Value,
    /// The `file:line` of every key and list item in `tree`, by its path.
    pub locations: BTreeMap<Vec<Key>, String>,
}

impl Values {
    pub fn empty() -> Self {
        Self {
            tree: json!({}),
            locations: BTreeMap::new(),
        }
    }

    /// Merges a stronger layer as Helm does: maps are merged, and anything else is replaced.
    pub fn merge(&mut self, stronger: &Self) {
        overlay(&mut self.tree, &stronger.tree);
        self.locations.extend(stronger.locations.clone());
    }

    /// Sets one value as `--set` does, making the maps and lists that lead to it.
    pub fn set(&mut self, path: &[Key], value: Value, location: String) {
        let mut target = &mut self.tree;
        for key in path {
            target = match key {
                Key::Field(name) if target.is_object() => &mut target[name],
                Key::Field(name) => {
                    *target = json!({});
                    &mut target[name]
                }
                Key::Index(index) => {
                    let mut items = target.as_array().cloned().unwrap_or_default();
                    items.resize(items.len().max(index + 1), Value::Null);
                    *target = items.into();
                    &mut target[index]
                }
            };
        }
        *target = value;
        for length in 1..=path.len() {
            self.locations
                .insert(path[..length].into(), location.clone());
        }
    }
}

/// Unlike a JSON merge patch, this keeps a null, with which Helm later removes a default.
fn overlay(base: &mut Value, stronger: &Value) {
    match (base.as_object_mut(), stronger.as_object()) {
        (Some(fields), Some(stronger)) => {
            for (name, value) in stronger {
                overlay(fields.entry(name).or_insert(Value::Null), value);
            }
        }
        _ => base.clone_from(stronger),
    }
}

/// One `--set` argument, or one of its like.
#[derive(Debug, Clone)]
pub struct Assignment {
    /// The flag itself, such as `--set-string`.
    pub flag: &'static str,
    /// The flag's value, such as `driver.enabled=false`.
    pub text: String,
    /// Where the assignment was written, as `file:line`.
    pub location: String,
}
