//! Joins the reports of a lane's legs and shards, and compares them with an earlier night's.

use std::collections::BTreeMap;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde::Deserialize;
use serde_json::Value;

use crate::util::error::{Context, Result};
use crate::util::text::{joined, matches_glob, printable};

/// A result as `report.json` has it, with the leg that it ran on.
#[derive(Deserialize)]
pub struct Entry {
    #[serde(default)]
    leg: String,
    scenario: String,
    variant: Option<String>,
    outcome: String,
    seconds: f64,
    message: Option<String>,
    findings: Vec<Value>,
    #[serde(default)]
    assumptions: Vec<String>,
    pub backend: Option<String>,
}

#[derive(Default)]
pub struct Lane {
    pub entries: Vec<Entry>,
    /// Each shard whose report is missing, unreadable or another shard's, and why.
    pub missing: Vec<(String, String)>,
    pub legs: Vec<String>,
    /// Globs on `LEG/SCENARIO/VARIANT`.
    pub expected_skips: Vec<String>,
}

impl Entry {
    pub fn title(&self) -> String {
        crate::model::plan::title(&self.scenario, self.variant.as_deref())
    }

    fn key(&self) -> String {
        format!("{}/{}", self.leg, self.title())
    }

    fn went_wrong(&self) -> bool {
        !["passed", "skipped"].contains(&self.outcome.as_str())
    }

    fn account(&self) -> String {
        let findings = self.findings.iter().map(|finding| {
            format!(
                "{}: {}",
                finding["reason"].as_str().unwrap_or_default(),
                finding["message"].as_str().unwrap_or_default()
            )
        });
        printable(&joined(self.message.iter().cloned().chain(findings), "\n"))
    }
}

impl Lane {
    pub fn has_errors(&self) -> bool {
        !self.missing.is_empty() || self.entries.iter().any(|entry| entry.outcome == "error")
    }

    pub fn has_failures(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.went_wrong() || self.is_an_unexpected_skip(entry))
    }

    /// The legs that have all their reports, and in them nothing but skips.
    pub fn idle_legs(&self) -> Vec<String> {
        let lacks_a_shard = |leg: &str| {
            self.missing
                .iter()
                .any(|(folder, _)| folder.rsplit_once('/').is_some_and(|(of, _)| of == leg))
        };
        let has_run = |leg: &str| {
            self.entries
                .iter()
                .any(|entry| entry.leg == leg && entry.outcome != "skipped")
        };
        self.legs
            .iter()
            .filter(|leg| !lacks_a_shard(leg) && !has_run(leg))
            .cloned()
            .collect()
    }

    fn is_an_unexpected_skip(&self, entry: &Entry) -> bool {
        entry.outcome == "skipped"
            && !self
                .expected_skips
                .iter()
                .any(|pattern| matches_glob(pattern, &entry.key()))
    }

    /// A suite for each leg. A missing shard or an idle leg is an error, and a skip that was not expected a failure.
    pub fn junit(&self) -> Result<String> {
        let case = |name: &str, mut status: TestCaseStatus, account: &str| {
            status
                .set_message(account.lines().next().unwrap_or_default())
                .set_description(account);
            TestCase::new(printable(name), status)
        };
        let mut suites: BTreeMap<&str, Vec<TestCase>> = BTreeMap::new();
        for entry in &self.entries {
            let status = match entry.outcome.as_str() {
                "passed" => TestCaseStatus::success(),
                "skipped" if !self.is_an_unexpected_skip(entry) => TestCaseStatus::skipped(),
                "error" => TestCaseStatus::non_success(NonSuccessKind::Error),
                _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
            };
            let mut case = case(&entry.title(), status, &entry.account());
            case.set_classname(printable(&entry.leg)).set_time(
                std::time::Duration::try_from_secs_f64(entry.seconds).unwrap_or_default(),
            );
            super::junit::add_output(&mut case, &entry.assumptions, None);
            suites.entry(&entry.leg).or_default().push(case);
        }
        let idle_legs = self.idle_legs();
        for leg in &idle_legs {
            let error = TestCaseStatus::non_success(NonSuccessKind::Error);
            suites
                .entry(leg)
                .or_default()
                .push(case(leg, error, "the whole leg ran nothing"));
        }
        for (shard, cause) in &self.missing {
            suites.entry("missing shards").or_default().push(case(
                shard,
                TestCaseStatus::non_success(NonSuccessKind::Error),
                &printable(cause),
            ));
        }
        let mut report = Report::new("landfall");
        for (leg, cases) in suites {
            let mut suite = TestSuite::new(printable(leg));
            suite.add_test_cases(cases);
            report.add_test_suite(suite);
        }
        report.to_string().context("making the JUnit report")
    }

    pub fn summary(&self, earlier: &[Entry]) -> String {
        let [before, now] = [earlier, &self.entries].map(|entries| {
            entries
                .iter()
                .map(|entry| (entry.key(), entry))
                .collect::<BTreeMap<_, _>>()
        });
        let was_wrong = |entry: &Entry| {
            before
                .get(&entry.key())
                .is_some_and(|earlier| earlier.went_wrong())
        };
        let line = |entry: &Entry| {
            format!(
                "{}: {}",
                entry.key(),
                entry.account().lines().next().unwrap_or_default()
            )
        };
        let those = |holds: &dyn Fn(&Entry) -> bool| {
            self.entries
                .iter()
                .filter(|entry| holds(entry))
                .map(line)
                .collect::<Vec<_>>()
        };
        let sections = [
            (
                "Missing shards",
                self.missing
                    .iter()
                    .map(|(shard, cause)| format!("{shard}: {cause}"))
                    .collect(),
            ),
            ("Legs that ran nothing", self.idle_legs()),
            (
                "Newly failing",
                those(&|entry| entry.went_wrong() && !was_wrong(entry)),
            ),
            (
                "Still failing",
                those(&|entry| entry.went_wrong() && was_wrong(entry)),
            ),
            (
                "Skipped, and not expected to be",
                those(&|entry| self.is_an_unexpected_skip(entry)),
            ),
            (
                "Newly fixed",
                self.entries
                    .iter()
                    .filter(|entry| entry.outcome == "passed" && was_wrong(entry))
                    .map(Entry::key)
                    .collect(),
            ),
            (
                "Gone",
                before
                    .keys()
                    .filter(|key| !now.contains_key(*key))
                    .cloned()
                    .collect(),
            ),
        ];
        let count = |outcome: &str| {
            self.entries
                .iter()
                .filter(|entry| entry.outcome == outcome)
                .count()
        };
        let head = format!(
            "# Landfall\n\n{} passed, {} failed, {} with no verdict, {} skipped.\n",
            count("passed"),
            count("failed"),
            count("error"),
            count("skipped")
        );
        let section = |(title, lines): &(&str, Vec<String>)| {
            format!(
                "\n## {title}\n\n{}\n",
                joined(
                    lines.iter().map(|line| format!("- {}", as_code(line))),
                    "\n"
                )
            )
        };
        head + &sections
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(section)
            .collect::<String>()
    }
}

/// Users' text stays text: Markdown reads nothing inside a code span.
fn as_code(text: &str) -> String {
    format!("`{}`", printable(text).replace('`', "'").replace('\n', " "))
}
