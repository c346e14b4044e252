//! Finds the switches that keep a chart from reading a value.
//!
//! A value is read under some switches if changing it makes a difference once they are flipped. That
//! covers a value that is only tested, such as one in a guard that fails the render.

use std::cmp::Reverse;

use futures::future::try_join_all;
use serde_json::Value;

use super::Chart;
use super::baseline::{Baseline, RenderedFields};
use super::leaf::{Leaf, Override, template_actions};
use super::tracer::Tracer;
use crate::model::observation::Flip;
use crate::util::error::Result;
use crate::util::json::{self, Key};

/// The greatest number of switches that are flipped one at a time, nearest first.
const MAX_SWITCHES_TO_TRY: usize = 24;

/// The same for strings, which are tried only if no boolean is to blame.
const MAX_STRINGS_TO_TRY: usize = 8;

/// The words of a template action that makes a choice.
const CHOICE_WORDS: [&str; 5] = ["if", "with", "default", "coalesce", "ternary"];

/// One of a release's values that may decide whether another is read, with a way to change it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Switch {
    pub path: Vec<Key>,
    pub flip: Flip,
}

impl Switch {
    pub fn is_off(&self) -> bool {
        self.flip == Flip::TurnOn
    }

    fn flip(&self) -> Override<'_> {
        let value = match &self.flip {
            Flip::TurnOn => true.into(),
            Flip::TurnOff => false.into(),
            Flip::Clear => "".into(),
            Flip::Fill => "landfall".into(),
            Flip::SetTo(text) => text.as_str().into(),
        };
        Override {
            path: &self.path,
            value,
        }
    }
}

/// Returns the booleans that are not in a list, nearest to `path` first, and those that are off
/// before those that are on.
pub fn switches_near(computed: &Value, path: &[Key]) -> Vec<Switch> {
    find_near(computed, path, |leaf| match leaf.value.as_bool() {
        Some(true) => vec![Flip::TurnOff],
        Some(false) => vec![Flip::TurnOn],
        None => Vec::new(),
    })
}

/// Returns the strings nearest to `path` on which `templates` base a choice.
pub fn string_switches_near(computed: &Value, path: &[Key], templates: &str) -> Vec<Switch> {
    let choices: String = template_actions(templates)
        .filter(|action| {
            action
                .split([' ', '('])
                .any(|word| CHOICE_WORDS.contains(&word))
        })
        .map(|action| format!("{{{{{action}}}}}"))
        .collect();

    let mut switches = find_near(computed, path, |leaf| {
        let Some(text) = leaf
            .value
            .as_str()
            .filter(|_| leaf.is_mentioned_in(&choices))
        else {
            return Vec::new();
        };
        let first = if text.is_empty() {
            Flip::Fill
        } else {
            Flip::Clear
        };
        let literals = leaf
            .compared_literals(&choices)
            .into_iter()
            .map(Flip::SetTo);
        [first].into_iter().chain(literals).collect()
    });
    switches.truncate(MAX_STRINGS_TO_TRY);
    switches
}

fn find_near(computed: &Value, path: &[Key], flips_of: impl Fn(&Leaf) -> Vec<Flip>) -> Vec<Switch> {
    let mut switches = Vec::new();
    for (own_path, value) in json::leaves(computed) {
        if own_path == path || own_path.iter().any(|key| matches!(key, Key::Index(_))) {
            continue;
        }
        let leaf = Leaf {
            path: own_path,
            value,
            marker: Value::Null,
        };
        switches.extend(flips_of(&leaf).into_iter().map(|flip| Switch {
            path: leaf.path.clone(),
            flip,
        }));
    }
    switches.sort_by_key(|switch| {
        let shared = switch
            .path
            .iter()
            .zip(path)
            .take_while(|(a, b)| a == b)
            .count();
        (Reverse(shared), !switch.is_off(), switch.path.len())
    });
    switches
}

/// Returns the fewest of `switches` that make the chart read `leaf` once they are flipped. The list
/// is empty if none were found.
pub async fn find_guarding_switches(
    tracer: &Tracer<'_, impl Chart>,
    switches: &[Switch],
    leaf: &Leaf<'_>,
) -> Result<Vec<Switch>> {
    let nearest = &switches[..switches.len().min(MAX_SWITCHES_TO_TRY)];
    // Two at a time keep the cores busy, and the first is nearly always the one.
    for pair in nearest.chunks(2) {
        let tries = pair
            .iter()
            .map(|switch| is_read_with(tracer, std::slice::from_ref(switch), leaf));
        if let Some(index) = try_join_all(tries)
            .await?
            .iter()
            .position(|is_read| *is_read)
        {
            return Ok(vec![pair[index].clone()]);
        }
    }

    let mut needed: Vec<Switch> = nearest.iter().filter(|own| own.is_off()).cloned().collect();
    if needed.len() < 2 || !is_read_with(tracer, &needed, leaf).await? {
        return Ok(Vec::new());
    }
    for index in (0..needed.len()).rev() {
        let left_out = needed.remove(index);
        if !is_read_with(tracer, &needed, leaf).await? {
            needed.insert(index, left_out);
        }
    }
    Ok(needed)
}

/// Whether changing `leaf` makes a difference while `switches` are flipped.
async fn is_read_with(
    tracer: &Tracer<'_, impl Chart>,
    switches: &[Switch],
    leaf: &Leaf<'_>,
) -> Result<bool> {
    let render = async |value: Option<Value>| {
        let flips = switches.iter().map(Switch::flip);
        let overrides = flips.chain(value.map(|value| leaf.set_to(value)));
        tracer.render_with(overrides.collect()).await
    };

    let unchanged = render(None).await?;
    for value in leaf.other_values() {
        let changed = render(Some(value)).await?;
        let Some((unchanged, changed)) = unchanged.as_ref().zip(changed.as_ref()) else {
            if unchanged.is_some() != changed.is_some() {
                return Ok(true);
            }
            continue;
        };
        if unchanged == changed {
            continue;
        }
        // What the switches turn on may be random, or hold a hash of all the values.
        let mut baseline = Baseline::new(&RenderedFields::parse(unchanged));
        let flips = switches.iter().map(Switch::flip).collect();
        if let Some(sample) = tracer.render_with_unknown_value(flips).await? {
            baseline.add_sample(&RenderedFields::parse(&sample));
        }
        if !baseline.changes(&RenderedFields::parse(changed)).is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}
