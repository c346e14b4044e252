//! Merges a HelmRelease's values as Flux's helm-controller does.

use serde_json::{Value, json};

use super::variables::{config_data, describe_missing_optional, describe_reference};
use crate::gitops::objects::{is_kind, refuse_other_keys, required_text};
use crate::gitops::positions::embedded_documents;
use crate::gitops::{Resolver, Result, refuse};
use crate::load;
use crate::model::plan::Values;
use crate::util::json::{self, Key, parse_helm_path};
use crate::util::yaml::{Problem, YamlNode};

impl Resolver<'_> {
    /// Returns `valuesFrom` in order, with `values` over them.
    pub(super) fn read_release_values(&mut self, release: &YamlNode) -> Result<Values> {
        let mut inline = match release.at("spec.values") {
            Some(values) => load::to_values(values)?,
            None => Values::empty(),
        };
        let mut merged = Values::empty();
        for reference in release.items_at("spec.valuesFrom") {
            refuse_other_keys(
                Some(reference),
                "`valuesFrom`",
                "kind name valuesKey targetPath optional literal",
            )?;
            let Some(content) = self.read_referenced_text(release, reference)? else {
                continue;
            };
            let Some(target) = reference.text_at("targetPath") else {
                let layer = self.parse_referenced_values(&content, reference)?;
                merged.merge(&layer);
                continue;
            };

            let Some(path) = parse_helm_path(target) else {
                return refuse(reference, format!("`{target}` is not a path of Helm's"));
            };
            let text = content.text().unwrap_or_default();
            let value = if reference.is_true_at("literal") {
                text.into()
            } else {
                parse_set_value(text)
            };
            // Flux merges `values` again at the end. That undoes the assignment, unless the
            // assignment has written into a map which it shares with them.
            if shares_map(&merged.tree, &inline.tree, &path) {
                inline.set(&path, value.clone(), reference.span.location());
            }
            merged.merge(&inline);
            merged.set(&path, value, reference.span.location());
        }
        merged.merge(&inline);
        Ok(merged)
    }

    /// Returns the text that an item of `valuesFrom` names, unless it is optional and missing.
    fn read_referenced_text(
        &mut self,
        release: &YamlNode,
        reference: &YamlNode,
    ) -> Result<Option<YamlNode>> {
        let name = required_text(reference, "name")?;
        let key = reference.text_at("valuesKey").unwrap_or("values.yaml");
        if let Some(given) = self.plan.vars.get(&format!("{name}/{key}")) {
            return Ok(Some(YamlNode::from_json(
                given.as_str().into(),
                &reference.span,
            )));
        }

        let source = describe_reference(reference);
        let way_out = format!("give its text with --var {name}/{key}=TEXT or `vars`");
        let config = self.find_referenced(release, reference);
        if let Some(problem) = config.and_then(|own| own.problem.clone()) {
            return Err(problem.into());
        }
        match config.map(|own| config_data(&own.node).remove(key)) {
            Some(Some(Ok(content))) => {
                if is_kind(reference, "Secret") {
                    self.secrets.extend(content.text().map(String::from));
                }
                Ok(Some(content))
            }
            Some(Some(Err(how))) => {
                refuse(reference, format!("{source} keeps {key} {how}; {way_out}"))
            }
            _ if reference.is_true_at("optional") => {
                if config.is_none() {
                    self.assumptions.push(describe_missing_optional(&source));
                }
                Ok(None)
            }
            Some(None) => refuse(reference, format!("{source} has no key {key}")),
            None => {
                let mut objects = self.units.iter().flat_map(|unit| unit.objects());
                let hashed = objects.find(|own| {
                    super::is_config(&own.node)
                        && super::name_of(&own.node).starts_with(&format!("{name}-"))
                });
                let hint = match hashed {
                    Some(own) => format!(
                        "there is {}, and a generator's hash reaches `valuesFrom` only through a `nameReference`",
                        super::name_of(&own.node)
                    ),
                    None => way_out,
                };
                refuse(
                    reference,
                    format!(
                        "the path has no {} in the release's namespace; {hint}",
                        source.trim_start_matches("the ")
                    ),
                )
            }
        }
    }

    fn parse_referenced_values(
        &mut self,
        content: &YamlNode,
        reference: &YamlNode,
    ) -> Result<Values> {
        let parse = || match embedded_documents(content)?.first() {
            Some(document) => load::to_values(document),
            None => Ok(Values::empty()),
        };
        if !is_kind(reference, "Secret") {
            return Ok(parse()?);
        }
        // The problem itself would quote the Secret.
        let message = format!(
            "{} does not hold a map of values",
            describe_reference(reference)
        );
        let values = parse().map_err(|_: Problem| Problem::at(&reference.span, message))?;
        let leaves = json::leaves(&values.tree).into_iter();
        self.secrets
            .extend(leaves.filter_map(|(_, value)| value.as_str().map(String::from)));
        Ok(values)
    }
}

/// Whether `path` passes through a map that `inline` has and `merged` lacks.
fn shares_map(merged: &Value, inline: &Value, path: &[Key]) -> bool {
    (1..path.len()).any(|length| {
        let is_map_in = |tree| json::get(tree, &path[..length]).is_some_and(Value::is_object);
        let is_list = json::get(inline, &path[..length]).is_some_and(Value::is_array);
        is_list || (is_map_in(inline) && !is_map_in(merged))
    })
}

/// Gives a text the type that `--set` would, unless it is in quotes.
fn parse_set_value(text: &str) -> Value {
    let inside = |start: char, end: char| text.strip_prefix(start)?.strip_suffix(end);
    if let Some(quoted) = inside('"', '"').or(inside('\'', '\'')) {
        return quoted.into();
    }
    if let Some(list) = inside('{', '}').filter(|list| !list.contains('{')) {
        return list.split(',').map(parse_set_value).collect();
    }
    match (text.to_lowercase().as_str(), text.parse::<i64>()) {
        ("true", _) => json!(true),
        ("false", _) => json!(false),
        ("null", _) => Value::Null,
        (_, Ok(number)) if text == "0" || !text.starts_with('0') => json!(number),
        _ => text.into(),
    }
}
