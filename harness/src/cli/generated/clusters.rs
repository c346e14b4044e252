//! The clusters of `try` and `diff`: the user's own, or a typical one of each provider.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::paths::relative_path;
use super::{Generated, Stack, gpus};
use crate::cli::arguments::StackOptions;
use crate::cluster::tools::packaged_versions;
use crate::load;
use crate::model::plan::{Action, Case, Manifests, Profile, Step, Vendor};
use crate::util::text::slug;
use crate::util::yaml::{self, Problem, Source};

/// What of a capture has to be there before anything is installed, because it decides admission.
const ADMISSION_KINDS: [&str; 3] = ["Namespace", "ResourceQuota", "LimitRange"];

pub struct Clusters<'a> {
    options: &'a StackOptions,
    vendor: Vendor,
    capture: Option<Case>,
}

impl<'a> Clusters<'a> {
    pub fn new(stack: &Stack<'a>) -> Result<Self, Vec<Problem>> {
        let options = stack.options;
        let capture = options
            .cluster
            .as_deref()
            .and_then(find_capture)
            .map(read_capture)
            .transpose()?;
        Ok(Self {
            options,
            vendor: gpus::choose_vendor(stack),
            capture,
        })
    }

    pub fn is_capture(&self) -> bool {
        self.capture.is_some()
    }

    /// Says so if the nodes get GPUs that the user has neither asked for nor would expect.
    pub fn describe_guess(&self) -> Option<String> {
        let is_guess = self.options.vendor.is_none()
            && self.options.cluster.is_none()
            && self.vendor != Vendor::default();
        is_guess.then(|| {
            format!(
                "The input is for {} GPUs, so the nodes have those; --vendor changes that.\n",
                self.vendor.name()
            )
        })
    }

    /// Returns the name and the `cluster` of each scenario.
    pub(super) fn describe(
        &self,
        folder: Option<&Path>,
    ) -> Result<Vec<(String, Value)>, Vec<Problem>> {
        if let Some(path) = &self.options.cluster {
            // `add_capture` replaces these nodes.
            let cluster = if self.is_capture() {
                json!({"nodes": [{"name": "captured"}]})
            } else {
                relative_path(folder, path).into()
            };
            return Ok(vec![(scenario_name(path), cluster)]);
        }
        let mut profiles: Vec<&str> = self.options.profile.iter().map(String::as_str).collect();
        if profiles.is_empty() {
            profiles.extend(load::PROFILES.iter().map(|(name, _)| *name));
        }
        let mut seen = std::collections::HashSet::new();
        profiles.retain(|profile| seen.insert(*profile));
        let describe = |profile: &str| {
            Ok((
                scenario_name(Path::new(profile)),
                typical_cluster(profile, self.vendor, folder)?,
            ))
        };
        profiles.into_iter().map(describe).collect()
    }

    /// Gives a case the capture's nodes before its install, and the capture's workloads after it.
    pub(super) fn add_capture(&self, Generated { mut case, installs }: Generated) -> Generated {
        let Some(capture) = &self.capture else {
            return Generated { case, installs };
        };
        let (mut earlier, mut later) = (Vec::new(), Vec::new());
        for step in &capture.steps {
            let with = |action| Step {
                action,
                location: step.location.clone(),
            };
            match &step.action {
                Action::Apply(manifests) => {
                    let (objects, others) = manifests
                        .objects
                        .iter()
                        .cloned()
                        .partition(|own| ADMISSION_KINDS.contains(&own.kind()));
                    earlier.push(with(Action::Background(Manifests {
                        objects,
                        ..manifests.clone()
                    })));
                    later.push(with(Action::Background(Manifests {
                        objects: others,
                        ..manifests.clone()
                    })));
                }
                Action::Expect { .. } => {}
                _ => earlier.push(step.clone()),
            }
        }

        let shift = earlier.len();
        let expect = case.steps.len() - 1;
        case.steps.splice(expect..expect, later);
        case.steps.splice(..0, earlier);
        case.cluster = capture.cluster.clone();
        Generated {
            case,
            installs: installs.start + shift..installs.end + shift,
        }
    }
}

/// Returns the scenario that `path` is or holds.
fn find_capture(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return Some(path.join("scenario.yaml"));
    }
    let source = Source::read(path)
        .ok()
        .filter(|own| own.text.contains("Scenario"))?;
    let documents = yaml::documents(&source).ok()?;
    documents
        .iter()
        .any(|own| own.get_text("kind") == Some("Scenario"))
        .then(|| path.into())
}

fn read_capture(scenario: PathBuf) -> Result<Case, Vec<Problem>> {
    let name = scenario.display().to_string();
    let request = load::Request {
        paths: vec![scenario],
        kubernetes_versions: packaged_versions(),
        ..load::Request::default()
    };
    let is_captured = |step: &Step| {
        matches!(
            step.action,
            Action::Apply(_) | Action::EditNodes(_) | Action::Expect { .. }
        )
    };
    match <[Case; 1]>::try_from(load::cases(&request)?) {
        Ok([case]) if case.steps.iter().all(is_captured) => Ok(case),
        _ => Err(vec![Problem::new(format!(
            "--cluster: {name} is not a capture, which is one scenario of `apply` and `node` steps"
        ))]),
    }
}

/// Names a scenario after its profile or its file.
fn scenario_name(path: &Path) -> String {
    let is_generic = path.ends_with("scenario.yaml")
        && path.parent().is_some_and(|own| own.file_name().is_some());
    let path = path.parent().filter(|_| is_generic).unwrap_or(path);
    slug(
        &path
            .file_stem()
            .unwrap_or("cluster".as_ref())
            .to_string_lossy(),
    )
}

/// Builds a scenario's `cluster` from the profile's typical nodes. If the profile has none, the
/// cluster gets one system node and one GPU node.
fn typical_cluster(
    profile: &str,
    vendor: Vendor,
    folder: Option<&Path>,
) -> Result<Value, Vec<Problem>> {
    let Profile {
        typical_nodes: mut nodes,
        product,
        ..
    } = load::profile(profile)?;
    if nodes.is_null() {
        nodes = json!([
            {"name": "system"},
            {"name": "gpu-pool", "gpus": 1},
        ]);
    }

    for group in nodes.as_array_mut().into_iter().flatten() {
        if group.get("gpus").is_some() {
            gpus::equip(group, vendor, product.as_deref());
        }
    }

    let is_built_in = profile == "plain" || load::PROFILES.iter().any(|(name, _)| *name == profile);
    let name_or_path = if is_built_in {
        profile.to_owned()
    } else {
        relative_path(folder, Path::new(profile))
    };
    Ok(json!({
        "profile": name_or_path,
        "nodes": nodes,
    }))
}
