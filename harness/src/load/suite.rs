//! What lets many cases share one scenario: `matrix`, `include` and `when`.

use std::path::{Path, PathBuf};

use super::API_VERSION;
use super::format::{
    API_VERSION_FIELD, DESCRIPTION_FIELD, Field, KIND_FIELD, MapFormat, TEXTS, Type, VARS_FIELD,
};
use super::reader::Reader;
use super::vars::{self, Expander, Vars};
use crate::util::yaml::{Value, YamlNode};

const MAX_COMBINATIONS: usize = 10_000;
const MAX_STEPS: usize = 10_000;

/// The type of each variable of a `matrix`.
pub const AXIS_TYPE: Type = Type::Either(&[Type::Map(&FILES), Type::Text, Type::AnyList]);
pub const INCLUDE: MapFormat = MapFormat {
    name: "`include`",
    fields: &[
        Field::required("file", Type::Text, "The file whose steps run here."),
        VARS_FIELD,
    ],
};
const FILES: MapFormat = MapFormat {
    name: "an axis of files",
    fields: &[Field::required(
        "files",
        TEXTS,
        "Globs. Each file that matches is one value.",
    )],
};
pub const STEPS_FILE: MapFormat = MapFormat {
    name: "a Steps file",
    fields: &[
        API_VERSION_FIELD,
        KIND_FIELD,
        Field::optional("name", Type::Text, "A name for readers."),
        DESCRIPTION_FIELD,
        VARS_FIELD,
        Field::required("steps", Type::Steps, "The steps that an `include` runs."),
    ],
};

/// One value of each axis of a matrix.
#[derive(Clone, Default)]
pub struct Combination {
    /// `axis=value` for each.
    pub names: Vec<String>,
    pub vars: Vars,
}

/// A scenario with no matrix has one, which is empty.
pub fn combinations(
    reader: &mut Reader,
    matrix: Option<&YamlNode>,
    home: &Path,
) -> Vec<Combination> {
    let mut all = vec![Combination::default()];
    vars::definitions(reader, matrix);
    for (key, axis) in matrix.map_or(&[][..], YamlNode::entries) {
        let (name, values) = (
            key.text().unwrap_or_default(),
            axis_values(reader, axis, home),
        );
        if all.len() * values.len() > MAX_COMBINATIONS {
            reader.reject(
                key,
                format!("the matrix has more than the limit of {MAX_COMBINATIONS} combinations"),
            );
            return vec![];
        }
        let extend = |mut combination: Combination, (label, value): &(String, YamlNode)| {
            combination.names.push(format!("{name}={label}"));
            combination.vars.insert(name.into(), value.clone());
            combination
        };
        all = all
            .iter()
            .flat_map(|combination| {
                values
                    .iter()
                    .map(|value| extend(combination.clone(), value))
            })
            .collect();
    }
    all
}

/// Each value, after what a variant's name calls it.
fn axis_values(reader: &mut Reader, axis: &YamlNode, home: &Path) -> Vec<(String, YamlNode)> {
    let mut values: Vec<(String, YamlNode)> = if axis.is_map() {
        let patterns = reader
            .map(axis, &FILES)
            .and_then(|axis| reader.required(axis, "files"));
        let files = reader.each(patterns, |reader, pattern| {
            let exist = |paths: Vec<PathBuf>| {
                Some(paths)
                    .filter(|paths| paths.iter().all(|path| path.exists()))
                    .ok_or("there is no such file".to_owned())
            };
            let found = super::manifests::matches(home, reader.text(pattern)?).and_then(exist);
            reader.accept(pattern, found)
        });
        let files: Vec<PathBuf> = files.concat();
        let value = |file: &PathBuf| {
            let is_unique = files
                .iter()
                .filter(|other| other.file_stem() == file.file_stem())
                .count()
                == 1;
            let label = if is_unique {
                Path::new(file.file_stem().unwrap_or_default())
            } else {
                file.strip_prefix(home).unwrap_or(file)
            };
            // The path is absolute, so that it leads to the same file from an included one.
            let path = std::path::absolute(file)
                .unwrap_or(file.clone())
                .display()
                .to_string();
            (
                label.display().to_string(),
                YamlNode {
                    value: Value::Quoted(path),
                    span: axis.span.clone(),
                },
            )
        };
        files.iter().map(value).collect()
    } else {
        if axis.items().is_empty() || axis.is_null() {
            reader.reject(axis, "this axis is empty, so nothing would run");
        }
        let label = |index: usize, value: &YamlNode| {
            value
                .text()
                .or(value.get_text("name"))
                .map_or_else(|| (index + 1).to_string(), String::from)
        };
        axis.items()
            .iter()
            .enumerate()
            .map(|(index, value)| (label(index, value), value.clone()))
            .collect()
    };
    let mut seen = std::collections::HashSet::new();
    values.retain(|(label, value)| {
        seen.insert(label.clone())
            || reader
                .accept::<()>(value, Err(format!("this axis has `{label}` twice")))
                .is_some()
    });
    values
}

/// Replaces each `include` by its steps, and leaves out the steps and checks whose `when` is false.
pub struct Unfolder<'a> {
    pub scratch: &'a Path,
    /// The files being included, outermost first.
    pub chain: Vec<PathBuf>,
    pub steps: Vec<YamlNode>,
}

impl Unfolder<'_> {
    pub fn unfold(&mut self, reader: &mut Reader, steps: &YamlNode, vars: &Vars) {
        for step in steps.items() {
            let Some(step) = if_wanted(reader, step) else {
                continue;
            };
            if self.steps.len() >= MAX_STEPS {
                return reader.reject(
                    steps,
                    format!("the scenario has more than the limit of {MAX_STEPS} steps"),
                );
            }
            match step.entries() {
                [(key, fields)] if key.text() == Some("include") => {
                    self.include(reader, key, fields, vars);
                }
                [(key, checks)] if key.text() == Some("expect") && !checks.items().is_empty() => {
                    let kept: Vec<YamlNode> = checks
                        .items()
                        .iter()
                        .filter_map(|check| wanted_check(reader, check))
                        .collect();
                    let checks = Some(YamlNode {
                        value: Value::List(kept),
                        span: checks.span.clone(),
                    })
                    .filter(|kept| !kept.items().is_empty());
                    self.steps.extend(checks.map(|checks| YamlNode {
                        value: Value::Map(vec![(key.clone(), checks)]),
                        span: step.span.clone(),
                    }));
                }
                _ => self.steps.push(step),
            }
        }
    }

    fn include(
        &mut self,
        reader: &mut Reader,
        key: &YamlNode,
        fields: &YamlNode,
        inherited: &Vars,
    ) -> Option<()> {
        let mention = if fields.text().is_some() {
            fields
        } else {
            reader
                .map(fields, &INCLUDE)
                .and_then(|fields| reader.required(fields, "file"))?
        };
        let path = key.span.source.folder.join(reader.text(mention)?);
        let documents = reader.file(&path, Some(mention))?;
        let identity = path.canonicalize().unwrap_or(path);
        let is_usable = |document: &&YamlNode| {
            let has_only_steps = document.get_text("kind") == Some("Scenario")
                && ["cluster", "variants", "matrix", "standIns"]
                    .iter()
                    .all(|key| document.get(key).is_none());
            document.get_text("apiVersion") == Some(API_VERSION)
                && (document.get_text("kind") == Some("Steps") || has_only_steps)
        };
        let document = match documents.iter().filter(is_usable).collect::<Vec<_>>()[..] {
            _ if self.chain.contains(&identity) || self.chain.len() >= 8 => {
                Err("this file includes itself, or is past the limit of 8 levels".to_owned())
            }
            [document] => Ok(document),
            _ => Err(format!(
                "this file must hold one document with `apiVersion: {API_VERSION}` and `kind: Steps`"
            )),
        };
        let document = reader.accept(mention, document)?;
        reader.refuse_duplicate_keys(document);
        if document.get_text("kind") == Some("Steps") {
            reader.map(document, &STEPS_FILE);
        }
        let known = vars::known_to(document);
        let passes_on = document
            .descendants()
            .any(|node| node.text() == Some("include"));
        for (name, _) in fields
            .get("vars")
            .map_or(&[][..], YamlNode::entries)
            .iter()
            .filter(|(name, _)| !passes_on && !known.contains(name.text().unwrap_or_default()))
        {
            let text = name.text().unwrap_or_default();
            reader.reject(
                name,
                format!(
                    "that file has no variable `{text}`{}",
                    vars::hint(text, &known)
                ),
            );
        }
        reader
            .included_variables
            .extend(known.into_iter().map(String::from));
        let (defaults, given) = (
            vars::definitions(reader, document.get("vars")),
            vars::definitions(reader, fields.get("vars")),
        );
        let vars: Vars = defaults
            .into_iter()
            .chain(inherited.clone())
            .chain(given)
            .collect();
        let steps = reader.required(document, "steps")?;
        let steps = Expander::new(reader, &vars, self.scratch).expand(steps);
        self.chain.push(identity);
        self.unfold(reader, &steps, &vars);
        self.chain.pop().map(drop)
    }
}

fn wanted_check(reader: &mut Reader, check: &YamlNode) -> Option<YamlNode> {
    let check = if_wanted(reader, check)?;
    let [(key, fields)] = check.entries() else {
        return Some(check);
    };
    Some(YamlNode {
        value: Value::Map(vec![(key.clone(), if_wanted(reader, fields)?)]),
        span: check.span.clone(),
    })
}

/// The map without its `when`, unless that is false.
fn if_wanted(reader: &mut Reader, map: &YamlNode) -> Option<YamlNode> {
    let (conditions, rest): (Vec<_>, Vec<_>) = map
        .entries()
        .iter()
        .cloned()
        .partition(|(key, _)| key.text() == Some("when"));
    let Some((_, condition)) = conditions.last() else {
        return Some(map.clone());
    };
    let holds = reader.accept(condition, holds(condition))?;
    holds.then(|| YamlNode {
        value: Value::Map(rest),
        span: map.span.clone(),
    })
}

fn holds(condition: &YamlNode) -> Result<bool, String> {
    let text = condition.text().unwrap_or_default();
    let is_plain = |side: &str| {
        !["==", "!=", "&&", "||", "(", "<", ">"]
            .iter()
            .any(|sign| side.contains(sign))
            && !side.trim().starts_with('=')
    };
    let bare = |side: &'_ str| side.trim().trim_matches(['"', '\'']).to_owned();
    let comparison = [("==", true), ("!=", false)]
        .into_iter()
        .find_map(|(sign, wanted)| {
            let (left, right) = text
                .split_once(sign)
                .filter(|(left, right)| is_plain(left) && is_plain(right))?;
            Some((bare(left) == bare(right)) == wanted)
        });
    let flag = || {
        condition
            .to_json()
            .ok()?
            .as_bool()
            .or_else(|| text.parse().ok())
    };
    comparison
        .or_else(flag)
        .ok_or_else(|| format!("`when` is true, false, `A == B` or `A != B`, and not `{text}`"))
}
