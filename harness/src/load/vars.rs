//! Reads variables, and expands the `${{ name }}` references to them.
//!
//! Expansion works on the parsed tree and not on the file's text, so a value can't break the YAML
//! around it. Its depth and size are limited, so that bad input can't exhaust the memory.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::reader::Reader;
use crate::util::text::suggestion;
use crate::util::yaml::{self, Problem, Source, Span, Value, YamlNode};

/// The built-in variable that holds the path of the case's temporary folder.
const SCRATCH: &str = "scratch";
const MAX_EXPANDED_BYTES: usize = 16 << 20;
const MAX_REFERENCE_DEPTH: usize = 8;

/// Variables by name. Their values are not expanded yet, and may refer to other variables.
pub type Vars = BTreeMap<String, YamlNode>;

/// Reads an optional map of variable names to values.
pub fn read_definitions(reader: &mut Reader, field: Option<&YamlNode>) -> Vars {
    let mut vars = Vars::new();
    for (key, value) in reader.entries(field) {
        if let Some(name) = reader.valid(key, validate_name) {
            vars.insert(name, value.clone());
        }
    }
    vars
}

/// Combines sets of variables. A later set overrides the earlier ones.
pub fn merge(layers: &[&Vars]) -> Vars {
    layers.iter().copied().flat_map(Vars::clone).collect()
}

fn validate_name(name: &str) -> Result<(), String> {
    if name == SCRATCH {
        return Err("`scratch` is Landfall's own variable and can't be set".into());
    }

    let is_allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    if name.is_empty() || !name.chars().all(is_allowed) {
        return Err(format!(
            "`{name}` is not a variable name: use letters, digits, `_`, `-` or `.`"
        ));
    }
    Ok(())
}

/// Iterates over the keys of the `vars` field of `map`.
pub fn declared_keys(map: &YamlNode) -> impl Iterator<Item = &YamlNode> {
    map.get("vars")
        .into_iter()
        .flat_map(YamlNode::entries)
        .map(|(key, _)| key)
}

/// Returns the variables that a document declares or refers to. Setting any other would have no
/// effect on it, and so is taken for a misspelling.
pub fn names_in(document: &YamlNode) -> HashSet<&str> {
    let mut names: HashSet<&str> = declared_keys(document).filter_map(YamlNode::text).collect();
    for text in document.descendants().filter_map(YamlNode::text) {
        for segment in parse_segments(text).unwrap_or_default() {
            if let Segment::Reference(name) = segment {
                names.insert(name);
            }
        }
    }
    names
}

/// Returns the end of a message about the unknown variable `name`, such as
/// ``; did you mean `x`?``. It is empty if there are no variables to suggest.
pub fn spelling_hint(name: &str, known_names: &HashSet<&str>) -> String {
    if known_names.is_empty() {
        return String::new();
    }
    let mut candidates: Vec<&str> = known_names.iter().copied().collect();
    candidates.sort_unstable();
    format!("; {}", suggestion(name, &candidates))
}

/// The variables from the command line, which override those of a scenario.
#[derive(Default)]
pub struct Overrides {
    pub vars: Vars,
    /// The names given with `--var`. Only these have to be used, because a `--vars` file may serve
    /// other suites too.
    names_from_flags: Vec<String>,
}

impl Overrides {
    /// Reads the `--vars` files, and then the `--var` assignments, which override them.
    pub fn read(reader: &mut Reader, assignments: &[String], files: &[PathBuf]) -> Self {
        let mut overrides = Self::default();
        for file in files {
            for document in reader.file(file, None).unwrap_or_default() {
                reader.reject_duplicate_keys(&document);
                overrides
                    .vars
                    .extend(read_definitions(reader, Some(&document)));
            }
        }

        for assignment in assignments {
            if let Some((name, value)) = reader.ok_or_report(parse_assignment(assignment)) {
                overrides.names_from_flags.push(name.into());
                overrides.vars.insert(name.into(), value);
            }
        }
        overrides
    }

    /// Reports each `--var` that neither a scenario nor an included file knows.
    pub fn reject_unused(&self, reader: &mut Reader, scenarios: &[YamlNode]) {
        if scenarios.is_empty() {
            return;
        }

        let included_names = reader.included_variables.clone();
        let mut known_names: HashSet<&str> = scenarios.iter().flat_map(names_in).collect();
        known_names.extend(included_names.iter().map(String::as_str));

        for name in &self.names_from_flags {
            if !known_names.contains(name.as_str()) {
                let hint = spelling_hint(name, &known_names);
                let message = format!("--var {name}: no scenario has this variable{hint}");
                reader.report(Problem::new(message));
            }
        }
    }
}

/// Parses the `name=value` of a `--var`. The value is parsed as YAML only if it starts like a list,
/// a map or a quoted string, so that other text needs no escaping.
fn parse_assignment(assignment: &str) -> Result<(&str, YamlNode), Problem> {
    let (name, text) = assignment
        .split_once('=')
        .ok_or_else(|| Problem::new(format!("--var {assignment}: write it as name=value")))?;
    validate_name(name).map_err(|message| Problem::new(format!("--var: {message}")))?;

    let source = Source::new(format!("--var {name}"), "", text);
    if text.starts_with(['[', '{', '"', '\''])
        && let Some(document) = yaml::documents(&source)?.pop()
    {
        return Ok((name, document));
    }

    // An empty plain scalar would be null.
    let value = if text.is_empty() {
        Value::Quoted(String::new())
    } else {
        Value::Plain(text.into())
    };
    let span = Span::for_source(&source);
    Ok((name, YamlNode { value, span }))
}

/// A part of a text that may refer to variables.
#[derive(Debug, PartialEq)]
enum Segment<'a> {
    Literal(&'a str),
    /// The name in `${{ name }}`.
    Reference(&'a str),
}

/// Splits a text into references and non-empty literals. `$${{` is an escape for a literal `${{`.
fn parse_segments(mut text: &str) -> Result<Vec<Segment<'_>>, String> {
    let mut segments = Vec::new();
    while let Some((before, after)) = text.split_once("${{") {
        if let Some(before) = before.strip_suffix('$') {
            segments.extend([Segment::Literal(before), Segment::Literal("${{")]);
            text = after;
        } else {
            let (name, rest) = after
                .split_once("}}")
                .ok_or("`${{` is never closed; write `$${{` for the text itself")?;
            segments.extend([Segment::Literal(before), Segment::Reference(name.trim())]);
            text = rest;
        }
    }
    segments.push(Segment::Literal(text));

    segments.retain(|segment| *segment != Segment::Literal(""));
    Ok(segments)
}

/// Expands references with the variables of one variant.
pub struct Expander<'a> {
    reader: &'a mut Reader,
    vars: &'a Vars,
    /// The value of `${{ scratch }}`.
    scratch: &'a Path,
    /// The names of the variables being expanded, outermost first.
    reference_stack: Vec<&'a str>,
    /// The estimated size of all the values that have been substituted.
    expanded_bytes: usize,
}

impl<'a> Expander<'a> {
    pub fn new(reader: &'a mut Reader, vars: &'a Vars, scratch: &'a Path) -> Self {
        Self {
            reader,
            vars,
            scratch,
            reference_stack: Vec::new(),
            expanded_bytes: 0,
        }
    }

    /// Copies a tree, expanding the references in its keys and values. A scalar that can't be
    /// expanded is reported, and becomes [`Value::Invalid`].
    pub fn expand(&mut self, node: &YamlNode) -> YamlNode {
        self.reader.bytes_read += 1 + node.text().map_or(0, str::len);
        let value = match &node.value {
            Value::List(items) => Value::List(items.iter().map(|item| self.expand(item)).collect()),
            Value::Map(entries) => {
                let expanded = entries
                    .iter()
                    .map(|(key, value)| (self.expand(key), self.expand(value)));
                Value::Map(expanded.collect())
            }
            Value::Plain(text) | Value::Quoted(text) if text.contains("${{") => {
                match self.expand_scalar(text, node) {
                    Some(expanded) => return expanded,
                    None => Value::Invalid,
                }
            }
            other => other.clone(),
        };
        YamlNode {
            value,
            span: node.span.clone(),
        }
    }

    fn expand_scalar(&mut self, text: &str, node: &YamlNode) -> Option<YamlNode> {
        let segments = self.reader.accept(node, parse_segments(text))?;
        // A reference that stands alone keeps the type of its value, which may be a list or a map.
        if let [Segment::Reference(name)] = segments[..] {
            return self.expand_reference(name, node);
        }

        // Every segment is expanded before any failure counts, so that all of them are reported.
        let parts: Vec<Option<String>> = segments
            .iter()
            .map(|segment| self.expand_segment(segment, node))
            .collect();
        let expanded = parts.into_iter().collect::<Option<String>>()?;
        Some(YamlNode {
            value: Value::Quoted(expanded),
            span: node.span.clone(),
        })
    }

    fn expand_segment(&mut self, segment: &Segment, node: &YamlNode) -> Option<String> {
        let name = match *segment {
            Segment::Literal(text) => return Some(text.into()),
            Segment::Reference(name) => name,
        };
        match self.expand_reference(name, node)?.value {
            Value::Plain(text) | Value::Quoted(text) => Some(text),
            Value::Invalid => None,
            Value::List(_) | Value::Map(_) => {
                let message = format!("`{name}` is a list or a map, so it can't be part of a text");
                self.reader.reject(node, message);
                None
            }
        }
    }

    /// Returns the expanded value of a variable. `node` is the scalar that refers to it.
    fn expand_reference(&mut self, name: &str, node: &YamlNode) -> Option<YamlNode> {
        if name == SCRATCH {
            return Some(YamlNode {
                value: Value::Quoted(self.scratch.display().to_string()),
                span: node.span.clone(),
            });
        }
        // The reference that went past the limit has been reported, and one problem is enough.
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return None;
        }

        let definition = self.look_up(name);
        let (name, value) = self.reader.accept(node, definition)?;
        self.reference_stack.push(name);
        let expanded = self.expand(value);
        self.reference_stack.pop();
        Some(expanded)
    }

    /// Returns a variable's name and unexpanded value, and counts the value against the limits.
    fn look_up(&mut self, name: &str) -> Result<(&'a str, &'a YamlNode), String> {
        let Some((name, value)) = self.vars.get_key_value(name) else {
            let mut known_names: HashSet<&str> = self.vars.keys().map(String::as_str).collect();
            known_names.insert(SCRATCH);
            let hint = spelling_hint(name, &known_names);
            return Err(format!("unknown variable `{name}`{hint}"));
        };

        self.expanded_bytes += value.estimated_bytes();
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            let max_mib = MAX_EXPANDED_BYTES >> 20;
            return Err(format!("variables expand past the limit of {max_mib} MiB"));
        }
        if self.reference_stack.contains(&name.as_str()) {
            return Err(format!("the variable `{name}` refers to itself"));
        }
        if self.reference_stack.len() >= MAX_REFERENCE_DEPTH {
            return Err(format!(
                "variables refer to each other past the limit of {MAX_REFERENCE_DEPTH} levels"
            ));
        }
        Ok((name, value))
    }
}
