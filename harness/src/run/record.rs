//! What a case has produced so far, and the one way in which its checks are judged.

use std::path::PathBuf;
use std::time::Instant;

use crate::model::diff::changes::Changes;
use crate::model::judge::{self, Failure};
use crate::model::observation::Observation;
use crate::model::plan::{Check, CheckKind};
use crate::model::redact::Secrets;

/// The raw material of a [`CaseResult`](super::CaseResult). It outlives the steps, so that an
/// interrupted case still has a result.
#[derive(Default)]
pub struct Record {
    pub failures: Vec<Failure>,
    pub warnings: Vec<String>,
    /// What Landfall assumed, as sentences that name the object.
    pub assumptions: Vec<String>,
    /// The cluster as the last `expect`, Chainsaw Test or failed step saw it.
    pub observation: Observation,
    /// The secret values of objects that were applied, which may be gone by the end of the case.
    pub secrets: Secrets,
    /// What was modelled, besides what the backend always simulates.
    pub simulated: Vec<String>,
    pub logs: Vec<KeptLog>,
    /// The steps that were begun.
    pub timeline: Vec<StepStart>,
    /// The Helm releases that were installed or rendered, in order.
    pub releases: Vec<ReleaseSummary>,
    pub changes: Option<Changes>,
}

/// A Helm release, as reports name it.
#[derive(Debug, Clone, PartialEq)]
pub struct ReleaseSummary {
    /// `namespace/name`.
    pub id: String,
    /// The chart's name and version.
    pub chart: String,
}

/// A log that is kept as evidence.
pub struct KeptLog {
    pub name: String,
    pub path: PathBuf,
    /// Whether a failure quotes its last errors. A Chainsaw Test's log would only repeat the findings.
    pub is_quoted: bool,
}

#[derive(Debug, Clone)]
pub struct StepStart {
    /// The step's key, such as `apply`.
    pub step: &'static str,
    /// The release or Application that it installs.
    pub name: Option<String>,
    pub location: String,
    pub began: Instant,
}

impl Record {
    /// Judges one `expect` step against [`Self::observation`], replacing any earlier failures.
    /// `landfall run` and `landfall check` both get their verdicts here.
    pub fn judge(&mut self, checks: &[Check]) {
        self.failures = judge::failures(&self.observation, checks);
        for assumption in judge::assumptions(&self.observation, checks) {
            self.assume(assumption);
        }
        let doubts = judge::refusal_warnings(&self.observation, checks);
        for warning in judge::config_warnings(&self.observation)
            .into_iter()
            .chain(doubts)
        {
            self.warn(warning);
        }
        if checks
            .iter()
            .any(|check| check.kind() == CheckKind::NoLikelyMistake)
        {
            for warning in judge::warnings(&self.observation, &self.failures) {
                self.warn(warning);
            }
        }
    }

    /// Names what the current step installs. A second name begins a new entry in the timeline.
    pub fn begin_part(&mut self, name: &str, location: Option<&str>) {
        let Some(mut start) = self.timeline.pop() else {
            return;
        };
        if start.name.is_some() {
            self.timeline.push(start.clone());
            start.began = Instant::now();
        }
        start.name = Some(name.into());
        start.location = location.map_or(start.location, String::from);
        self.timeline.push(start);
    }

    pub fn add_release(&mut self, release: ReleaseSummary) {
        if !self.releases.contains(&release) {
            self.releases.push(release);
        }
    }

    /// Adds a warning, unless it is listed already.
    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Adds an assumption, unless it is listed already.
    pub fn assume(&mut self, assumption: String) {
        if !self.assumptions.contains(&assumption) {
            self.assumptions.push(assumption);
        }
    }

    /// Adds to what the report lists as simulated, unless it is listed already.
    pub fn add_simulated(&mut self, part: String) {
        if !self.simulated.contains(&part) {
            self.simulated.push(part);
        }
    }
}
