//! Evaluates NodeFeatureRules on a node's features.
//!
//! A rule has three outcomes here, because it may ask for a feature that is not simulated, such as a
//! kernel module. What such a rule would set is unknown, unless another of its terms decides it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::LABEL_PREFIX;
use super::expression::Expression;
use super::features::{Features, pci_attributes};
use super::worker::WorkerConfig;
use crate::k8s::labels::Labels;
use crate::k8s::taint::Taint;
use crate::model::hardware::{Fault, Unknown};
use crate::util::json::items;
use crate::util::text::{joined, matches_glob};

/// The feature that holds what earlier rules have set.
const BACK_REFERENCE: &str = "rule.matched";
/// The attributes that only some PCI devices have.
const OPTIONAL_PCI_ATTRIBUTES: [&str; 2] = ["sriov_totalvfs", "iommu_group/type"];

static TEMPLATE_ACTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)\{\{.*?\}\}").expect("it is constant"));

/// Whether a rule, or a part of one, matches.
#[derive(Clone, PartialEq)]
enum Match {
    Yes,
    /// Holds the feature that is not known.
    Unknown(String),
    /// Holds what the rule needs, and how near the node comes: more is nearer.
    No(String, usize),
}

impl Match {
    fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts: Vec<Self> = parts.into_iter().collect();
        let met = parts.iter().filter(|part| **part == Self::Yes).count();
        match parts.into_iter().min_by_key(Self::rank) {
            Some(Self::No(need, nearness)) => Self::No(need, nearness + met),
            other => other.unwrap_or(Self::Yes),
        }
    }

    fn any(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        parts.into_iter().max_by_key(Self::rank)
    }

    fn rank(&self) -> (u8, usize) {
        match self {
            Self::No(_, nearness) => (0, *nearness),
            Self::Unknown(_) => (1, 0),
            Self::Yes => (2, 0),
        }
    }
}

/// What the rules so far have given one node.
pub struct Evaluation<'a> {
    features: &'a Features,
    worker: &'a WorkerConfig,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unknown_labels: Vec<Unknown>,
    pub unknown_resources: Vec<Unknown>,
    pub unknown_taints: Vec<(Taint, Fault)>,
    /// For the rules that do not match, the labels that they would have given, and why they don't.
    pub missed: Vec<Unknown>,
    matched: Labels,
    /// Globs that match the keys which a rule of unknown outcome would add to `matched`.
    maybe_matched: Vec<String>,
}

impl<'a> Evaluation<'a> {
    pub fn new(features: &'a Features, worker: &'a WorkerConfig) -> Self {
        Self {
            features,
            worker,
            labels: Labels::new(),
            taints: Vec::new(),
            unknown_labels: Vec::new(),
            unknown_resources: Vec::new(),
            unknown_taints: Vec::new(),
            missed: Vec::new(),
            matched: Labels::new(),
            maybe_matched: Vec::new(),
        }
    }

    /// Evaluates one rule. `owner` is where it is written, such as `NodeFeatureRule gpus`.
    pub fn apply(&mut self, owner: &str, rule: &Value) {
        let title = format!("the rule {} of {owner}", text(&rule["name"]));
        let fixed_keys = || keys(&rule["labels"]).map(with_prefix);
        let templated_keys = || template_keys(&rule["labelsTemplate"]).map(|key| with_prefix(&key));

        let outcome = self.match_rule(rule);
        let feature =
            match outcome.unwrap_or_else(|error| Match::No(format!("is invalid: {error}"), 0)) {
                Match::No(need, _) => {
                    let fix = format!("Change that rule of {owner}, so that it fits the node.");
                    let fault = Fault::new(format!("{title} would set it, but {need}"), fix);
                    self.missed
                        .push(Unknown::new(fixed_keys().chain(templated_keys()), fault));
                    return;
                }
                Match::Unknown(feature) => Some(feature),
                Match::Yes => None,
            };

        let mut unknown_keys: Vec<String> = templated_keys().collect();
        self.maybe_matched
            .extend(template_keys(&rule["labelsTemplate"]));
        self.maybe_matched
            .extend(template_keys(&rule["varsTemplate"]));
        let cause = match feature {
            Some(feature) => {
                unknown_keys.extend(fixed_keys());
                let names = keys(&rule["labels"]).chain(keys(&rule["vars"]));
                self.maybe_matched.extend(names.map(String::from));
                let cause =
                    format!("{title} may set it, but asks for {feature}, which is not simulated");
                let fault = Fault::new(&cause, "Tolerate that taint, or give NFD a stand-in.");
                self.unknown_taints
                    .extend(taints_of(rule).map(|taint| (taint, fault.clone())));
                cause
            }
            None => {
                unknown_keys.extend(self.take_output(rule));
                format!("{title} computes it, which is not simulated")
            }
        };

        let resources = keys(&rule["extendedResources"]).map(with_prefix);
        let fault = Fault::new(&cause, "Give the node that resource, in `advertises`.");
        self.unknown_resources.push(Unknown::new(resources, fault));
        let fault = Fault::new(cause, "Give the node that label, or give NFD a stand-in.");
        self.unknown_labels.push(Unknown::new(unknown_keys, fault));
    }

    /// Takes what a matching rule sets. Returns the keys of the labels whose value is not known.
    fn take_output(&mut self, rule: &Value) -> Vec<String> {
        let mut unknown_keys = Vec::new();
        for (key, value) in entries(&rule["labels"]) {
            let value = text(value);
            let resolved = match value.strip_prefix('@') {
                Some(path) => path
                    .match_indices('.')
                    .nth(1)
                    .and_then(|(dot, _)| self.attributes(&path[..dot])?.remove(&path[dot + 1..])),
                None => Some(value.clone()),
            };
            match resolved {
                Some(resolved) => drop(self.labels.insert(with_prefix(key), resolved)),
                None => unknown_keys.push(with_prefix(key)),
            }
            self.matched.insert(key.clone(), value);
        }
        for (key, value) in entries(&rule["vars"]) {
            self.matched.insert(key.clone(), text(value));
        }

        self.taints.extend(taints_of(rule));
        unknown_keys
    }

    fn match_rule(&self, rule: &Value) -> Result<Match, String> {
        let match_terms = |terms: &Value| -> Result<Match, String> {
            let parts = items(terms).map(|term| self.match_term(term));
            Ok(Match::all(parts.collect::<Result<Vec<_>, _>>()?))
        };
        let alternatives = items(&rule["matchAny"]).map(|own| match_terms(&own["matchFeatures"]));
        let any = Match::any(alternatives.collect::<Result<Vec<_>, _>>()?);
        Ok(Match::all(
            any.into_iter()
                .chain([match_terms(&rule["matchFeatures"])?]),
        ))
    }

    fn match_term(&self, term: &Value) -> Result<Match, String> {
        let feature = text(&term["feature"]).to_lowercase();
        let source = feature.split('.').next().unwrap_or_default();
        if feature != BACK_REFERENCE && !self.worker.discovers(source) {
            return Ok(Match::No(format!("the worker's source {source} is off"), 0));
        }
        let expressions = &term["matchExpressions"];
        if !term["matchName"].is_null() {
            return Ok(Match::Unknown(format!("the names in {feature}")));
        }
        if feature == "pci.device" {
            return self.match_pci_device(expressions);
        }
        let Some(attributes) = self.attributes(&feature) else {
            return Ok(Match::Unknown(feature));
        };

        let mut parts = Vec::new();
        for (name, expression) in entries(expressions) {
            let value = attributes.get(name).map(String::as_str);
            let mut maybe_matched = self.maybe_matched.iter();
            let may_exist =
                feature != BACK_REFERENCE || maybe_matched.any(|glob| matches_glob(glob, name));
            parts.push(match value {
                None if may_exist => Match::Unknown(format!("{name} in {feature}")),
                _ => match_attribute(&feature, name, expression, value)?,
            });
        }
        Ok(Match::all(parts))
    }

    /// One device has to meet all the expressions.
    fn match_pci_device(&self, expressions: &Value) -> Result<Match, String> {
        let mut by_device = Vec::new();
        for device in &self.features.pci_devices {
            let attributes = pci_attributes(device);
            let mut parts = Vec::new();
            for (name, expression) in entries(expressions) {
                let attribute = attributes.iter().find(|(own, _)| own == name);
                let value = match attribute {
                    Some((_, None)) if Expression::new(expression).is_about_presence() => Some(""),
                    Some((_, value)) => *value,
                    None => None,
                };
                let may_exist = attribute.is_some() || OPTIONAL_PCI_ATTRIBUTES.contains(&&**name);
                parts.push(match value {
                    None if may_exist => Match::Unknown(format!("the {name} of a PCI device")),
                    _ => match_attribute("pci.device", name, expression, value)?,
                });
            }
            by_device.push(Match::all(parts));
        }

        Ok(match Match::any(by_device) {
            Some(Match::No(need, nearness)) if self.features.pci_devices.len() > 1 => {
                let devices = self.features.pci_devices.iter();
                let ids = devices
                    .map(|own| format!("{}:{}", own.vendor, own.device.as_deref().unwrap_or("?")));
                Match::No(
                    format!("{need} (its devices are {})", joined(ids, ", ")),
                    nearness,
                )
            }
            Some(outcome) => outcome,
            None => Match::No("the node has no `gpus` or `nics`".into(), 0),
        })
    }

    /// Returns the attributes of a feature, or `None` if the feature is not simulated.
    fn attributes(&self, feature: &str) -> Option<Labels> {
        match feature {
            "system.osrelease" => Some(self.features.os_release.clone()),
            "kernel.version" => Some(self.features.kernel_version.clone()),
            "system.name" => Some([("nodename".into(), self.features.node_name.clone())].into()),
            BACK_REFERENCE => Some(self.matched.clone()),
            _ => None,
        }
    }
}

fn match_attribute(
    feature: &str,
    name: &str,
    expression: &Value,
    value: Option<&str>,
) -> Result<Match, String> {
    let expression = Expression::new(expression);
    if expression.matches(value)? {
        return Ok(Match::Yes);
    }
    let need = format!(
        "it needs {feature} with {name} {}, and the node has {}",
        expression.describe(),
        value.unwrap_or("none")
    );
    Ok(Match::No(need, 0))
}

fn taints_of(rule: &Value) -> impl Iterator<Item = Taint> {
    let taints = items(&rule["taints"]).filter_map(|taint| {
        let effect = taint["effect"].as_str()?.parse().ok()?;
        Taint::new(taint["key"].as_str()?, &text(&taint["value"]), effect).ok()
    });
    taints.filter(|taint| taint.key.contains('/'))
}

/// Returns globs for the keys that a Go template could set, with `*` for each of its actions.
fn template_keys(template: &Value) -> impl Iterator<Item = String> + use<> {
    let text = TEMPLATE_ACTION.replace_all(template.as_str().unwrap_or_default(), "*");
    let keys: Vec<String> = text
        .lines()
        .filter_map(|line| Some(line.split_once('=')?.0.trim().to_owned()))
        .collect();
    keys.into_iter()
}

fn with_prefix(key: &str) -> String {
    if key.contains('/') {
        key.into()
    } else {
        format!("{LABEL_PREFIX}{key}")
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn keys(map: &Value) -> impl Iterator<Item = &str> {
    entries(map).map(|(key, _)| key.as_str())
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
