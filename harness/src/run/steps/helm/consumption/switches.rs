//! Shows with a few renders that a chart reads many switches, by group testing.
//!
//! Each render flips one group of switches, and each switch belongs to its own combination of half
//! of the groups. A change that appears in exactly those groups was caused by that switch. This can
//! only show that a switch is read, so the others still have to be flipped one at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::future::try_join_all;

use super::Chart;
use super::baseline::{Change, ChangeKind, RenderedFields};
use super::leaf::{Leaf, Override};
use super::tracer::Tracer;
use crate::util::error::Result;
use crate::util::json::helm_path;

/// Up to this many switches, one render for each costs no more than the groups would.
const MAX_SWITCHES_TO_FLIP_SINGLY: usize = 6;
/// The numbers of groups to choose from.
const GROUP_COUNTS: Range<u32> = 4..16;

/// A set of groups, in which bit `n` stands for group `n`.
type GroupMask = u32;

/// Returns the switches that group testing can't show to be read.
pub async fn find_untraced<'l>(
    tracer: &Tracer<'_, impl Chart>,
    switches: Vec<Leaf<'l>>,
) -> Result<Vec<Leaf<'l>>> {
    let Some(group_count) = choose_group_count(switches.len()) else {
        return Ok(switches);
    };
    let masks: Vec<GroupMask> = half_masks(group_count).take(switches.len()).collect();

    let rendering =
        (0..group_count).map(|group| tracer.render_with(flip_group(&switches, &masks, group)));
    let renders = try_join_all(rendering).await?;

    let mut groups_by_change: BTreeMap<Change, GroupMask> = BTreeMap::new();
    for (group, render) in renders.into_iter().enumerate() {
        // If the chart refuses one group, no combination of groups can be trusted.
        let Some(render) = render else {
            return Ok(switches);
        };
        for change in tracer.baseline.changes(&RenderedFields::parse(&render)) {
            *groups_by_change.entry(change).or_default() |= 1 << group;
        }
    }

    let mut untraced = Vec::new();
    for (switch, mask) in switches.into_iter().zip(masks) {
        // Switches that act together could mimic another one's groups by chance, so the change must
        // also mention the switch's name.
        let names = distinctive_names(&switch);
        let is_traced = groups_by_change
            .iter()
            .any(|(change, groups)| *groups == mask && mentions_any(change, &names));
        if !is_traced {
            untraced.push(switch);
        }
    }
    Ok(untraced)
}

/// Returns the fewest groups that give each switch its own combination, or `None` if there are too
/// few or too many switches for group testing.
fn choose_group_count(switch_count: usize) -> Option<u32> {
    if switch_count <= MAX_SWITCHES_TO_FLIP_SINGLY {
        return None;
    }
    let mut group_counts = GROUP_COUNTS;
    group_counts.find(|&group_count| half_masks(group_count).count() >= switch_count)
}

/// Iterates over all ways to choose half of the groups.
fn half_masks(group_count: u32) -> impl Iterator<Item = GroupMask> {
    (0..1_u32 << group_count).filter(move |mask| mask.count_ones() == group_count / 2)
}

/// Returns the overrides that flip the switches in `group`. Each switch has an item in `masks`.
fn flip_group<'a>(switches: &'a [Leaf<'_>], masks: &[GroupMask], group: u32) -> Vec<Override<'a>> {
    let mut overrides = Vec::new();
    for (switch, &mask) in switches.iter().zip(masks) {
        if mask & (1 << group) != 0 {
            overrides.push(switch.flip());
        }
    }
    overrides
}

/// Returns the last two keys of the switch's path in lower case, except for the generic `enabled`.
fn distinctive_names(switch: &Leaf) -> Vec<String> {
    let last_keys = switch.path.iter().rev().take(2);
    last_keys
        .map(|key| helm_path(std::slice::from_ref(key)).to_lowercase())
        .filter(|name| name != "enabled")
        .collect()
}

/// Whether the changed field or line contains one of `names`, once it is in lower case and has no
/// `-` or `_`.
fn mentions_any(change: &Change, names: &[String]) -> bool {
    let contains_name = |text: &str| {
        let normalized = text.to_lowercase().replace(['-', '_'], "");
        names.iter().any(|name| normalized.contains(name))
    };
    match &change.kind {
        ChangeKind::LineCount(_) => contains_name(&change.field),
        ChangeKind::Line(line) => contains_name(&change.field) || contains_name(&line.text),
    }
}
