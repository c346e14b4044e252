//! Finds the values that a chart does not read, by changing them and rendering the chart again.
//!
//! Renders are slow, so values are tested together wherever possible:
//!
//! 1. Strings and numbers are all replaced by unique markers in one render. A value whose marker is
//!    in the output is read.
//! 2. Booleans, called switches here, are flipped in a few overlapping groups (see [`switches`]).
//! 3. Only the values that are left are changed in smaller groups, and finally one at a time.
//!
//! A difference that comes from random text or the clock must never make a value look read (see
//! [`baseline`]).

mod baseline;
mod explain;
mod guards;
mod leaf;
mod switches;
#[cfg(test)]
mod tests;
mod tracer;

use serde_json::Value;

pub use explain::Unread;

use crate::util::error::{Error, Result};
use crate::util::json::{self, Key};
use leaf::with_markers;
use tracer::Tracer;

/// How often the values are traced before the chart counts as too random to trace.
const MAX_ATTEMPTS: usize = 4;

/// What comes before the name of each document's template in the output of `helm template`.
pub const SOURCE_MARKER: &str = "---\n# Source: ";

/// What Helm made of a chart with some values.
pub enum Render {
    /// The objects, in the form of the output of `helm template`.
    Manifests(String),
    /// The chart refused the values, with this message.
    Refused(String),
}

/// An installed chart that can be rendered again with other values.
pub trait Chart {
    /// Renders the chart with `values` instead of the user's values.
    async fn render(&self, values: &Value) -> Result<Render>;

    /// Returns the user's values merged over the defaults, including those of subcharts.
    async fn computed_values(&self) -> Result<Value>;

    /// Returns the defaults of the chart itself.
    fn defaults(&self) -> &Value;

    /// Returns the text of all templates.
    fn templates(&self) -> String;
}

/// Returns the parts of `values` that make no difference to what `chart` renders.
pub async fn unread_values(chart: &impl Chart, values: &Value) -> Result<Vec<Unread>> {
    // An empty map holds nothing that could be lost.
    let given: Vec<(Vec<Key>, &Value)> = json::leaves(values)
        .into_iter()
        .filter(|(path, value)| !path.is_empty() && !value.is_object())
        .collect();
    if given.is_empty() {
        return Ok(Vec::new());
    }

    let mut tracer = Tracer::new(chart, values).await?;
    let leaves = with_markers(given, &tracer.original_render);
    let unprinted = tracer.find_unprinted(&leaves).await?;
    if unprinted.is_empty() {
        return Ok(Vec::new());
    }
    tracer.ignore_hashes_of_values().await?;

    // Time passes while the chart is probed, so a verdict stands only if a later render of the same
    // values still matches the baseline.
    for _ in 0..MAX_ATTEMPTS {
        let unread = tracer.find_unread(&unprinted).await?;
        let later_render = tracer.render_again().await?;
        if tracer.baseline.changes(&later_render).is_empty() {
            return explain::explain(&tracer, &leaves, &unread).await;
        }
        tracer.baseline.add_sample(&later_render);
        tracer.sample_noise().await?;
    }
    Err(Error::new(
        "the chart has another shape each time that it is rendered, so its values can't be traced",
    ))
}
