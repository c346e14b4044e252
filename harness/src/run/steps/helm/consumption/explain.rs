//! Explains the values that a chart does not read.
//!
//! It groups them under the shortest paths that name them, and finds the switch that would make the
//! chart read them or the name that the user may have meant.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde_json::Value;

use super::Chart;
use super::leaf::{Leaf, Override};
use super::tracer::Tracer;
use crate::util::error::Result;
use crate::util::json::{self, Key};
use crate::util::text::nearest;

/// The greatest number of disabled switches that are turned on one at a time, nearest first.
const MAX_SWITCHES_TO_TRY: usize = 24;

/// A value, or a whole tree of values, that the chart does not read.
#[derive(Debug, PartialEq)]
pub struct Unread {
    /// The shortest path that holds only unread values and that the chart's defaults lack. If there
    /// is no such path, it is that of the value itself.
    pub path: Vec<Key>,
    /// The full path of each unread value.
    pub leaves: Vec<Vec<Key>>,
    /// The switch that is off, and whose feature would read the values.
    pub switch: Option<Vec<Key>>,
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
    let switches = find_enabling_switches(tracer, &computed, &defaults, unread).await?;

    let mut groups: BTreeMap<_, Vec<Vec<Key>>> = BTreeMap::new();
    for (leaf, switch) in unread.iter().zip(switches) {
        let path = shortest_unread_path(&leaf.path, &defaults, given, unread);
        let leaves = groups.entry((path, switch)).or_default();
        leaves.push(leaf.path.clone());
    }

    let explained = groups.into_iter().map(|((path, switch), leaves)| Unread {
        similar: find_similar_path(&defaults, &path),
        path,
        leaves,
        switch,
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

/// Returns, for each unread leaf, the disabled switch that would make the chart read it, if any.
async fn find_enabling_switches(
    tracer: &Tracer<'_, impl Chart>,
    computed: &Value,
    defaults: &Value,
    unread: &[Leaf<'_>],
) -> Result<Vec<Option<Vec<Key>>>> {
    let disabled = disabled_switches(computed, unread);
    let renders = render_with_each_switch(tracer, &disabled, unread).await?;

    let mut switches = Vec::new();
    for leaf in unread {
        let revealing_render = renders.iter().position(|render| {
            render
                .as_deref()
                .is_some_and(|render| leaf.marker_appears_in(render))
        });
        let switch = match revealing_render {
            Some(index) => disabled.get(index),
            None => find_feature_switch(&leaf.path, &disabled, defaults),
        };
        switches.push(switch.cloned());
    }
    Ok(switches)
}

/// Returns the paths of the switches that are off and not in a list, nearest to an unread leaf
/// first.
fn disabled_switches(computed: &Value, unread: &[Leaf<'_>]) -> Vec<Vec<Key>> {
    let mut disabled = Vec::new();
    for (path, value) in json::leaves(computed) {
        let is_in_list = path.iter().any(|key| matches!(key, Key::Index(_)));
        if value.as_bool() == Some(false) && !is_in_list {
            disabled.push(path);
        }
    }

    disabled.sort_by_cached_key(|path| {
        let shared_length = unread
            .iter()
            .map(|leaf| common_prefix_length(path, &leaf.path))
            .max();
        (Reverse(shared_length), path.len())
    });
    disabled
}

fn common_prefix_length(left: &[Key], right: &[Key]) -> usize {
    left.iter()
        .zip(right)
        .take_while(|(left, right)| left == right)
        .count()
}

/// Turns on the first of the `disabled` switches one at a time, and returns their renders in the
/// same order. Returns none at all if no marker appears even with every switch on.
async fn render_with_each_switch(
    tracer: &Tracer<'_, impl Chart>,
    disabled: &[Vec<Key>],
    unread: &[Leaf<'_>],
) -> Result<Vec<Option<String>>> {
    if let Some(render) = render_with_switches(tracer, disabled, unread).await?
        && !unread.iter().any(|leaf| leaf.marker_appears_in(&render))
    {
        return Ok(Vec::new());
    }

    let renders = disabled
        .iter()
        .take(MAX_SWITCHES_TO_TRY)
        .map(|switch| render_with_switches(tracer, std::slice::from_ref(switch), unread));
    try_join_all(renders).await
}

/// Renders the chart with `switches` turned on, and with markers in place of the `unread` values.
async fn render_with_switches(
    tracer: &Tracer<'_, impl Chart>,
    switches: &[Vec<Key>],
    unread: &[Leaf<'_>],
) -> Result<Option<String>> {
    let mut overrides: Vec<Override> = unread.iter().map(Leaf::set_to_marker).collect();
    for path in switches {
        overrides.push(Override {
            path,
            value: Value::Bool(true),
        });
    }
    tracer.render_with(overrides).await
}

/// Finds a disabled switch named `enabled` in one of the maps that hold the value at `path`.
///
/// A value that is never printed shows no marker, even with its feature on. If the chart has a
/// default for it, though, its place in the defaults says which feature it belongs to.
fn find_feature_switch<'a>(
    path: &[Key],
    disabled: &'a [Vec<Key>],
    defaults: &Value,
) -> Option<&'a Vec<Key>> {
    let switch = disabled.iter().find(|switch| {
        let Some((Key::Field(name), feature)) = switch.split_last() else {
            return false;
        };
        name == "enabled" && path.starts_with(feature) && switch.as_slice() != path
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
