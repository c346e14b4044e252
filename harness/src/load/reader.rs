//! Reads typed values out of a tree, collecting problems rather than stopping at the first.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use super::format::{Keyword, KnownKeys, Shape};
use crate::k8s::manifest::Manifest;
use crate::model::plan::KubernetesVersions;
use crate::model::plan::{Purpose, Replacements};
use crate::util::text::suggestion;
use crate::util::yaml::{self, Problem, Source, YamlNode};

/// The one entry of a step or a check.
pub struct KeywordEntry<'a, K> {
    pub kind: K,
    pub key: &'a YamlNode,
    pub value: &'a YamlNode,
}

/// A method that returns `None` has recorded why.
#[derive(Default)]
pub struct Reader {
    problems: Vec<Problem>,
    /// Variants repeat the problems of their scenario.
    reported: HashSet<(String, Option<(String, usize)>)>,
    /// The objects of the manifest files that have been read.
    pub manifests: HashMap<PathBuf, Vec<Arc<Manifest>>>,
    pub files: BTreeSet<PathBuf>,
    /// What is not wrong enough to refuse.
    pub warnings: Vec<Problem>,
    pub chainsaw: super::chainsaw::Shared,
    pub kubernetes_versions: KubernetesVersions,
    pub purpose: Purpose,
    /// The variables that the included files so far declare or refer to.
    pub included_variables: HashSet<String>,
}

impl Reader {
    pub fn new(kubernetes_versions: KubernetesVersions, purpose: Purpose) -> Self {
        Self {
            kubernetes_versions,
            purpose,
            ..Self::default()
        }
    }

    pub fn finish<T>(mut self, value: T) -> Result<T, Vec<Problem>> {
        self.problems.sort_by_key(place);
        if self.problems.is_empty() {
            Ok(value)
        } else {
            Err(self.problems)
        }
    }

    pub fn report(&mut self, problem: Problem) {
        if self
            .reported
            .insert((problem.message.clone(), place(&problem)))
        {
            self.problems.push(problem);
        }
    }

    /// Whether a problem has been found in this node or after it, in its file.
    pub fn has_problems_near(&self, node: &YamlNode) -> bool {
        let spans = self
            .problems
            .iter()
            .filter_map(|problem| problem.span.as_ref());
        spans
            .filter(|span| Arc::ptr_eq(&span.source, &node.span.source))
            .any(|span| span.bytes.start > node.span.bytes.start)
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    pub fn reject(&mut self, node: &YamlNode, message: impl Into<String>) {
        if !node.is_invalid() {
            self.report(Problem::at(&node.span, message));
        }
    }

    pub fn warn(&mut self, node: &YamlNode, message: impl Into<String>) {
        self.note(Problem::at(&node.span, message));
    }

    /// Says that something the user may expect to run will not.
    pub fn notify(&mut self, message: String) {
        self.note(Problem::new(message));
    }

    fn note(&mut self, warning: Problem) {
        if self
            .reported
            .insert((warning.message.clone(), place(&warning)))
        {
            self.warnings.push(warning);
        }
    }

    /// The value, or its error reported at `node`.
    pub fn accept<T>(&mut self, node: &YamlNode, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.reject(node, message)).ok()
    }

    /// The documents of a file. `mention` is where the user named it.
    pub fn file(&mut self, path: &Path, mention: Option<&YamlNode>) -> Option<Vec<YamlNode>> {
        self.edited_file(path, mention, &mut Replacements::default())
    }

    pub fn edited_file(
        &mut self,
        path: &Path,
        mention: Option<&YamlNode>,
        replacements: &mut Replacements,
    ) -> Option<Vec<YamlNode>> {
        self.files.insert(path.into());
        let unreadable = |message| Problem {
            message,
            span: mention.map(|node| node.span.clone()),
        };
        let edited = |source: Arc<Source>| {
            if replacements.is_empty() {
                source
            } else {
                Source::new(
                    &source.name,
                    &source.folder,
                    replacements.apply(&source.text),
                )
            }
        };
        let documents = Source::read(path)
            .map(edited)
            .map_err(unreadable)
            .and_then(|source| yaml::documents(&source));
        documents.map_err(|problem| self.report(problem)).ok()
    }

    pub fn refuse_duplicate_keys(&mut self, document: &YamlNode) {
        for map in document.descendants() {
            let mut seen = HashMap::new();
            for (key, _) in map.entries() {
                if let Some(name) = key.text()
                    && let Some(first) = seen.insert(name, key)
                {
                    self.reject(
                        key,
                        format!(
                            "duplicate key `{name}`: it is also on line {}",
                            first.span.line()
                        ),
                    );
                }
            }
        }
    }

    /// Returns the node if it is a map. An unknown or missing key is a problem, but reading goes on.
    pub fn map<'a>(&mut self, node: &'a YamlNode, shape: &impl Shape) -> Option<&'a YamlNode> {
        let name = shape.name();
        let keys = shape.keys();
        if !node.is_map() && !node.is_null() {
            self.reject(
                node,
                format!("{name} must be a map, with keys among: {}", keys.join(", ")),
            );
            return None;
        }
        for (key, _) in node.entries() {
            let text = key.text().unwrap_or_default();
            if !keys.contains(&text) {
                self.reject(
                    key,
                    format!(
                        "unknown key `{text}` in {name}; {}",
                        suggestion(text, &keys)
                    ),
                );
            }
        }
        self.require_all(node, shape.required_keys());
        Some(node)
    }

    /// Returns the one entry of a map whose key says what it is, such as a Chainsaw operation.
    pub fn choice<'a>(
        &mut self,
        node: &'a YamlNode,
        shape: &KnownKeys,
    ) -> Option<(&'a YamlNode, &'a YamlNode)> {
        let entries = self.map(node, shape)?.entries();
        let mut known = entries
            .iter()
            .filter(|(key, _)| shape.keys.contains(&key.text().unwrap_or_default()));
        let first = known.next();
        if let Some((second, _)) = known.next() {
            self.reject(
                second,
                format!("{} has one key; start another with `- `", shape.name),
            );
        } else if entries.is_empty() {
            self.reject(
                node,
                format!("{} needs one of: {}", shape.name, shape.keys.join(", ")),
            );
        }
        first.map(|(key, value)| (key, value))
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

    pub fn required<'a>(&mut self, map: &'a YamlNode, key: &str) -> Option<&'a YamlNode> {
        let value = map.get(key);
        if value.is_none() {
            self.reject(map, format!("`{key}` is missing"));
        }
        value
    }

    pub fn require_all<'a>(&mut self, map: &YamlNode, keys: impl IntoIterator<Item = &'a str>) {
        for key in keys {
            self.required(map, key);
        }
    }

    pub fn text<'a>(&mut self, node: &'a YamlNode) -> Option<&'a str> {
        self.accept(
            node,
            node.text()
                .ok_or_else(|| "expected text here, not a list or a map".into()),
        )
    }

    pub fn optional_text(&mut self, map: &YamlNode, key: &str) -> Option<String> {
        self.text(map.get(key)?).map(String::from)
    }

    /// Text that `validate` accepts.
    pub fn valid(
        &mut self,
        node: &YamlNode,
        validate: fn(&str) -> Result<(), String>,
    ) -> Option<String> {
        let text = self.text(node)?;
        self.accept(node, validate(text).map(|()| text.into()))
    }

    pub fn parsed<T: FromStr<Err = String>>(&mut self, node: &YamlNode) -> Option<T> {
        let text = self.text(node)?;
        self.accept(node, text.parse())
    }

    /// The value that has this name among `known`, which are each a `noun`.
    pub fn named<T: Copy>(
        &mut self,
        node: &YamlNode,
        noun: &str,
        known: &[(&str, T)],
    ) -> Option<T> {
        let text = self.text(node)?;
        let found = known
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text))
            .map(|(_, value)| *value);
        let names = || crate::util::text::joined(known.iter().map(|(name, _)| name), ", ");
        self.accept(
            node,
            found.ok_or_else(|| format!("unknown {noun} `{text}`; expected one of: {}", names())),
        )
    }

    pub fn number(&mut self, node: &YamlNode, range: RangeInclusive<u32>) -> Option<u32> {
        let number = node
            .text()
            .and_then(|text| text.parse().ok())
            .filter(|number| range.contains(number));
        self.accept(
            node,
            number.ok_or_else(|| {
                format!(
                    "expected a whole number from {} to {}",
                    range.start(),
                    range.end()
                )
            }),
        )
    }

    pub fn duration(&mut self, node: &YamlNode) -> Option<std::time::Duration> {
        let text = self.text(node)?;
        let duration = humantime::parse_duration(text)
            .ok()
            .filter(|duration| !duration.is_zero() && duration.as_secs() <= 24 * 3600);
        self.accept(
            node,
            duration
                .ok_or_else(|| format!("`{text}` is not a duration up to 24h, such as 30s or 2m")),
        )
    }

    pub fn flag(&mut self, map: &YamlNode, key: &str) -> Option<bool> {
        let node = map.get(key)?;
        let flag = node
            .to_json()
            .ok()
            .and_then(|json| json.as_bool().or_else(|| json.as_str()?.parse().ok()));
        self.accept(
            node,
            flag.ok_or_else(|| format!("`{key}` is true or false")),
        )
    }

    /// Reads a field that holds one item or a list of them, leaving out the bad ones.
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

    /// The entries of a field that holds a map with any keys.
    pub fn entries<'a>(&mut self, field: Option<&'a YamlNode>) -> &'a [(YamlNode, YamlNode)] {
        if let Some(node) = field.filter(|node| !node.is_map()) {
            self.reject(node, "expected a map here, such as {key: value}");
        }
        field.map_or(&[], YamlNode::entries)
    }
}

fn place(problem: &Problem) -> Option<(String, usize)> {
    problem
        .span
        .as_ref()
        .map(|span| (span.source.name.clone(), span.bytes.start))
}
