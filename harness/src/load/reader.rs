//! Reads typed values out of YAML nodes, collecting problems instead of stopping at the first.
//!
//! A function that takes a [`Reader`] and returns `None` for a bad value has already recorded the
//! problem, so its caller only has to skip the value. To report as much as possible in one run,
//! read all the fields of a map before applying `?` to any of them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;

use super::chainsaw;
use super::format::{Keyword, KnownKeys, Shape};
use super::when::CheckUse;
use crate::k8s::manifest::Manifest;
use crate::model::plan::{ClusterPlan, KubernetesVersions, Purpose, Replacements};
use crate::util::text::{joined, suggestion};
use crate::util::yaml::{self, Problem, Source, YamlNode};

const MAX_DURATION_SECS: u64 = 24 * 3600;

/// The single entry of a step or a check, whose key says which kind it is.
pub struct KeywordEntry<'a, K> {
    pub kind: K,
    pub key: &'a YamlNode,
    pub value: &'a YamlNode,
}

/// Where a problem starts. Positions sort by file, and then by offset.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Position {
    file: String,
    byte_offset: usize,
}

impl Position {
    fn for_problem(problem: &Problem) -> Option<Self> {
        let span = problem.span.as_ref()?;
        Some(Self {
            file: span.source.name.clone(),
            byte_offset: span.bytes.start,
        })
    }
}

/// The problems found so far, and the state that all the files of one load share.
#[derive(Default)]
pub struct Reader {
    problems: Vec<Problem>,
    /// The message and position of each problem and warning so far. A scenario is read once for
    /// each variant, which would otherwise repeat its problems.
    reported: HashSet<(String, Option<Position>)>,
    /// A cache of the objects in the manifest files that have been read.
    pub manifests: HashMap<PathBuf, Vec<Arc<Manifest>>>,
    /// A cache of the clusters that have been read, by the folder and the value of their field.
    pub clusters: HashMap<(PathBuf, yaml::Value), ClusterPlan>,
    /// How much YAML has been parsed or expanded, counting each repetition.
    pub bytes_read: usize,
    /// Whether the current scenario has gone past a limit, so that reading more of it is pointless.
    pub is_past_limit: bool,
    /// Every file that was read, or that was looked for and not found.
    pub files: BTreeSet<PathBuf>,
    /// What the user should know, but is no reason to refuse the input.
    pub warnings: Vec<Problem>,
    pub chainsaw: chainsaw::SharedState,
    pub kubernetes_versions: KubernetesVersions,
    pub purpose: Purpose,
    /// The variables that the files included so far declare or refer to.
    pub included_variables: HashSet<String>,
    /// Which checks of the current scenario its variants have reached so far.
    pub checks: CheckUse,
}

// Recording problems and warnings.
impl Reader {
    pub fn new(kubernetes_versions: KubernetesVersions, purpose: Purpose) -> Self {
        Self {
            kubernetes_versions,
            purpose,
            ..Self::default()
        }
    }

    /// Returns `value` if there was no problem, or else the problems, sorted by position.
    pub fn finish<T>(mut self, value: T) -> Result<T, Vec<Problem>> {
        if self.problems.is_empty() {
            return Ok(value);
        }
        self.problems.sort_by_key(Position::for_problem);
        Err(self.problems)
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    /// Whether a problem has been found past the start of `node`, in the same file.
    pub fn has_problems_after(&self, node: &YamlNode) -> bool {
        self.problems
            .iter()
            .filter_map(|problem| problem.span.as_ref())
            .filter(|span| Arc::ptr_eq(&span.source, &node.span.source))
            .any(|span| span.bytes.start > node.span.bytes.start)
    }

    /// Records a problem, unless the same one has been recorded before.
    pub fn report(&mut self, problem: Problem) {
        if self.mark_reported(&problem) {
            self.problems.push(problem);
        }
    }

    /// Records a problem at `node`. An invalid node is skipped, because it stands for a value whose
    /// problem is already reported.
    pub fn reject(&mut self, node: &YamlNode, message: impl Into<String>) {
        if !node.is_invalid() {
            self.report(Problem::at(&node.span, message));
        }
    }

    /// Records that the current scenario has more than `limit`, such as `100 steps`.
    pub fn reject_past_limit(&mut self, node: &YamlNode, limit: impl Display) {
        self.reject(
            node,
            format!("the scenario has more than the limit of {limit}"),
        );
        self.is_past_limit = true;
    }

    /// Returns the value of `result`, or records its error as a problem at `node`.
    pub fn accept<T>(&mut self, node: &YamlNode, result: Result<T, String>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(message) => {
                self.reject(node, message);
                None
            }
        }
    }

    /// Returns the value of `result`, or records its problem.
    pub fn ok_or_report<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.report(problem);
                None
            }
        }
    }

    /// Records a warning at `node`.
    pub fn warn(&mut self, node: &YamlNode, message: impl Into<String>) {
        self.add_warning(Problem::at(&node.span, message));
    }

    /// Records a warning with no position, to say that something the user may expect to run won't.
    pub fn notify(&mut self, message: String) {
        self.add_warning(Problem::new(message));
    }

    fn add_warning(&mut self, warning: Problem) {
        if self.mark_reported(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Remembers a problem or warning, and returns whether it is new.
    fn mark_reported(&mut self, problem: &Problem) -> bool {
        let position = Position::for_problem(problem);
        self.reported.insert((problem.message.clone(), position))
    }
}

// Reading files.
impl Reader {
    /// Reads the documents of a file. `mention` is the node in which the user named the file, and
    /// is where the problem points if the file can't be read.
    pub fn file(&mut self, path: &Path, mention: Option<&YamlNode>) -> Option<Vec<YamlNode>> {
        self.file_with_replacements(path, mention, &mut Replacements::default())
    }

    /// Like [`Self::file`], but applies `replacements` to the text before parsing it.
    pub fn file_with_replacements(
        &mut self,
        path: &Path,
        mention: Option<&YamlNode>,
        replacements: &mut Replacements,
    ) -> Option<Vec<YamlNode>> {
        self.files.insert(path.into());
        let contents = Source::read(path).map_err(|message| Problem {
            message,
            span: mention.map(|node| node.span.clone()),
        });
        let mut source = self.ok_or_report(contents)?;

        if !replacements.is_empty() {
            let text = replacements.apply(&source.text);
            source = Source::new(&source.name, &source.folder, text);
        }
        self.bytes_read += source.text.len();
        self.ok_or_report(yaml::documents(&source))
    }
}

// Reading maps and lists.
impl Reader {
    /// Rejects each key that repeats an earlier key of its map, anywhere in `document`.
    pub fn reject_duplicate_keys(&mut self, document: &YamlNode) {
        for map in document.descendants() {
            let mut seen = HashMap::new();
            for (key, _) in map.entries() {
                if let Some(name) = key.text()
                    && let Some(earlier) = seen.insert(name, key)
                {
                    let line = earlier.span.line();
                    let message = format!("duplicate key `{name}`: it is also on line {line}");
                    self.reject(key, message);
                }
            }
        }
    }

    /// Returns `node` if it is a map, or null, which counts as an empty map.
    ///
    /// An unknown or missing key is a problem, but the node is still returned so that its other
    /// fields can be read.
    pub fn map<'a>(&mut self, node: &'a YamlNode, shape: &impl Shape) -> Option<&'a YamlNode> {
        let name = shape.name();
        let keys = shape.keys();
        if !node.is_map() && !node.is_null() {
            let message = format!("{name} must be a map, with keys among: {}", keys.join(", "));
            self.reject(node, message);
            return None;
        }

        for (key, _) in node.entries() {
            let text = key.text().unwrap_or_default();
            if !keys.contains(&text) {
                let hint = suggestion(text, &keys);
                self.reject(key, format!("unknown key `{text}` in {name}; {hint}"));
            }
        }
        self.require_all(node, shape.required_keys());
        Some(node)
    }

    /// Returns the key and value of a map that must have exactly one of the known keys, such as a
    /// Chainsaw operation. A second known key is a problem, but the first is still returned.
    pub fn choice<'a>(
        &mut self,
        node: &'a YamlNode,
        shape: &KnownKeys,
    ) -> Option<(&'a YamlNode, &'a YamlNode)> {
        let entries = self.map(node, shape)?.entries();
        if entries.is_empty() {
            let message = format!("{} needs one of: {}", shape.name, shape.keys.join(", "));
            self.reject(node, message);
            return None;
        }

        let mut known_entries = entries
            .iter()
            .filter(|(key, _)| shape.keys.contains(&key.text().unwrap_or_default()));
        let (key, value) = known_entries.next()?;
        if let Some((second_key, _)) = known_entries.next() {
            let message = format!("{} has one key; start another with `- `", shape.name);
            self.reject(second_key, message);
        }
        Some((key, value))
    }

    /// Like [`Self::choice`], for a step or a check. `name` is what messages call the map.
    pub fn keyword<'a, K: Keyword>(
        &mut self,
        node: &'a YamlNode,
        name: &str,
    ) -> Option<KeywordEntry<'a, K>> {
        let keys: Vec<&str> = K::VARIANTS.iter().map(|&kind| kind.into()).collect();
        let (key, value) = self.choice(node, &KnownKeys { name, keys: &keys })?;
        let index = keys.iter().position(|known| key.text() == Some(known))?;
        Some(KeywordEntry {
            kind: K::VARIANTS[index],
            key,
            value,
        })
    }

    /// Returns the value of a field. It is a problem if the field is missing or null.
    pub fn required<'a>(&mut self, map: &'a YamlNode, key: &str) -> Option<&'a YamlNode> {
        let value = map.get(key);
        if value.is_none() {
            self.reject(map, format!("`{key}` is missing"));
        }
        value
    }

    /// Records a problem for each of `keys` that is missing or null.
    pub fn require_all<'a>(&mut self, map: &YamlNode, keys: impl IntoIterator<Item = &'a str>) {
        for key in keys {
            self.required(map, key);
        }
    }

    /// Reads an optional field that holds one item or a list of them, leaving out the bad ones.
    pub fn each<'a, T>(
        &mut self,
        field: Option<&'a YamlNode>,
        mut read: impl FnMut(&mut Self, &'a YamlNode) -> Option<T>,
    ) -> Vec<T> {
        field
            .into_iter()
            .flat_map(YamlNode::items)
            .filter_map(|item| read(self, item))
            .collect()
    }

    /// Reads an optional field that holds one text or a list of them.
    pub fn texts(&mut self, field: Option<&YamlNode>) -> Vec<String> {
        self.each(field, |reader, item| reader.text(item).map(String::from))
    }

    /// Returns the entries of an optional field that holds a map with keys of the user's choice.
    pub fn entries<'a>(&mut self, field: Option<&'a YamlNode>) -> &'a [(YamlNode, YamlNode)] {
        let Some(node) = field else {
            return &[];
        };
        if !node.is_map() {
            self.reject(node, "expected a map here, such as {key: value}");
        }
        node.entries()
    }
}

// Reading scalars.
impl Reader {
    /// Returns the text of a scalar.
    pub fn text<'a>(&mut self, node: &'a YamlNode) -> Option<&'a str> {
        let text = node.text();
        if text.is_none() {
            self.reject(node, "expected text here, not a list or a map");
        }
        text
    }

    /// Returns the text of a field. A missing field gives `None`, and is no problem.
    pub fn optional_text(&mut self, map: &YamlNode, key: &str) -> Option<String> {
        self.text(map.get(key)?).map(String::from)
    }

    /// Returns the text of a scalar, if `validate` accepts it.
    pub fn valid(
        &mut self,
        node: &YamlNode,
        validate: fn(&str) -> Result<(), String>,
    ) -> Option<String> {
        let text = self.text(node)?;
        self.accept(node, validate(text))?;
        Some(text.into())
    }

    /// Parses the text of a scalar.
    pub fn parsed<T: FromStr<Err = String>>(&mut self, node: &YamlNode) -> Option<T> {
        let text = self.text(node)?;
        self.accept(node, text.parse())
    }

    /// Looks up the text of a scalar in a table of names and values, ignoring case. `noun` is what
    /// messages call one of the values.
    pub fn named<T: Copy>(
        &mut self,
        node: &YamlNode,
        noun: &str,
        known: &[(&str, T)],
    ) -> Option<T> {
        let text = self.text(node)?;
        for (name, value) in known {
            if name.eq_ignore_ascii_case(text) {
                return Some(*value);
            }
        }

        let names = joined(known.iter().map(|(name, _)| name), ", ");
        let message = format!("unknown {noun} `{text}`; expected one of: {names}");
        self.reject(node, message);
        None
    }

    /// Reads an integer that must be within `range`.
    pub fn number(&mut self, node: &YamlNode, range: RangeInclusive<u32>) -> Option<u32> {
        if let Some(text) = node.text()
            && let Ok(number) = text.parse::<u32>()
            && range.contains(&number)
        {
            return Some(number);
        }

        let message = format!(
            "expected a whole number from {} to {}",
            range.start(),
            range.end()
        );
        self.reject(node, message);
        None
    }

    /// Reads a duration such as `30s`, which must be above zero and at most a day.
    pub fn duration(&mut self, node: &YamlNode) -> Option<Duration> {
        let text = self.text(node)?;
        if let Ok(duration) = humantime::parse_duration(text)
            && !duration.is_zero()
            && duration.as_secs() <= MAX_DURATION_SECS
        {
            return Some(duration);
        }

        let message = format!("`{text}` is not a duration up to 24h, such as 30s or 2m");
        self.reject(node, message);
        None
    }

    /// Reads a boolean field, which may also be the string `"true"` or `"false"`. A missing field
    /// gives `None`, and is no problem.
    pub fn flag(&mut self, map: &YamlNode, key: &str) -> Option<bool> {
        let node = map.get(key)?;
        let flag = parse_bool(node);
        if flag.is_none() {
            self.reject(node, format!("`{key}` is true or false"));
        }
        flag
    }
}

/// Reads a YAML boolean, or the string `"true"` or `"false"`.
pub fn parse_bool(node: &YamlNode) -> Option<bool> {
    match node.to_json().ok()? {
        Json::Bool(flag) => Some(flag),
        Json::String(text) => text.parse().ok(),
        _ => None,
    }
}
