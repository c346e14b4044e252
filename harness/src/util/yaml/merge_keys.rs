//! Resolves YAML's merge key, `<<`, which copies the entries of other maps into a map.
//!
//! As in kubectl, whichever of a written key and a `<<` comes later wins.

use std::collections::HashSet;

use super::Problem;
use super::node::{Value, YamlNode};

struct Entry {
    key: YamlNode,
    value: YamlNode,
    /// Whether the entry was copied by a `<<`, rather than written in this map.
    is_merged: bool,
}

/// Pairs up the alternating keys and values of a map, and expands its merge keys.
pub fn resolve_entries(children: Vec<YamlNode>) -> Result<Vec<(YamlNode, YamlNode)>, Problem> {
    let mut entries = vec![];
    let mut children = children.into_iter();
    while let Some(key) = children.next()
        && let Some(value) = children.next()
    {
        if is_merge_key(&key) {
            push_merged_entries(&mut entries, &value)?;
        } else {
            entries.push(Entry {
                key,
                value,
                is_merged: false,
            });
        }
    }

    if entries.iter().any(|entry| entry.is_merged) {
        remove_overridden(&mut entries);
    }
    Ok(entries
        .into_iter()
        .map(|entry| (entry.key, entry.value))
        .collect())
}

fn is_merge_key(key: &YamlNode) -> bool {
    matches!(&key.value, Value::Plain(text) if text == "<<")
}

/// Appends the entries of `maps`, which is the value of a `<<`.
fn push_merged_entries(entries: &mut Vec<Entry>, maps: &YamlNode) -> Result<(), Problem> {
    // The first map in a list takes precedence, so its entries must come last.
    for map in maps.items().iter().rev() {
        if !map.is_map() {
            return Err(Problem::at(&map.span, "`<<` takes a map or a list of maps"));
        }
        for (key, value) in map.entries() {
            entries.push(Entry {
                key: key.clone(),
                value: value.clone(),
                is_merged: true,
            });
        }
    }
    Ok(())
}

/// Removes each entry that a later one overrides, if either of the two was merged.
///
/// Overriding is the purpose of a merge, so only keys that were written twice stay as duplicates.
fn remove_overridden(entries: &mut Vec<Entry>) {
    let mut later_written_keys = HashSet::new();
    let mut later_merged_keys = HashSet::new();

    entries.reverse();
    entries.retain(|entry| {
        let name = entry.key.text().map(String::from);
        let is_overridden = later_merged_keys.contains(&name)
            || (entry.is_merged && later_written_keys.contains(&name));
        if entry.is_merged {
            later_merged_keys.insert(name);
        } else {
            later_written_keys.insert(name);
        }
        !is_overridden
    });
    entries.reverse();
}
