//! Joins the reports of a lane's legs and shards, and compares them with an earlier night's.
//!
//! A lane never passes on a part of its suite: a shard without a usable report is an error.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use super::json::{Report, ResultEntry};
use super::junit::{self, Explanation};
use super::shards::ShardReport;
use crate::run::Outcome;
use crate::util::error::{Error, Result};
use crate::util::text::{joined, matches_glob, printable};

pub struct Lane {
    legs: Vec<String>,
    /// Globs on `LEG/SCENARIO/VARIANT`. Any other skip is a failure.
    expected_skips: Vec<String>,
    results: Vec<ResultEntry>,
    missing_shards: Vec<MissingShard>,
}

/// A shard whose report is absent, unreadable or another shard's.
struct MissingShard {
    leg: String,
    number: usize,
    cause: String,
}

impl MissingShard {
    fn folder(&self) -> String {
        format!("{}/{}", self.leg, self.number)
    }
}

impl Lane {
    /// Reads `folder/LEG/NUMBER/report.json` for every shard of every leg.
    pub fn read(
        folder: &Path,
        legs: &[String],
        shards: NonZeroUsize,
        expected_skips: Vec<String>,
    ) -> Self {
        let shards = shards.get();
        let mut lane = Self {
            legs: legs.into(),
            expected_skips,
            results: Vec::new(),
            missing_shards: Vec::new(),
        };
        let mut accepted = Vec::new();
        for leg in legs {
            for number in 1..=shards {
                match read_shard(folder, leg, number, shards, &accepted) {
                    Ok((report, results)) => {
                        accepted.push(report);
                        lane.results.extend(results);
                    }
                    Err(error) => lane.add_missing_shard(leg, number, error.message),
                }
            }
            // If a report does not say how many shards there were, only a further folder shows it.
            if accepted
                .iter()
                .any(|report| report.leg == *leg && report.id.is_none())
            {
                for number in shard_numbers(&folder.join(leg))
                    .into_iter()
                    .filter(|number| *number > shards)
                {
                    lane.add_missing_shard(
                        leg,
                        number,
                        format!("it has a report, and --shards is {shards}"),
                    );
                }
            }
        }
        lane
    }

    pub fn has_errors(&self) -> bool {
        !self.missing_shards.is_empty() || self.count(Outcome::Error) > 0
    }

    pub fn has_failures(&self) -> bool {
        self.results
            .iter()
            .any(|result| went_wrong(result) || self.is_unexpected_skip(result))
    }

    /// The legs that have all their reports, and nothing but skips in them.
    pub fn idle_legs(&self) -> Vec<String> {
        let lacks_shard = |leg: &str| self.missing_shards.iter().any(|shard| shard.leg == leg);
        let has_run = |leg: &str| {
            self.results
                .iter()
                .any(|result| result.leg == leg && result.outcome != Outcome::Skipped)
        };
        self.legs
            .iter()
            .filter(|leg| !lacks_shard(leg) && !has_run(leg))
            .cloned()
            .collect()
    }

    pub fn into_report(self) -> Report {
        Report::new(None, self.results)
    }

    /// Writes a suite for each leg. A missing shard or an idle leg is an error there, and an
    /// unexpected skip is a failure.
    pub fn junit(&self) -> Result<String> {
        let mut suites: BTreeMap<String, Vec<junit::Case>> = BTreeMap::new();
        let mut add = |suite: &str, case| suites.entry(suite.into()).or_default().push(case);
        for result in &self.results {
            let outcome = if self.is_unexpected_skip(result) {
                Outcome::Failed
            } else {
                result.outcome
            };
            let case = junit::Case {
                classname: Some(result.leg.clone()),
                time: Some(Duration::try_from_secs_f64(result.seconds).unwrap_or_default()),
                assumptions: result.assumptions.clone(),
                ..explained_case(result.title(), outcome, describe(result))
            };
            add(&result.leg, case);
        }
        for leg in self.idle_legs() {
            add(
                &leg,
                explained_case(
                    leg.clone(),
                    Outcome::Error,
                    "the whole leg ran nothing".into(),
                ),
            );
        }
        for shard in &self.missing_shards {
            add(
                "missing shards",
                explained_case(shard.folder(), Outcome::Error, shard.cause.clone()),
            );
        }
        junit::render(
            suites
                .into_iter()
                .map(|(name, cases)| junit::Suite {
                    name,
                    cases,
                    time: None,
                })
                .collect(),
        )
    }

    /// Says in Markdown what is wrong, and what has changed since the `earlier` results.
    pub fn summary(&self, earlier: &[ResultEntry]) -> String {
        let mut summary = format!(
            "# Landfall\n\n{} passed, {} failed, {} with no verdict, {} skipped.\n",
            self.count(Outcome::Passed),
            self.count(Outcome::Failed),
            self.count(Outcome::Error),
            self.count(Outcome::Skipped)
        );
        for (title, lines) in self.sections(earlier) {
            if !lines.is_empty() {
                let items = lines.iter().map(|line| format!("- {}", as_code(line)));
                summary += &format!("\n## {title}\n\n{}\n", joined(items, "\n"));
            }
        }
        summary
    }

    /// The title and the lines of each section of the summary.
    fn sections(&self, earlier: &[ResultEntry]) -> [(&'static str, Vec<String>); 7] {
        let before: BTreeMap<String, &ResultEntry> =
            earlier.iter().map(|result| (key(result), result)).collect();
        let now: BTreeSet<String> = self.results.iter().map(key).collect();
        let was_wrong = |result: &ResultEntry| {
            before
                .get(&key(result))
                .is_some_and(|earlier| went_wrong(earlier))
        };
        let lines = |is_listed: &dyn Fn(&ResultEntry) -> bool| {
            self.results
                .iter()
                .filter(|result| is_listed(result))
                .map(summary_line)
                .collect()
        };

        let missing = self
            .missing_shards
            .iter()
            .map(|shard| format!("{}: {}", shard.folder(), shard.cause));
        let fixed = self
            .results
            .iter()
            .filter(|result| result.outcome == Outcome::Passed && was_wrong(result));
        let gone = before.keys().filter(|key| !now.contains(*key));
        [
            ("Missing shards", missing.collect()),
            ("Legs that ran nothing", self.idle_legs()),
            (
                "Newly failing",
                lines(&|result| went_wrong(result) && !was_wrong(result)),
            ),
            (
                "Still failing",
                lines(&|result| went_wrong(result) && was_wrong(result)),
            ),
            (
                "Skipped, and not expected to be",
                lines(&|result| self.is_unexpected_skip(result)),
            ),
            ("Newly fixed", fixed.map(key).collect()),
            ("Gone", gone.cloned().collect()),
        ]
    }

    fn add_missing_shard(&mut self, leg: &str, number: usize, cause: String) {
        self.missing_shards.push(MissingShard {
            leg: leg.into(),
            number,
            cause,
        });
    }

    fn count(&self, outcome: Outcome) -> usize {
        self.results
            .iter()
            .filter(|result| result.outcome == outcome)
            .count()
    }

    fn is_unexpected_skip(&self, result: &ResultEntry) -> bool {
        result.outcome == Outcome::Skipped
            && !self
                .expected_skips
                .iter()
                .any(|pattern| matches_glob(pattern, &key(result)))
    }
}

/// Reads one shard's report, unless it conflicts with its folder or with the `accepted` ones.
fn read_shard(
    folder: &Path,
    leg: &str,
    number: usize,
    shards: usize,
    accepted: &[ShardReport],
) -> Result<(ShardReport, Vec<ResultEntry>)> {
    let shard_folder = format!("{leg}/{number}");
    let Report {
        shard, mut results, ..
    } = Report::read(&folder.join(&shard_folder).join("report.json"))?;
    for result in &mut results {
        result.leg = leg.into();
        result.evidence = result
            .evidence
            .take()
            .map(|evidence| format!("{shard_folder}/{evidence}"));
    }
    let report = ShardReport {
        leg: leg.into(),
        number,
        id: shard,
        titles: results.iter().map(ResultEntry::title).collect(),
        backend: results
            .iter()
            .map(|result| &result.backend)
            .find(|backend| !backend.is_empty())
            .cloned(),
    };
    match report.why_misplaced(shards, accepted) {
        Some(cause) => Err(Error::new(cause)),
        None => Ok((report, results)),
    }
}

/// The numbers of a leg's folders that hold a report.
fn shard_numbers(leg: &Path) -> BTreeSet<usize> {
    std::fs::read_dir(leg)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|folder| folder.path().join("report.json").exists())
        .filter_map(|folder| folder.file_name().to_str()?.parse().ok())
        .collect()
}

/// `LEG/SCENARIO/VARIANT`, by which two nights' results are matched.
fn key(result: &ResultEntry) -> String {
    format!("{}/{}", result.leg, result.title())
}

fn went_wrong(result: &ResultEntry) -> bool {
    matches!(result.outcome, Outcome::Failed | Outcome::Error)
}

fn describe(result: &ResultEntry) -> String {
    let findings = result
        .findings
        .iter()
        .map(|finding| format!("{}: {}", finding.reason, finding.message));
    joined(result.message.iter().cloned().chain(findings), "\n")
}

fn summary_line(result: &ResultEntry) -> String {
    format!(
        "{}: {}",
        key(result),
        describe(result).lines().next().unwrap_or_default()
    )
}

fn explained_case(name: String, outcome: Outcome, text: String) -> junit::Case {
    junit::Case {
        explanation: Some(Explanation {
            summary: text.clone(),
            details: text,
        }),
        ..junit::Case::new(name, outcome)
    }
}

/// Keeps a user's text as text: Markdown interprets nothing inside a code span.
fn as_code(text: &str) -> String {
    format!("`{}`", printable(text).replace('`', "'").replace('\n', " "))
}
