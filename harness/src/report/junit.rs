//! `junit.xml`, for a run and for a merged lane. Failures, errors and skips are kept apart.
//!
//! Every text passes through [`printable`] here, so no caller can write XML that fails to parse.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::describe::{assumption_lines, describe};
use crate::run::{CaseResult, Outcome};
use crate::util::error::{Context, Result};
use crate::util::text::{joined, printable};

const REPORT_NAME: &str = "landfall";

pub struct Suite {
    pub name: String,
    pub cases: Vec<Case>,
    pub time: Option<Duration>,
}

/// One `<testcase>`.
pub struct Case {
    pub name: String,
    pub outcome: Outcome,
    pub classname: Option<String>,
    pub time: Option<Duration>,
    pub explanation: Option<Explanation>,
    /// The reason of the first finding, which becomes the failure's `type`.
    pub reason: Option<&'static str>,
    pub properties: Vec<(&'static str, String)>,
    pub assumptions: Vec<String>,
    /// What `<system-out>` holds after the assumptions.
    pub output: Option<String>,
    pub warnings: Vec<String>,
}

/// Why a case did not pass.
pub struct Explanation {
    /// Its first line becomes the `message` attribute.
    pub summary: String,
    pub details: String,
}

impl Case {
    pub fn new(name: String, outcome: Outcome) -> Self {
        Self {
            name,
            outcome,
            classname: None,
            time: None,
            explanation: None,
            reason: None,
            properties: Vec::new(),
            assumptions: Vec::new(),
            output: None,
            warnings: Vec::new(),
        }
    }

    fn from_result(result: &CaseResult) -> Self {
        let first_finding = result
            .failures
            .iter()
            .flat_map(|failure| &failure.findings)
            .next();
        let summary = result
            .message
            .clone()
            .or(first_finding.map(|finding| finding.message()));
        let mut case = Self {
            classname: Some(result.scenario.clone()),
            time: Some(result.took),
            explanation: summary.map(|summary| Explanation {
                summary,
                details: describe(result),
            }),
            reason: first_finding.map(|finding| finding.reason.name()),
            assumptions: result.assumptions.clone(),
            warnings: result.warnings.clone(),
            ..Self::new(result.title(), result.outcome)
        };
        if result.outcome != Outcome::Skipped {
            case.properties = vec![
                ("backend", result.backend.into()),
                ("simulated", joined(&result.simulated, ", ")),
            ];
        }
        if result.reproduced {
            case.output = Some(format!("Reproduced, as expected:\n{}", describe(result)));
        }
        case
    }
}

/// Writes a run as one suite, with a case for each variant.
pub fn render_run(results: &[CaseResult]) -> Result<String> {
    render(vec![Suite {
        name: REPORT_NAME.into(),
        cases: results.iter().map(Case::from_result).collect(),
        time: Some(results.iter().map(|result| result.took).sum()),
    }])
}

pub fn render(suites: Vec<Suite>) -> Result<String> {
    let mut report = Report::new(REPORT_NAME);
    report.time = suites
        .iter()
        .filter_map(|suite| suite.time)
        .reduce(|total, time| total + time);
    for suite in suites {
        let mut test_suite = TestSuite::new(printable(&suite.name));
        test_suite.time = suite.time;
        test_suite.add_test_cases(suite.cases.into_iter().map(test_case));
        report.add_test_suite(test_suite);
    }
    report.to_string().context("making the JUnit report")
}

fn test_case(case: Case) -> TestCase {
    let mut test_case = TestCase::new(printable(&case.name), status(&case));
    test_case.time = case.time;
    if let Some(classname) = &case.classname {
        test_case.set_classname(printable(classname));
    }
    for (name, value) in &case.properties {
        test_case.add_property((name.to_string(), printable(value)));
    }

    // Programs read assumptions from the properties, and CI systems show only the output.
    for assumption in &case.assumptions {
        test_case.add_property(("assumption".to_owned(), printable(assumption)));
    }
    let lines = assumption_lines(&case.assumptions).chain(case.output);
    let output = joined(lines, "\n");
    if !output.is_empty() {
        test_case.set_system_out(printable(&output));
    }
    if !case.warnings.is_empty() {
        test_case.set_system_err(printable(&case.warnings.join("\n")));
    }
    test_case
}

fn status(case: &Case) -> TestCaseStatus {
    let mut status = match case.outcome {
        Outcome::Passed => TestCaseStatus::success(),
        Outcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Outcome::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        Outcome::Skipped => TestCaseStatus::skipped(),
    };
    if let Some(Explanation { summary, details }) = &case.explanation {
        status.set_message(printable(summary.lines().next().unwrap_or_default()));
        status.set_description(printable(details));
    }
    if let Some(reason) = case.reason {
        status.set_type(reason);
    }
    status
}
