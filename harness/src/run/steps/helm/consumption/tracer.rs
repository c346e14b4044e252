//! Renders a chart with some of its values changed, to learn which of them make a difference.
//!
//! A chart that refuses a changed value has read it.

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::baseline::{Baseline, RenderedFields};
use super::leaf::{Leaf, Override};
use super::{Chart, Render, switches};
use crate::util::error::{Error, Result};
use crate::util::json::{self, Key};

/// How many more times a chart is rendered once it has shown random output, so that a coin toss is
/// not mistaken for a change.
const NOISE_SAMPLES: usize = 4;
/// A group of up to this many values is split into single values. A larger group is halved.
const MAX_GROUP_TO_TEST_SINGLY: usize = 8;

/// A chart, the values that it was installed with, and what it renders with them.
pub struct Tracer<'a, C> {
    pub chart: &'a C,
    pub values: &'a Value,
    /// The first render with the unchanged values.
    pub original_render: String,
    pub baseline: Baseline,
}

impl<'a, C: Chart> Tracer<'a, C> {
    /// Renders `chart` once with the unchanged `values`, as the baseline.
    pub async fn new(chart: &'a C, values: &'a Value) -> Result<Self> {
        let original_render = render_as_installed(chart, values).await?;
        let baseline = Baseline::new(&RenderedFields::parse(&original_render));
        Ok(Self {
            chart,
            values,
            original_render,
            baseline,
        })
    }

    /// Renders the chart with the unchanged values.
    pub async fn render_again(&self) -> Result<RenderedFields> {
        let render = render_as_installed(self.chart, self.values).await?;
        Ok(RenderedFields::parse(&render))
    }

    /// Renders the chart with some values changed. Returns `None` if the chart refuses them.
    pub async fn render_with(&self, overrides: Vec<Override<'_>>) -> Result<Option<String>> {
        let mut values = self.values.clone();
        for Override { path, value } in overrides {
            json::set(&mut values, path, value);
        }
        match self.chart.render(&values).await? {
            Render::Manifests(manifests) => Ok(Some(manifests)),
            Render::Refused(_) => Ok(None),
        }
    }

    /// Like [`Self::render_with`], but also sets a value that no chart knows.
    pub async fn render_with_unknown_value(
        &self,
        overrides: Vec<Override<'_>>,
    ) -> Result<Option<String>> {
        let path = [Key::Field("landfallUnknownValue".into())];
        let mut all = vec![Override {
            path: &path,
            value: json!("x"),
        }];
        all.extend(overrides);
        self.render_with(all).await
    }

    /// Removes from the baseline whatever changes with a value that no chart knows. That can only
    /// be a hash of all the values, or noise.
    pub async fn ignore_hashes_of_values(&mut self) -> Result<()> {
        let render = self.render_with_unknown_value(Vec::new()).await?;
        if let Some(render) = render {
            self.baseline.add_sample(&RenderedFields::parse(&render));
        }
        Ok(())
    }

    /// Removes from the baseline whatever varies among a few more renders of the unchanged values.
    pub async fn sample_noise(&mut self) -> Result<()> {
        let samples = try_join_all((0..NOISE_SAMPLES).map(|_| self.render_again())).await?;
        for sample in &samples {
            self.baseline.add_sample(sample);
        }
        Ok(())
    }

    /// Returns the leaves that the chart can't be shown to print. A leaf is printed if its value is
    /// in the original render, and its marker appears when it replaces the value.
    pub async fn find_unprinted<'l>(&self, leaves: &[Leaf<'l>]) -> Result<Vec<Leaf<'l>>> {
        let (candidates, mut unprinted): (Vec<Leaf>, Vec<Leaf>) = leaves
            .iter()
            .cloned()
            .partition(|leaf| leaf.value_appears_in(&self.original_render));
        if candidates.is_empty() {
            return Ok(unprinted);
        }

        let mut groups = vec![candidates];
        while let Some(mut group) = groups.pop() {
            let markers = group.iter().map(Leaf::set_to_marker).collect();
            let render = self.render_with(markers).await?;
            if let Some(render) = render {
                group.retain(|leaf| !leaf.marker_appears_in(&render));
                unprinted.extend(group);
            } else if group.len() > 1 {
                // The group is halved until each marker that the chart refuses is alone.
                let second_half = group.split_off(group.len() / 2);
                groups.push(second_half);
                groups.push(group);
            }
        }
        Ok(unprinted)
    }

    /// Returns the leaves for which no other value was found that changes the render.
    pub async fn find_unread<'l>(&self, leaves: &[Leaf<'l>]) -> Result<Vec<Leaf<'l>>> {
        let (all_switches, others): (Vec<Leaf>, Vec<Leaf>) = leaves
            .iter()
            .cloned()
            .partition(|leaf| leaf.value.is_boolean());
        let untraced_switches = switches::find_untraced(self, all_switches).await?;

        let (mut unread, others) = tokio::try_join!(
            self.find_unread_switches(untraced_switches),
            self.find_ineffective(others, |leaf| Some(leaf.marker.clone()))
        )?;
        // A value that is only tested with `if` makes a difference once it is empty.
        let others = self
            .find_ineffective(others, |leaf| leaf.falsy_value())
            .await?;
        unread.extend(self.find_uncompared(others).await?);
        Ok(unread)
    }

    /// Flips each switch by itself, and returns those that make no difference.
    async fn find_unread_switches<'l>(&self, switches: Vec<Leaf<'l>>) -> Result<Vec<Leaf<'l>>> {
        let flips = switches
            .iter()
            .map(|switch| self.changes_render(vec![switch.flip()]));
        let verdicts = try_join_all(flips).await?;

        let mut unread = Vec::new();
        for (switch, has_effect) in switches.into_iter().zip(verdicts) {
            if !has_effect {
                unread.push(switch);
            }
        }
        Ok(unread)
    }

    /// A value that is only compared with literals makes a difference once it equals one of them.
    /// This tries each such literal in turn, and returns the leaves for which none does.
    async fn find_uncompared<'l>(&self, mut leaves: Vec<Leaf<'l>>) -> Result<Vec<Leaf<'l>>> {
        let templates = self.chart.templates();
        for round in 0.. {
            let literal_for = |leaf: &Leaf| {
                let literals = leaf.compared_literals(&templates);
                literals.into_iter().nth(round).map(Value::from)
            };
            if leaves.iter().all(|leaf| literal_for(leaf).is_none()) {
                break;
            }
            leaves = self.find_ineffective(leaves, literal_for).await?;
        }
        Ok(leaves)
    }

    /// Returns the leaves that have no `replacement`, or whose replacement makes no difference.
    ///
    /// All leaves are replaced at once, and only a group that changes the render is split up.
    async fn find_ineffective<'l>(
        &self,
        leaves: Vec<Leaf<'l>>,
        replacement: impl Fn(&Leaf) -> Option<Value>,
    ) -> Result<Vec<Leaf<'l>>> {
        let (replaceable, mut ineffective): (Vec<Leaf>, Vec<Leaf>) = leaves
            .into_iter()
            .partition(|leaf| replacement(leaf).is_some());
        if replaceable.is_empty() {
            return Ok(ineffective);
        }

        let mut groups = vec![replaceable];
        while !groups.is_empty() {
            let probes = groups.iter().map(|group| {
                let overrides = group
                    .iter()
                    .filter_map(|leaf| Some(leaf.set_to(replacement(leaf)?)))
                    .collect();
                self.changes_render(overrides)
            });
            let verdicts = try_join_all(probes).await?;

            let mut smaller_groups = Vec::new();
            for (group, has_effect) in groups.into_iter().zip(verdicts) {
                if !has_effect {
                    ineffective.extend(group);
                } else if group.len() > 1 {
                    smaller_groups.extend(split_group(&group));
                }
            }
            groups = smaller_groups;
        }
        Ok(ineffective)
    }

    /// Whether the chart refuses the overrides, or renders something other than the baseline.
    async fn changes_render(&self, overrides: Vec<Override<'_>>) -> Result<bool> {
        let Some(render) = self.render_with(overrides).await? else {
            return Ok(true);
        };
        let changes = self.baseline.changes(&RenderedFields::parse(&render));
        Ok(!changes.is_empty())
    }
}

fn split_group<'l>(group: &[Leaf<'l>]) -> Vec<Vec<Leaf<'l>>> {
    let size = if group.len() > MAX_GROUP_TO_TEST_SINGLY {
        group.len().div_ceil(2)
    } else {
        1
    };
    group.chunks(size).map(<[Leaf]>::to_vec).collect()
}

/// Renders the values that the chart was installed with, for which a refusal is an error.
async fn render_as_installed(chart: &impl Chart, values: &Value) -> Result<String> {
    match chart.render(values).await? {
        Render::Manifests(manifests) => Ok(manifests),
        Render::Refused(message) => Err(Error::new(format!(
            "the chart can't be rendered again to trace its values: {message}"
        ))),
    }
}
