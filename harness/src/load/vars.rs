//! Variables, and the replacement of `${{ name }}`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::reader::Reader;
use crate::util::text::suggestion;
use crate::util::yaml::{self, Problem, Source, Span, Value, YamlNode};

const SCRATCH: &str = "scratch";
const MAX_EXPANDED_BYTES: usize = 16 << 20;
const MAX_CHAIN: usize = 8;

pub type Vars = BTreeMap<String, YamlNode>;

/// Reads a map of definitions.
pub fn definitions(reader: &mut Reader, field: Option<&YamlNode>) -> Vars {
    let entries = reader.entries(field).iter();
    entries
        .filter_map(|(key, value)| Some((reader.valid(key, validate_name)?, value.clone())))
        .collect()
}

fn validate_name(name: &str) -> Result<(), String> {
    if name == SCRATCH {
        return Err("`scratch` is Landfall's own variable and can't be set".into());
    }
    let is_valid = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.".contains(c));
    is_valid.then_some(()).ok_or_else(|| {
        format!("`{name}` is not a variable name: use letters, digits, `_`, `-` or `.`")
    })
}

/// The variables that a scenario declares or refers to. Setting any other is a misspelling.
pub fn known_to(scenario: &YamlNode) -> HashSet<&str> {
    let declared = scenario
        .get("vars")
        .map_or(&[][..], YamlNode::entries)
        .iter()
        .filter_map(|(key, _)| key.text());
    let texts = scenario.descendants().filter_map(YamlNode::text);
    let referred = texts
        .flat_map(|text| pieces(text).unwrap_or_default())
        .filter_map(|piece| match piece {
            Piece::Reference(name) => Some(name),
            Piece::Text(_) => None,
        });
    declared.chain(referred).collect()
}

/// The variables from the command line, which win over a scenario's own.
#[derive(Default)]
pub struct Overrides {
    pub vars: Vars,
    /// The names given with `--var`. A `--vars` file may serve other suites too.
    flagged: Vec<String>,
}

impl Overrides {
    pub fn read(reader: &mut Reader, assignments: &[String], files: &[PathBuf]) -> Self {
        let mut overrides = Self::default();
        for file in files {
            for document in reader.file(file, None).unwrap_or_default() {
                reader.refuse_duplicate_keys(&document);
                overrides.vars.extend(definitions(reader, Some(&document)));
            }
        }
        for assignment in assignments {
            match read_assignment(assignment) {
                Ok((name, value)) => {
                    overrides.flagged.push(name.into());
                    overrides.vars.insert(name.into(), value);
                }
                Err(problem) => reader.report(problem),
            }
        }
        overrides
    }

    pub fn refuse_unused(&self, reader: &mut Reader, scenarios: &[YamlNode]) {
        let included = reader.included_variables.clone();
        let known: HashSet<&str> = scenarios
            .iter()
            .flat_map(known_to)
            .chain(included.iter().map(String::as_str))
            .collect();
        for name in self
            .flagged
            .iter()
            .filter(|name| !known.contains(name.as_str()) && !scenarios.is_empty())
        {
            reader.report(Problem::new(format!(
                "--var {name}: no scenario has this variable{}",
                hint(name, &known)
            )));
        }
    }
}

pub fn hint(name: &str, known: &HashSet<&str>) -> String {
    let mut known: Vec<&str> = known.iter().copied().collect();
    known.sort_unstable();
    if known.is_empty() {
        String::new()
    } else {
        format!("; {}", suggestion(name, &known))
    }
}

fn read_assignment(assignment: &str) -> Result<(&str, YamlNode), Problem> {
    let (name, text) = assignment
        .split_once('=')
        .ok_or_else(|| Problem::new(format!("--var {assignment}: write it as name=value")))?;
    validate_name(name).map_err(|message| Problem::new(format!("--var: {message}")))?;
    let source = Source::new(format!("--var {name}"), "", text);
    let structured = if text.starts_with(['[', '{', '"', '\'']) {
        yaml::documents(&source)?.pop()
    } else {
        None
    };
    let scalar = if text.is_empty() {
        Value::Quoted(String::new())
    } else {
        Value::Plain(text.into())
    };
    Ok((
        name,
        structured.unwrap_or(YamlNode {
            value: scalar,
            span: Span::for_source(&source),
        }),
    ))
}

#[derive(Debug, PartialEq)]
enum Piece<'a> {
    Text(&'a str),
    Reference(&'a str),
}

fn pieces(mut text: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = vec![];
    while let Some((before, after)) = text.split_once("${{") {
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Text(before), Piece::Text("${{")]);
            text = after;
        } else {
            let (name, rest) = after
                .split_once("}}")
                .ok_or("`${{` is never closed; write `$${{` for the text itself")?;
            pieces.extend([Piece::Text(before), Piece::Reference(name.trim())]);
            text = rest;
        }
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| *piece != Piece::Text(""));
    Ok(pieces)
}

/// Replaces the references in one variant.
pub struct Expander<'a> {
    reader: &'a mut Reader,
    vars: &'a Vars,
    scratch: &'a Path,
    /// The variables being expanded, outermost first.
    chain: Vec<&'a str>,
    expanded_bytes: usize,
}

impl<'a> Expander<'a> {
    pub fn new(reader: &'a mut Reader, vars: &'a Vars, scratch: &'a Path) -> Self {
        Self {
            reader,
            vars,
            scratch,
            chain: vec![],
            expanded_bytes: 0,
        }
    }

    pub fn expand(&mut self, node: &YamlNode) -> YamlNode {
        let value = match &node.value {
            Value::List(items) => Value::List(items.iter().map(|item| self.expand(item)).collect()),
            Value::Map(entries) => Value::Map(
                entries
                    .iter()
                    .map(|(key, value)| (self.expand(key), self.expand(value)))
                    .collect(),
            ),
            Value::Plain(text) | Value::Quoted(text) if text.contains("${{") => {
                return self.replace(text, node).unwrap_or(YamlNode {
                    value: Value::Invalid,
                    span: node.span.clone(),
                });
            }
            other => other.clone(),
        };
        YamlNode {
            value,
            span: node.span.clone(),
        }
    }

    fn replace(&mut self, text: &str, node: &YamlNode) -> Option<YamlNode> {
        let pieces = self.reader.accept(node, pieces(text))?;
        if let [Piece::Reference(name)] = pieces[..] {
            return self.value_of(name, node);
        }
        let parts: Vec<Option<String>> = pieces
            .iter()
            .map(|piece| self.text_of(piece, node))
            .collect();
        Some(YamlNode {
            value: Value::Quoted(parts.into_iter().collect::<Option<_>>()?),
            span: node.span.clone(),
        })
    }

    fn text_of(&mut self, piece: &Piece, node: &YamlNode) -> Option<String> {
        match *piece {
            Piece::Text(text) => Some(text.into()),
            Piece::Reference(name) => match self.value_of(name, node)?.value {
                Value::Plain(text) | Value::Quoted(text) => Some(text),
                Value::Invalid => None,
                _ => self.reader.accept(
                    node,
                    Err(format!(
                        "`{name}` is a list or a map, so it can't be part of a text"
                    )),
                ),
            },
        }
    }

    fn value_of(&mut self, name: &str, node: &YamlNode) -> Option<YamlNode> {
        if name == SCRATCH {
            return Some(YamlNode {
                value: Value::Quoted(self.scratch.display().to_string()),
                span: node.span.clone(),
            });
        }
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return None;
        }
        let found = self.find(name);
        let (name, value) = self.reader.accept(node, found)?;
        self.chain.push(name);
        let expanded = self.expand(value);
        self.chain.pop();
        Some(expanded)
    }

    fn find(&mut self, name: &str) -> Result<(&'a str, &'a YamlNode), String> {
        let Some((name, value)) = self.vars.get_key_value(name) else {
            let known = self
                .vars
                .keys()
                .map(String::as_str)
                .chain([SCRATCH])
                .collect();
            return Err(format!("unknown variable `{name}`{}", hint(name, &known)));
        };
        self.expanded_bytes += value.estimated_bytes();
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            Err(format!(
                "variables expand past the limit of {} MiB",
                MAX_EXPANDED_BYTES >> 20
            ))
        } else if self.chain.contains(&name.as_str()) {
            Err(format!("the variable `{name}` refers to itself"))
        } else if self.chain.len() >= MAX_CHAIN {
            Err(format!(
                "variables refer to each other past the limit of {MAX_CHAIN} levels"
            ))
        } else {
            Ok((name, value))
        }
    }
}
