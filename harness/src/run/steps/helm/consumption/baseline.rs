//! Tells a render that differs because of its values from one that differs by chance or by the clock.

use std::collections::{BTreeMap, BTreeSet};

use crate::util::json::{helm_path, leaves};

/// Every line of every value in a render, by the template, document and field that holds it.
pub struct Facts(BTreeMap<String, Vec<String>>);

impl Facts {
    pub fn of(render: &str) -> Self {
        let (mut facts, mut counts) = (BTreeMap::new(), BTreeMap::<&str, usize>::new());
        // A document is not known by its name, which may be random.
        for document in render.split("---\n# Source: ").skip(1) {
            let (template, text) = document.split_once('\n').unwrap_or_default();
            let number = *counts
                .entry(template)
                .and_modify(|count| *count += 1)
                .or_default();
            for (path, leaf) in crate::util::yaml::json_documents(text)
                .iter()
                .flat_map(leaves)
            {
                let (field, text) = (
                    helm_path(&path),
                    leaf.as_str().map_or_else(|| leaf.to_string(), String::from),
                );
                // A checksum of the values changes with any of them, whether or not it is used.
                let is_a_checksum = field.contains("annotations.")
                    && text.len() >= 32
                    && text.chars().all(|c| c.is_ascii_hexdigit());
                facts.insert(
                    format!("{template} {number} {field}"),
                    if is_a_checksum {
                        vec![]
                    } else {
                        text.split('\n').map(String::from).collect()
                    },
                );
            }
        }
        Self(facts)
    }
}

/// What all renders of the same values have in common: each field's number of lines, and those lines that never vary.
pub struct Baseline {
    steady: BTreeMap<String, (usize, Vec<(usize, String)>)>,
    /// The fields that are not always there, or not always as long.
    unsteady: BTreeSet<String>,
}

impl Baseline {
    pub fn of(render: &Facts) -> Self {
        let steady = render
            .0
            .iter()
            .map(|(field, lines)| {
                (
                    field.clone(),
                    (lines.len(), lines.iter().cloned().enumerate().collect()),
                )
            })
            .collect();
        Self {
            steady,
            unsteady: BTreeSet::new(),
        }
    }

    /// Forgets whatever another render of the same values does not share.
    pub fn add(&mut self, render: &Facts) {
        for (field, ..) in self.changes(render) {
            match (self.steady.get_mut(&field), render.0.get(&field)) {
                (Some((count, lines)), Some(own)) if *count == own.len() => {
                    lines.retain(|(index, line)| own.get(*index) == Some(line))
                }
                _ => {
                    self.steady.remove(&field);
                    self.unsteady.insert(field);
                }
            }
        }
    }

    /// A map that has had one key come and go may have random keys.
    fn is_unsteady(&self, field: &str) -> bool {
        let parent = |field: &'_ str| field.rfind(['.', ' ']).map(|end| field[..end].to_owned());
        self.unsteady
            .iter()
            .any(|other| parent(other) == parent(field))
    }

    /// Each steady line that differs, with its number, and each field whose length differs, with its length.
    pub fn changes(&self, render: &Facts) -> BTreeSet<(String, Option<String>, usize)> {
        let mut changes = BTreeSet::new();
        for field in self
            .steady
            .keys()
            .chain(render.0.keys().filter(|field| !self.is_unsteady(field)))
        {
            let (before, now) = (self.steady.get(field), render.0.get(field));
            if before.map(|(count, _)| *count) != now.map(Vec::len) {
                changes.insert((field.clone(), None, now.map_or(0, Vec::len)));
            }
            let lost = before
                .into_iter()
                .flat_map(|(_, lines)| lines)
                .filter(|(index, line)| now.is_some_and(|now| now.get(*index) != Some(line)));
            changes.extend(lost.map(|(index, line)| (field.clone(), Some(line.clone()), *index)));
        }
        changes
    }
}
