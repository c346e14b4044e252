//! The variables of a Kustomization's `postBuild`, and the ConfigMaps and Secrets that hold values.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::envsubst::{Lookup, Refusal, substitute};
use crate::gitops::kustomize::Built;
use crate::gitops::objects::{
    Object, Role, annotation, is_ciphertext, is_kind, name_of, refuse_other_keys,
};
use crate::gitops::{Resolver, Result};
use crate::util::yaml::{Problem, YamlNode};

const SUBSTITUTE: &str = "kustomize.toolkit.fluxcd.io/substitute";

/// Returns each key of a ConfigMap or a Secret, with its text, or else with how it is kept.
pub fn config_data(
    config: &YamlNode,
) -> BTreeMap<&str, std::result::Result<YamlNode, &'static str>> {
    let read = |field: &str, value: &YamlNode| {
        let mut text = value.text().unwrap_or_default().to_owned();
        if is_kind(config, "Secret") && field == "data" && !is_ciphertext(&text) {
            // kustomize folds long base64 into lines.
            let bytes = BASE64
                .decode(text.replace(['\r', '\n'], ""))
                .or(Err("in `data`, where it is not base64"))?;
            text = String::from_utf8_lossy(&bytes).into_owned();
        }
        match is_ciphertext(&text) {
            true => Err("encrypted, and Landfall decrypts nothing"),
            false => Ok(YamlNode::from_json(text.into(), &value.span)),
        }
    };
    let mut data = BTreeMap::new();
    for field in ["data", "stringData"] {
        for (key, value) in config.get(field).map_or(&[][..], YamlNode::entries) {
            data.insert(key.text().unwrap_or_default(), read(field, value));
        }
    }
    data
}

/// Names a ConfigMap or a Secret as a reference to it does.
pub fn describe_reference(reference: &YamlNode) -> String {
    let field = |key| reference.text_at(key).unwrap_or_default();
    format!("the {} {}", field("kind"), field("name"))
}

pub fn describe_missing_optional(source: &str) -> String {
    format!("the cluster lacks {source}, which is optional and not in the path")
}

#[derive(Default)]
struct Variables {
    /// An error says why the value is not known.
    values: BTreeMap<String, std::result::Result<String, String>>,
    /// The required sources that the repository lacks, and so could define anything.
    missing_sources: Vec<String>,
}

impl Resolver<'_> {
    /// Whether every source of an object's variables has been found so far.
    pub(in crate::gitops) fn has_all_variable_sources(&self, object: &YamlNode) -> bool {
        let mut references = object.items_at("spec.postBuild.substituteFrom").iter();
        references.all(|reference| self.find_referenced(object, reference).is_some())
    }

    /// Substitutes the variables of a Kustomization in what it built.
    pub(super) fn substitute_variables(
        &mut self,
        kustomization: &YamlNode,
        built: &Built,
    ) -> Result<Vec<Object>> {
        let post_build = kustomization.at("spec.postBuild");
        refuse_other_keys(
            post_build,
            "`postBuild`",
            "substitute substituteFrom substituteStrategy",
        )?;
        let variables = self.read_variables(kustomization);
        let is_always =
            kustomization.text_at("spec.postBuild.substituteStrategy") == Some("Always");
        if variables.values.is_empty() && variables.missing_sources.is_empty() && !is_always {
            return self.substitute_given_vars(built);
        }

        let missing = variables.missing_sources.join(" and ");
        let mut defaulted = BTreeSet::new();
        let given = &self.plan.vars;
        let objects = substitute_in(built, &mut |name, has_default| match (
            given.get(name),
            variables.values.get(name),
        ) {
            (Some(value), _) | (None, Some(Ok(value))) => Lookup::Value(value.replace('\n', "")),
            (None, Some(Err(cause))) => Lookup::Unknown(cause.clone()),
            (None, None) if missing.is_empty() => Lookup::Undefined,
            (None, None) if !has_default || self.is_strict => {
                Lookup::Unknown(format!("it may be in {missing}, which the path lacks"))
            }
            (None, None) => {
                defaulted.insert(name.to_owned());
                Lookup::Undefined
            }
        })?;

        if !missing.is_empty() {
            let name = name_of(kustomization);
            let mut assumption = format!(
                "the cluster has {missing}, which the Kustomization {name} takes variables from"
            );
            if !defaulted.is_empty() {
                assumption +=
                    &format!("; it does not set {}", Vec::from_iter(defaulted).join(", "));
            }
            self.assumptions.push(assumption);
        }
        Ok(objects)
    }

    /// Where Flux would substitute nothing, `vars` still stand for those of a parent above the path.
    pub(in crate::gitops) fn substitute_given_vars(&self, built: &Built) -> Result<Vec<Object>> {
        let given = &self.plan.vars;
        if given.is_empty() {
            return built.objects();
        }
        substitute_in(built, &mut |name, _| {
            given
                .get(name)
                .map_or(Lookup::Kept, |value| Lookup::Value(value.clone()))
        })
    }

    fn read_variables(&mut self, kustomization: &YamlNode) -> Variables {
        let mut variables = Variables::default();
        let mut secrets = Vec::new();
        for reference in kustomization.items_at("spec.postBuild.substituteFrom") {
            let source = describe_reference(reference);
            let Some(config) = self.find_referenced(kustomization, reference) else {
                if reference.is_true_at("optional") {
                    self.assumptions.push(describe_missing_optional(&source));
                } else {
                    variables.missing_sources.push(source);
                }
                continue;
            };
            for (name, value) in config_data(&config.node) {
                let value = value.map(|own| own.text().unwrap_or_default().to_owned());
                if is_kind(&config.node, "Secret") {
                    secrets.extend(value.clone());
                }
                let value = match value {
                    // The source's own substitution has failed.
                    Ok(text) if config.problem.is_some() && text.contains("${") => {
                        Err(format!("{source} makes it from another that is not known"))
                    }
                    Ok(text) => Ok(text),
                    Err(how) => Err(format!("{source} keeps it {how}")),
                };
                variables.values.insert(name.into(), value);
            }
        }
        for (name, value) in kustomization
            .at("spec.postBuild.substitute")
            .map_or(&[][..], YamlNode::entries)
        {
            let [name, value] = [name, value].map(|own| own.text().unwrap_or_default().to_owned());
            variables.values.insert(name, Ok(value));
        }
        self.secrets.extend(secrets);
        variables
    }
}

/// An object whose variables are not all known stays as it is, with a problem.
fn substitute_in(
    built: &Built,
    lookup: &mut dyn FnMut(&str, bool) -> Lookup,
) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for text in &built.texts {
        let mut originals = built.parse(text)?;
        let Some(original) = originals
            .first_mut()
            .filter(|own| text.contains('$') && !is_exempt(&own.node))
        else {
            objects.extend(originals);
            continue;
        };
        let problem = match substitute(text, lookup).map(|text| built.parse(&text)) {
            Ok(Ok(substituted)) => {
                objects.extend(substituted);
                continue;
            }
            Ok(Err(_)) => Problem::at(
                &original.node.span,
                "this object is no longer YAML once its variables are substituted",
            ),
            Err(refusal) => explain(&refusal, &original.node),
        };
        original.problem = Some(problem);
        objects.extend(originals);
    }
    Ok(objects)
}

fn is_exempt(object: &YamlNode) -> bool {
    let label = object
        .at("metadata.labels")
        .and_then(|labels| labels.get_text(SUBSTITUTE));
    // Flux's own CRDs are never applied, and their descriptions have examples of variables.
    let is_flux = Role::of(object) == Role::Tool && is_kind(object, "CustomResourceDefinition");
    is_flux || [label, annotation(object, SUBSTITUTE)].contains(&Some("disabled"))
}

fn explain(Refusal { variable, cause }: &Refusal, object: &YamlNode) -> Problem {
    let usage = format!("${{{variable}");
    // The line of a Secret could show a value.
    let mut nodes = object.descendants().filter(|_| !is_kind(object, "Secret"));
    let mut span = nodes
        .find(|node| node.text().is_some_and(|text| text.contains(&usage)))
        .unwrap_or(object)
        .span
        .clone();
    if !is_kind(object, "Secret")
        && let Some(offset) = span
            .source
            .text
            .get(span.bytes.start..)
            .and_then(|rest| rest.find(&usage))
    {
        span.bytes = span.bytes.start + offset..span.bytes.start + offset + usage.len();
    }
    let message = format!(
        "the variable {variable} has no value: {cause}; give it with --var {variable}=VALUE or `vars`"
    );
    Problem::at(&span, message)
}
