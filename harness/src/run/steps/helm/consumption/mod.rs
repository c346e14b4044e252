//! Finds the values that a chart does not read, by changing them and rendering it again.
//!
//! Text and numbers all get a marker in one render, and those whose marker comes out are read. Switches
//! are flipped in a few overlapping groups. Only what is left is changed by itself.

mod baseline;
mod explain;
#[cfg(test)]
mod tests;

use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::util::error::{Error, Result};
use crate::util::json::{self, Key};
use baseline::{Baseline, Facts};
pub use explain::Unread;

/// With no more switches than this, a render for each is no more than the groups would take.
const FEW_SWITCHES: usize = 6;
/// Further renders of a chart that has shown random text, so that a coin toss is not mistaken for a change.
const NOISE_SAMPLES: usize = 4;

const MAX_ATTEMPTS: usize = 4;

/// What Helm made of a chart with some values.
pub enum Render {
    Manifests(String),
    /// The chart refused the values, with this message.
    Refused(String),
}

pub trait Chart {
    async fn render(&self, values: &Value) -> Result<Render>;
    /// The given values over the defaults, also those of subcharts.
    async fn computed_values(&self) -> Result<Value>;
    fn defaults(&self) -> &Value;
    /// The text of all templates.
    fn templates(&self) -> String;
}

#[derive(Clone)]
struct Leaf<'a> {
    path: Vec<Key>,
    value: &'a Value,
    /// A value of a like type that is nowhere else.
    marker: Value,
}

impl Leaf<'_> {
    fn shows_in(&self, render: &str) -> bool {
        render.contains(&plain(self.marker.get(0).unwrap_or(&self.marker)))
    }
}

struct Trial<'a, C> {
    chart: &'a C,
    values: &'a Value,
    original: String,
    baseline: Baseline,
}

pub async fn unread_values(chart: &impl Chart, values: &Value) -> Result<Vec<Unread>> {
    // An empty map says nothing that could be lost.
    let given: Vec<(Vec<Key>, &Value)> = json::leaves(values)
        .into_iter()
        .filter(|(path, leaf)| !path.is_empty() && !leaf.is_object())
        .collect();
    if given.is_empty() {
        return Ok(vec![]);
    }
    let original = render_as_installed(chart, values).await?;
    let mut free_numbers =
        (20_001..).filter(|number: &u32| !original.contains(&number.to_string()));
    let leaves = given.into_iter().map(|(path, value)| {
        let number = free_numbers.next().unwrap_or_default();
        let text = format!("lf{number}x");
        Leaf {
            path,
            value,
            marker: if value.is_number() {
                json!(number)
            } else if value.is_array() {
                json!([text])
            } else {
                json!(text)
            },
        }
    });
    let leaves: Vec<Leaf> = leaves.collect();
    let mut trial = Trial {
        chart,
        values,
        baseline: Baseline::of(&Facts::of(&original)),
        original,
    };

    let open = trial.without_those_that_show(leaves.clone()).await?;
    if open.is_empty() {
        return Ok(vec![]);
    }
    // What changes with a value that no chart knows is a hash of them all, or noise.
    let stranger = [Key::Field("landfallUnknownValue".into())];
    if let Some(render) = trial.render_with([(&stranger[..], json!("x"))]).await? {
        trial.baseline.add(&Facts::of(&render));
    }
    // Time passes while the chart is probed, so a verdict stands only if a later render of the same values agrees.
    for _ in 0..MAX_ATTEMPTS {
        let unread = trial.without_those_that_matter(&open).await?;
        let later = Facts::of(&render_as_installed(chart, values).await?);
        if trial.baseline.changes(&later).is_empty() {
            return explain::explain(&trial, &leaves, &unread).await;
        }
        trial.baseline.add(&later);
        for render in
            try_join_all((0..NOISE_SAMPLES).map(|_| render_as_installed(chart, values))).await?
        {
            trial.baseline.add(&Facts::of(&render));
        }
    }
    Err(Error::new(
        "the chart has another shape each time that it is rendered, so its values can't be traced",
    ))
}

async fn render_as_installed(chart: &impl Chart, values: &Value) -> Result<String> {
    match chart.render(values).await? {
        Render::Manifests(manifests) => Ok(manifests),
        Render::Refused(message) => Err(Error::new(format!(
            "the chart can't be rendered again to trace its values: {message}"
        ))),
    }
}

impl<C: Chart> Trial<'_, C> {
    /// `None` if Helm refuses the changed values.
    async fn render_with<'k>(
        &self,
        changes: impl IntoIterator<Item = (&'k [Key], Value)>,
    ) -> Result<Option<String>> {
        let mut values = self.values.clone();
        changes
            .into_iter()
            .for_each(|(path, value)| json::set(&mut values, path, value));
        Ok(match self.chart.render(&values).await? {
            Render::Manifests(manifests) => Some(manifests),
            Render::Refused(_) => None,
        })
    }

    /// Whether the changes make a difference. A chart that refuses them has read them.
    async fn differs<'k>(
        &self,
        changes: impl IntoIterator<Item = (&'k [Key], Value)>,
    ) -> Result<bool> {
        Ok(self
            .render_with(changes)
            .await?
            .is_none_or(|render| !self.baseline.changes(&Facts::of(&render)).is_empty()))
    }

    /// Leaves out those whose own text is in the render and whose marker takes its place.
    async fn without_those_that_show<'l>(&self, leaves: Vec<Leaf<'l>>) -> Result<Vec<Leaf<'l>>> {
        let is_printed = |leaf: &Leaf| {
            !leaf.value.is_boolean()
                && json::is_truthy(leaf.value)
                && self
                    .original
                    .contains(plain(leaf.value).lines().next().unwrap_or_default())
        };
        let (printed, mut open): (Vec<Leaf>, Vec<Leaf>) = leaves.into_iter().partition(is_printed);
        let mut groups = vec![printed];
        while let Some(mut group) = groups.pop().filter(|group| !group.is_empty()) {
            match self
                .render_with(
                    group
                        .iter()
                        .map(|leaf| (&leaf.path[..], leaf.marker.clone())),
                )
                .await?
            {
                Some(render) => {
                    open.extend(group.into_iter().filter(|leaf| !leaf.shows_in(&render)))
                }
                None if group.len() == 1 => {}
                None => groups.extend([group.split_off(group.len() / 2), group]),
            }
        }
        Ok(open)
    }

    async fn without_those_that_matter<'l>(&self, open: &[Leaf<'l>]) -> Result<Vec<Leaf<'l>>> {
        let (switches, others): (Vec<Leaf>, Vec<Leaf>) = open
            .iter()
            .cloned()
            .partition(|leaf| leaf.value.is_boolean());
        let switches = self.without_traced_switches(switches).await?;
        let flips = try_join_all(
            switches
                .iter()
                .map(|leaf| self.differs([(&leaf.path[..], json!(leaf.value == false))])),
        );
        let (flips, others) = tokio::try_join!(
            flips,
            self.indifferent_to(others, |leaf| Some(leaf.marker.clone()))
        )?;
        let mut others = self
            .indifferent_to(others, |leaf| emptied(leaf.value))
            .await?;
        // A value that is only compared with others matters if it is one of those.
        let templates = self.chart.templates();
        for round in 0.. {
            let rival = |leaf: &Leaf| {
                explain::compared_with(&templates, leaf)
                    .into_iter()
                    .nth(round)
                    .map(Value::from)
            };
            if others.iter().all(|leaf| rival(leaf).is_none()) {
                break;
            }
            others = self.indifferent_to(others, rival).await?;
        }
        Ok(switches
            .into_iter()
            .zip(flips)
            .filter(|(_, matters)| !matters)
            .map(|(leaf, _)| leaf)
            .chain(others)
            .collect())
    }

    /// Those that make no difference when they become `changed`, found by halving.
    async fn indifferent_to<'l>(
        &self,
        leaves: Vec<Leaf<'l>>,
        changed: impl Fn(&Leaf) -> Option<Value>,
    ) -> Result<Vec<Leaf<'l>>> {
        let (tried, mut indifferent): (Vec<Leaf>, Vec<Leaf>) =
            leaves.into_iter().partition(|leaf| changed(leaf).is_some());
        let mut groups = Vec::from_iter((!tried.is_empty()).then_some(tried));
        while !groups.is_empty() {
            let verdicts = groups.iter().map(|group| {
                self.differs(
                    group
                        .iter()
                        .filter_map(|leaf| Some((&leaf.path[..], changed(leaf)?)))
                        .collect::<Vec<_>>(),
                )
            });
            let verdicts = try_join_all(verdicts).await?;
            for (group, differs) in std::mem::take(&mut groups).into_iter().zip(verdicts) {
                match (differs, group.len()) {
                    (false, _) => indifferent.extend(group),
                    (true, 1) => {}
                    (true, count) => groups.extend(
                        group
                            .chunks(if count > 8 { count.div_ceil(2) } else { 1 })
                            .map(<[Leaf]>::to_vec),
                    ),
                }
            }
        }
        Ok(indifferent)
    }

    /// Each switch is flipped in its own half of the groups. A change that comes in exactly those is its doing.
    async fn without_traced_switches<'l>(&self, switches: Vec<Leaf<'l>>) -> Result<Vec<Leaf<'l>>> {
        let halves =
            |groups: u32| (0..1_u32 << groups).filter(move |code| code.count_ones() == groups / 2);
        let Some(groups) = (4..16)
            .find(|groups| halves(*groups).count() >= switches.len())
            .filter(|_| switches.len() > FEW_SWITCHES)
        else {
            return Ok(switches);
        };
        let coded: Vec<(Leaf, u32)> = switches.into_iter().zip(halves(groups)).collect();
        let flipped = |group: u32| {
            coded
                .iter()
                .filter(move |(_, code)| code >> group & 1 == 1)
                .map(|(leaf, _)| (&leaf.path[..], json!(leaf.value == false)))
        };
        let mut patterns = std::collections::BTreeMap::<_, u32>::new();
        for (group, render) in
            try_join_all((0..groups).map(|group| self.render_with(flipped(group))))
                .await?
                .into_iter()
                .enumerate()
        {
            // Without one of the groups, no pattern can be trusted.
            let Some(render) = render else {
                return Ok(coded.into_iter().map(|(leaf, _)| leaf).collect());
            };
            self.baseline
                .changes(&Facts::of(&render))
                .into_iter()
                .for_each(|change| *patterns.entry(change).or_default() |= 1 << group);
        }
        // Switches that act together could mimic another's pattern by chance, so the change must be in a field of that name.
        let is_traced = |leaf: &Leaf, code: u32| {
            let names: Vec<String> = leaf
                .path
                .iter()
                .rev()
                .take(2)
                .map(|key| json::helm_path(std::slice::from_ref(key)).to_lowercase())
                .collect();
            let is_named = |field: &str| {
                names.iter().any(|name| {
                    name != "enabled" && field.to_lowercase().replace(['-', '_'], "").contains(name)
                })
            };
            patterns.iter().any(|((field, line, _), pattern)| {
                *pattern == code && (is_named(field) || line.as_deref().is_some_and(is_named))
            })
        };
        Ok(coded
            .iter()
            .filter(|(leaf, code)| !is_traced(leaf, *code))
            .map(|(leaf, _)| leaf.clone())
            .collect())
    }
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}

/// The value that a template takes for "off", unless it is that already.
fn emptied(value: &Value) -> Option<Value> {
    json::is_truthy(value).then(|| {
        if value.is_number() {
            json!(0)
        } else {
            json!("")
        }
    })
}
