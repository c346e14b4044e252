//! Says of values that a chart does not read whether a switch would make it read them, and names them briefly.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Chart, Leaf, Trial};
use crate::util::error::Result;
use crate::util::json::{self, Key};
use crate::util::text::nearest;

/// How many switches that are off are tried, nearest first.
const MAX_SWITCHES: usize = 24;

#[derive(Debug, PartialEq)]
pub struct Unread {
    /// The shortest path that holds only unread values and that the chart's defaults lack.
    pub path: Vec<Key>,
    pub leaves: Vec<Vec<Key>>,
    /// The switch that is off, and whose feature would read it.
    pub switch: Option<Vec<Key>>,
    /// A value of the chart's that it may be a misspelling of.
    pub similar: Option<Vec<Key>>,
}

pub async fn explain(
    trial: &Trial<'_, impl Chart>,
    all: &[Leaf<'_>],
    unread: &[Leaf<'_>],
) -> Result<Vec<Unread>> {
    if unread.is_empty() {
        return Ok(vec![]);
    }
    let mut known = trial.chart.defaults().clone();
    let computed = trial.chart.computed_values().await?;
    // What the computed values have and the user did not give is a default of a subchart.
    for (path, value) in json::leaves(&computed)
        .into_iter()
        .filter(|(path, _)| json::get(trial.values, path).is_none())
    {
        json::set(&mut known, &path, value.clone());
    }
    let switches = switches_for(trial, &computed, &known, unread).await?;
    let is_unread = |leaf: &Leaf| unread.iter().any(|other| other.path == leaf.path);
    let mut groups: BTreeMap<_, Vec<Vec<Key>>> = BTreeMap::new();
    for (leaf, switch) in unread.iter().zip(switches) {
        let is_whole = |start: &[Key]| {
            json::get(&known, start).is_none()
                && all
                    .iter()
                    .filter(|other| other.path.starts_with(start))
                    .all(is_unread)
        };
        let start = (1..leaf.path.len())
            .map(|length| &leaf.path[..length])
            .find(|start| is_whole(start));
        groups
            .entry((start.unwrap_or(&leaf.path).to_vec(), switch))
            .or_default()
            .push(leaf.path.clone());
    }
    Ok(groups
        .into_iter()
        .map(|((path, switch), leaves)| Unread {
            similar: similar(&known, &path),
            path,
            leaves,
            switch,
        })
        .collect())
}

async fn switches_for(
    trial: &Trial<'_, impl Chart>,
    computed: &Value,
    known: &Value,
    unread: &[Leaf<'_>],
) -> Result<Vec<Option<Vec<Key>>>> {
    let shared = |a: &[Key], b: &[Key]| a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let is_in_maps = |path: &[Key]| path.iter().all(|key| matches!(key, Key::Field(_)));
    let mut off: Vec<Vec<Key>> = json::leaves(computed)
        .into_iter()
        .filter(|(path, value)| **value == false && is_in_maps(path))
        .map(|(path, _)| path)
        .collect();
    off.sort_by_cached_key(|path| {
        (
            std::cmp::Reverse(unread.iter().map(|leaf| shared(path, &leaf.path)).max()),
            path.len(),
        )
    });
    let with_markers = async |switches: &[Vec<Key>]| {
        let markers = unread
            .iter()
            .map(|leaf| (&leaf.path[..], leaf.marker.clone()));
        trial
            .render_with(
                markers
                    .chain(switches.iter().map(|path| (&path[..], json!(true))))
                    .collect::<Vec<_>>(),
            )
            .await
    };
    let is_worth_trying = with_markers(&off)
        .await?
        .is_none_or(|render| unread.iter().any(|leaf| leaf.shows_in(&render)));
    let tried = &off[..if is_worth_trying {
        off.len().min(MAX_SWITCHES)
    } else {
        0
    }];
    let renders = try_join_all(tried.chunks(1).map(with_markers)).await?;
    let switch_for = |leaf: &Leaf| {
        let shown = tried
            .iter()
            .zip(&renders)
            .find(|(_, render)| render.as_ref().is_some_and(|render| leaf.shows_in(render)))
            .map(|(path, _)| path);
        // A value that is never printed shows no marker, but the chart's defaults say that it is the feature's.
        let is_above = |path: &&Vec<Key>| {
            **path != leaf.path
                && path.split_last().is_some_and(|(last, start)| {
                    *last == Key::Field("enabled".into()) && leaf.path.starts_with(start)
                })
        };
        shown
            .or_else(|| {
                off.iter()
                    .find(is_above)
                    .filter(|_| json::get(known, &leaf.path).is_some())
            })
            .cloned()
    };
    Ok(unread.iter().map(switch_for).collect())
}

fn similar(known: &Value, path: &[Key]) -> Option<Vec<Key>> {
    let (Key::Field(name), parent) = path.split_last()? else {
        return None;
    };
    let siblings = json::get(known, parent)?
        .as_object()
        .filter(|siblings| !siblings.contains_key(name))?;
    Some(
        [
            parent,
            &[Key::Field(
                nearest(name, siblings.keys().map(String::as_str))?.into(),
            )],
        ]
        .concat(),
    )
}

/// The quoted words that stand in a template's actions together with a value's name.
pub fn compared_with(templates: &str, leaf: &Leaf) -> Vec<String> {
    let (Some(Key::Field(name)), Some(own)) = (leaf.path.last(), leaf.value.as_str()) else {
        return vec![];
    };
    let actions = templates
        .split("{{")
        .filter_map(|rest| rest.split("}}").next())
        .filter(|action| action.contains(&format!(".{name}")));
    let words: std::collections::BTreeSet<&str> = actions
        .flat_map(|action| action.split('"').skip(1).step_by(2))
        .filter(|word| *word != own)
        .collect();
    words.into_iter().take(8).map(String::from).collect()
}
