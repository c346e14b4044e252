//! Tells a render that differs because of its values from one that differs by chance or with time.
//!
//! Renders are compared line by line within each field, so one random line in a configuration file
//! does not hide a change to the others.

use std::collections::{BTreeMap, BTreeSet};

use super::SOURCE_MARKER;
use super::leaf::plain_text;
use crate::util::json::{helm_path, leaves};
use crate::util::yaml::json_documents;

/// The length of an MD5 hash, which is the shortest text that is taken for a checksum.
const MIN_CHECKSUM_DIGITS: usize = 32;

/// The lines of every value in a render.
pub struct RenderedFields {
    /// A field is identified as `<template> <document number> <path>`. The name of its object is
    /// not used, because that may be random.
    lines_by_field: BTreeMap<String, Vec<String>>,
}

impl RenderedFields {
    /// Parses the output of `helm template`.
    pub fn parse(render: &str) -> Self {
        let mut lines_by_field = BTreeMap::new();
        let mut document_counts: BTreeMap<&str, usize> = BTreeMap::new();
        for document in render.split(SOURCE_MARKER).skip(1) {
            let (template, yaml) = document.split_once('\n').unwrap_or_default();
            let count = document_counts.entry(template).or_default();
            let number = *count;
            *count += 1;

            for (path, value) in json_documents(yaml).iter().flat_map(leaves) {
                let path = helm_path(&path);
                let lines = comparable_lines(&path, &plain_text(value));
                lines_by_field.insert(format!("{template} {number} {path}"), lines);
            }
        }
        Self { lines_by_field }
    }
}

/// Splits a field's text into lines. A checksum annotation has none, because a checksum of the
/// values changes with any of them, whether or not a template uses it.
fn comparable_lines(path: &str, text: &str) -> Vec<String> {
    let is_checksum = path.contains("annotations.")
        && text.len() >= MIN_CHECKSUM_DIGITS
        && text.chars().all(|c| c.is_ascii_hexdigit());
    if is_checksum {
        return Vec::new();
    }
    text.split('\n').map(String::from).collect()
}

/// One way in which a render differs from the baseline.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub field: String,
    pub kind: ChangeKind,
}

/// What has changed about a field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    /// The field has this number of lines instead. A field that is gone has none.
    LineCount(usize),
    /// This line of the baseline is no longer in its place.
    Line(Line),
}

/// One line of a field's value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    index: usize,
    pub text: String,
}

impl Line {
    /// Whether `lines` has the same text at the same index.
    fn is_unchanged_in(&self, lines: &[String]) -> bool {
        lines.get(self.index) == Some(&self.text)
    }
}

/// What all renders of the same values have in common.
pub struct Baseline {
    stable_fields: BTreeMap<String, StableField>,
    /// The fields that are not always there, or don't always have the same number of lines.
    unstable_fields: BTreeSet<String>,
}

/// A field that is in every render, always with the same number of lines.
struct StableField {
    line_count: usize,
    /// The lines that never vary.
    lines: Vec<Line>,
}

impl StableField {
    fn new(texts: &[String]) -> Self {
        let lines = texts.iter().enumerate().map(|(index, text)| Line {
            index,
            text: text.clone(),
        });
        Self {
            line_count: texts.len(),
            lines: lines.collect(),
        }
    }
}

impl Baseline {
    /// Creates a baseline in which all of `render` counts as stable.
    pub fn new(render: &RenderedFields) -> Self {
        let stable_fields = render
            .lines_by_field
            .iter()
            .map(|(field, lines)| (field.clone(), StableField::new(lines)))
            .collect();
        Self {
            stable_fields,
            unstable_fields: BTreeSet::new(),
        }
    }

    /// Forgets whatever differs in another render that should have been the same.
    pub fn add_sample(&mut self, render: &RenderedFields) {
        for Change { field, .. } in self.changes(render) {
            if let Some(stable) = self.stable_fields.get_mut(&field)
                && let Some(lines) = render.lines_by_field.get(&field)
                && stable.line_count == lines.len()
            {
                stable.lines.retain(|line| line.is_unchanged_in(lines));
            } else {
                self.stable_fields.remove(&field);
                self.unstable_fields.insert(field);
            }
        }
    }

    /// Returns the differences in `render` that can't be noise.
    pub fn changes(&self, render: &RenderedFields) -> BTreeSet<Change> {
        let rendered_fields = render
            .lines_by_field
            .keys()
            .filter(|field| !self.may_have_random_key(field));

        let mut changes = BTreeSet::new();
        for field in self.stable_fields.keys().chain(rendered_fields) {
            let stable = self.stable_fields.get(field);
            let rendered = render.lines_by_field.get(field);

            if stable.map(|stable| stable.line_count) != rendered.map(Vec::len) {
                changes.insert(Change {
                    field: field.clone(),
                    kind: ChangeKind::LineCount(rendered.map_or(0, Vec::len)),
                });
            }
            let Some((stable, rendered)) = stable.zip(rendered) else {
                continue;
            };
            for line in &stable.lines {
                if !line.is_unchanged_in(rendered) {
                    changes.insert(Change {
                        field: field.clone(),
                        kind: ChangeKind::Line(line.clone()),
                    });
                }
            }
        }
        changes
    }

    /// Whether `field` is in the same map as an unstable field. A map in which one key has come and
    /// gone may have random keys.
    fn may_have_random_key(&self, field: &str) -> bool {
        self.unstable_fields
            .iter()
            .any(|unstable| parent(unstable) == parent(field))
    }
}

/// Returns the identifier of the map or document that holds `field`.
fn parent(field: &str) -> Option<&str> {
    let end = field.rfind(['.', ' '])?;
    Some(&field[..end])
}
