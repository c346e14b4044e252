//! Explains the values that a chart does not read.
//!
//! It groups them under the shortest paths that name them, and finds the switch that would make the
//! chart read them or the name that the user may have meant.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Chart;
use super::guards::{Switch, find_guarding_switches, string_switches_near, switches_near};
use super::leaf::{Leaf, Override};
use super::tracer::Tracer;
use crate::util::error::Result;
use crate::util::json::{self, Key};
use crate::util::text::nearest;

/// A value, or a whole tree of values, that the chart does not read.
#[derive(Debug, PartialEq)]
pub struct Unread {
    /// The shortest path that holds only unread values and that the chart's defaults lack. If there
    /// is no such path, it is that of the value itself.
    pub path: Vec<Key>,
    /// The full path of each unread value.
    pub leaves: Vec<Vec<Key>>,
    /// The switches that keep the chart from reading the values.
    pub switches: Vec<Switch>,
    /// Whether a template names the values.
    pub is_mentioned: bool,
    /// A value of the chart that `path` may be a misspelling of.
    pub similar: Option<Vec<Key>>,
}

/// Groups and explains the `unread` leaves. `given` has all of the user's leaves, read or not.
pub async fn explain(
    tracer: &Tracer<'_, impl Chart>,
    given: &[Leaf<'_>],
    unread: &[Leaf<'_>],
) -> Result<Vec<Unread>> {
    if unread.is_empty() {
        return Ok(Vec::new());
    }
    let computed = tracer.chart.computed_values().await?;
    let defaults = defaults_with_subcharts(tracer, &computed);
    let templates = tracer.chart.templates();
    let all_switches = find_switches(tracer, &computed, &defaults, &templates, unread).await?;

    let mut groups: BTreeMap<_, Vec<Vec<Key>>> = BTreeMap::new();
    for (leaf, switches) in unread.iter().zip(all_switches) {
        let path = shortest_unread_path(&leaf.path, &defaults, given, unread);
        let leaves = groups
            .entry((path, switches, leaf.is_mentioned_in(&templates)))
            .or_default();
        leaves.push(leaf.path.clone());
    }

    let explained = groups
        .into_iter()
        .map(|((path, switches, is_mentioned), leaves)| Unread {
            similar: find_similar_path(&defaults, &path),
            path,
            leaves,
            switches,
            is_mentioned,
        });
    Ok(explained.collect())
}

/// Returns the defaults of the chart and of its subcharts. A computed value that the user did not
/// give must be one of those.
fn defaults_with_subcharts(tracer: &Tracer<'_, impl Chart>, computed: &Value) -> Value {
    let mut defaults = tracer.chart.defaults().clone();
    for (path, value) in json::leaves(computed) {
        if json::get(tracer.values, &path).is_none() {
            json::set(&mut defaults, &path, value.clone());
        }
    }
    defaults
}

/// Returns the [`Unread::path`] for the unread value at `path`.
fn shortest_unread_path(
    path: &[Key],
    defaults: &Value,
    given: &[Leaf<'_>],
    unread: &[Leaf<'_>],
) -> Vec<Key> {
    for length in 1..path.len() {
        let prefix = &path[..length];
        if json::get(defaults, prefix).is_some() {
            continue;
        }
        let holds_only_unread = given
            .iter()
            .filter(|leaf| leaf.path.starts_with(prefix))
            .all(|leaf| unread.iter().any(|other| other.path == leaf.path));
        if holds_only_unread {
            return prefix.to_vec();
        }
    }
    path.to_vec()
}

/// Returns, for each unread leaf, the switches that keep the chart from reading it.
async fn find_switches(
    tracer: &Tracer<'_, impl Chart>,
    computed: &Value,
    defaults: &Value,
    templates: &str,
    unread: &[Leaf<'_>],
) -> Result<Vec<Vec<Switch>>> {
    let printed = render_with_everything_on(tracer, computed, unread).await?;
    let mut found: Vec<Vec<Switch>> = Vec::new();
    for (index, leaf) in unread.iter().enumerate() {
        // A search takes many renders, so a value that shows no sign of being known gets none.
        let may_be_read = leaf.is_mentioned_in(templates)
            || json::get(defaults, &leaf.path).is_some()
            || printed
                .as_ref()
                .is_none_or(|render| leaf.marker_appears_in(render));
        // The items of one list share their switches.
        let sibling = unread[..index]
            .iter()
            .zip(&found)
            .rfind(|(other, _)| are_in_same_list(leaf, other));

        let switches = switches_near(computed, &leaf.path);
        let mut guarding = match sibling {
            Some((_, known)) => known.clone(),
            None if may_be_read => find_guarding_switches(tracer, &switches, leaf).await?,
            None => Vec::new(),
        };
        if guarding.is_empty() {
            guarding.extend(find_feature_switch(&leaf.path, &switches, defaults).cloned());
        }
        if guarding.is_empty() && sibling.is_none() && may_be_read {
            let strings = string_switches_near(computed, &leaf.path, templates);
            guarding = find_guarding_switches(tracer, &strings, leaf).await?;
        }
        found.push(guarding);
    }
    Ok(found)
}

fn are_in_same_list(a: &Leaf<'_>, b: &Leaf<'_>) -> bool {
    let list_end = a.path.iter().position(|key| matches!(key, Key::Index(_)));
    list_end.is_some_and(|end| b.path.starts_with(&a.path[..end]))
}

/// Renders the chart with every switch on, and with markers in place of the `unread` values.
async fn render_with_everything_on(
    tracer: &Tracer<'_, impl Chart>,
    computed: &Value,
    unread: &[Leaf<'_>],
) -> Result<Option<String>> {
    let switches = switches_near(computed, &[]);
    let turn_on = switches.iter().map(|switch| Override {
        path: &switch.path,
        value: Value::Bool(true),
    });
    let overrides = turn_on.chain(unread.iter().map(Leaf::set_to_marker));
    tracer.render_with(overrides.collect()).await
}

/// Finds a disabled switch named `enabled` in one of the maps that hold the value at `path`.
///
/// A value that is never printed shows no marker, even with its feature on. If the chart has a
/// default for it, though, its place in the defaults says which feature it belongs to.
fn find_feature_switch<'a>(
    path: &[Key],
    switches: &'a [Switch],
    defaults: &Value,
) -> Option<&'a Switch> {
    let switch = switches
        .iter()
        .filter(|switch| switch.is_off())
        .find(|switch| {
            let Some((Key::Field(name), feature)) = switch.path.split_last() else {
                return false;
            };
            name == "enabled" && path.starts_with(feature)
        })?;
    let has_default = json::get(defaults, path).is_some();
    has_default.then_some(switch)
}

/// Finds a default whose path differs from `path` only by a misspelling of the last key.
fn find_similar_path(defaults: &Value, path: &[Key]) -> Option<Vec<Key>> {
    let (Key::Field(name), parent) = path.split_last()? else {
        return None;
    };
    let siblings = json::get(defaults, parent)?.as_object()?;
    if siblings.contains_key(name) {
        return None;
    }

    let similar_name = nearest(name, siblings.keys().map(String::as_str))?;
    let mut similar_path = parent.to_vec();
    similar_path.push(Key::Field(similar_name.into()));
    Some(similar_path)
}
