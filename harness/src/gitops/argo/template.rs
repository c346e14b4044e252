//! Fills an ApplicationSet's template with a generator's parameters.
//!
//! Helm serves as the engine for Go templates, because it has the same Sprig functions as Argo CD.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::gitops::{Resolver, Result, refuse};
use crate::model::plan::HelmPlan;
use crate::util::json::{Key, leaves};
use crate::util::yaml::{Problem, YamlNode, json_documents};

/// A chart that prints each of `texts` once for each of `parameters`.
const ENGINE: &str = r#"{{- define "normalize" }}{{ regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}{{ end }}
{{- $rows := list }}
{{- range $parameters := .Values.parameters }}
{{- $row := list }}
{{- range $text := $.Values.texts }}{{ $row = append $row (tpl $text $parameters) }}{{ end }}
{{- $rows = append $rows $row }}
{{- end }}
rows: {{ toJson $rows }}
"#;

/// How an ApplicationSet's templates are written.
pub struct Templates {
    /// Whether they are Go's, instead of plain `{{name}}`.
    pub is_go: bool,
}

impl Templates {
    pub fn new(spec: &YamlNode) -> Self {
        Self {
            is_go: spec.is_true_at("goTemplate"),
        }
    }

    /// Finds a field of `filled` that still has a text of `spec`, because a parameter is missing.
    pub fn find_unfilled(
        &self,
        filled: &YamlNode,
        spec: &YamlNode,
        parameters: &Value,
    ) -> Option<Problem> {
        filled.descendants().find_map(|node| {
            let name = find_missing_parameter(node.text()?, parameters, self.is_go)?;
            let written = spec.descendants().find(|own| own.text() == node.text())?;
            Some(Problem::at(
                &written.span,
                format!("the generator gives no parameter `{name}`"),
            ))
        })
    }
}

/// Returns the parameters as plain templates name them, with dots between the keys.
pub fn flatten(parameters: &Value) -> BTreeMap<String, String> {
    let flat = |(path, value): (Vec<Key>, &Value)| {
        let keys = path.into_iter().map(|key| match key {
            Key::Field(name) => name,
            Key::Index(index) => index.to_string(),
        });
        (
            keys.collect::<Vec<_>>().join("."),
            value
                .as_str()
                .map_or_else(|| value.to_string(), String::from),
        )
    };
    leaves(parameters).into_iter().map(flat).collect()
}

impl Resolver<'_> {
    /// Returns `template` as it is with each of `parameters`. `mention` is where it is written.
    pub(super) async fn fill(
        &mut self,
        template: &Value,
        parameters: &[Value],
        templates: &Templates,
        mention: &YamlNode,
    ) -> Result<Vec<Value>> {
        let mut texts = BTreeSet::new();
        map_texts(template, &mut |text| {
            texts.insert(text.to_owned());
            String::new()
        });
        let rows: Vec<Vec<String>> = if templates.is_go && !texts.is_empty() {
            self.run_go_templates(&texts, parameters, mention).await?
        } else {
            let fill_row = |own: &Value| {
                let flat = flatten(own);
                texts.iter().map(|text| fill_plain(text, &flat)).collect()
            };
            parameters.iter().map(fill_row).collect()
        };
        let fill_template = |(row, own): (Vec<String>, &Value)| {
            let mut filled: BTreeMap<&String, String> = texts.iter().zip(row).collect();
            // Such a text stays as it is, for `find_unfilled` to report if it is used.
            filled.retain(|text, _| find_missing_parameter(text, own, templates.is_go).is_none());
            map_texts(template, &mut |text| {
                filled.get(&text.to_owned()).cloned().unwrap_or(text.into())
            })
        };
        Ok(rows
            .into_iter()
            .zip(parameters)
            .map(fill_template)
            .collect())
    }

    async fn run_go_templates(
        &mut self,
        texts: &BTreeSet<String>,
        parameters: &[Value],
        mention: &YamlNode,
    ) -> Result<Vec<Vec<String>>> {
        let metadata = self.programs.new_file(
            "Chart.yaml",
            "{apiVersion: v2, name: template, version: 1.0.0}",
        )?;
        let chart = metadata.with_file_name("");
        self.programs
            .workspace
            .write(&chart.join("templates/rows.yaml").to_string_lossy(), ENGINE)?;
        let texts: Vec<String> = texts
            .iter()
            .map(|text| with_helms_functions(text))
            .collect();
        let values = self.programs.new_file(
            "values.json",
            &json!({"texts": texts, "parameters": parameters}).to_string(),
        )?;

        let arguments = [
            "template".into(),
            chart.display().to_string(),
            HelmPlan::values_flag(&values),
        ];
        match self.programs.helm(&arguments).await? {
            Ok(output) => {
                let rows = json_documents(&output)
                    .into_iter()
                    .find_map(|mut own| own.get_mut("rows").map(Value::take));
                serde_json::from_value(rows.unwrap_or_default())
                    .or_else(|_| refuse(mention, "the template can't be filled in"))
            }
            Err(message) => {
                let cause = message.rsplit(": ").next().unwrap_or_default().trim();
                refuse(mention, format!("the template can't be filled in: {cause}"))
            }
        }
    }
}

/// Helm lacks Argo CD's function `normalize`, so [`ENGINE`] has it as a template.
fn with_helms_functions(text: &str) -> String {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\{\{(?:[^}]*?[ (|])?)normalize([ )|}])").expect("the pattern is valid")
    });
    let mut text = text.to_owned();
    while CALL.is_match(&text) {
        text = CALL
            .replace_all(&text, r#"${1}include "normalize"${2}"#)
            .into_owned();
    }
    text
}

/// Copies a tree with each key and string that has an action passed through `fill`.
fn map_texts(value: &Value, fill: &mut dyn FnMut(&str) -> String) -> Value {
    match value {
        Value::String(text) if text.contains("{{") => fill(text).into(),
        Value::Array(items) => items.iter().map(|item| map_texts(item, fill)).collect(),
        Value::Object(fields) => {
            let entry = |(name, field): (&String, &Value)| {
                let name = if name.contains("{{") {
                    fill(name)
                } else {
                    name.clone()
                };
                (name, map_texts(field, fill))
            };
            Value::Object(fields.iter().map(entry).collect())
        }
        other => other.clone(),
    }
}

/// Iterates over what is inside each `{{ … }}`.
fn actions(text: &str) -> impl Iterator<Item = &str> {
    text.split("{{")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once("}}")?.0))
}

/// Finds an action that only prints a parameter, of which there is none. Argo CD would fail, or
/// leave a placeholder in the Application.
fn find_missing_parameter<'a>(text: &'a str, parameters: &Value, is_go: bool) -> Option<&'a str> {
    let is_name = |name: &&str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "._-[]/".contains(c))
    };
    let mut names = actions(text).map(str::trim).filter(is_name);
    if !is_go {
        // Another tool's `{{ .Name }}` or `{{ end }}` in inline values is left as it is.
        let flat = flatten(parameters);
        let is_whole_field = !text.contains('\n');
        return names
            .find(|name| is_whole_field && !name.starts_with('.') && !flat.contains_key(*name));
    }
    // Inside a block, the dot may be something else, or the action may never run.
    let has_blocks = actions(text).any(|action| action.trim_matches([' ', '-']) == "end");
    names.find(|name| {
        !has_blocks
            && name.len() > 1
            && name.starts_with('.')
            && parameters.pointer(&name.replace('.', "/")).is_none()
    })
}

fn fill_plain(text: &str, parameters: &BTreeMap<String, String>) -> String {
    let mut pieces = text.split("{{");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .split_once("}}")
            .and_then(|(name, rest)| Some((parameters.get(name.trim())?, rest)))
        {
            Some((value, rest)) => filled += &format!("{value}{rest}"),
            None => filled += &format!("{{{{{piece}"),
        }
    }
    filled
}
