//! `junit.xml`: one case for each variant, with failures, errors and skips kept apart.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::describe::{assumptions, describe};
use crate::run::{CaseResult, Outcome};
use crate::util::error::{Context, Result};
use crate::util::text::{joined, printable};

pub fn render(results: &[CaseResult]) -> Result<String> {
    let took = results.iter().map(|result| result.took).sum();
    let mut suite = TestSuite::new("landfall");
    suite
        .add_test_cases(results.iter().map(case))
        .set_time(took);
    let mut report = Report::new("landfall");
    report.add_test_suite(suite).set_time(took);
    report.to_string().context("making the JUnit report")
}

fn case(result: &CaseResult) -> TestCase {
    let mut status = match result.outcome {
        Outcome::Passed => TestCaseStatus::success(),
        Outcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Outcome::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        Outcome::Skipped => TestCaseStatus::skipped(),
    };
    let first = result
        .failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .next();
    if let Some(message) = result
        .message
        .clone()
        .or(first.map(|finding| finding.message()))
    {
        status
            .set_message(printable(message.lines().next().unwrap_or_default()))
            .set_description(describe(result));
    }
    if let Some(finding) = first {
        status.set_type(finding.reason.name());
    }
    let mut case = TestCase::new(printable(&result.title()), status);
    case.set_classname(printable(&result.scenario))
        .set_time(result.took);
    if result.outcome != Outcome::Skipped {
        case.add_property(("backend", result.backend));
        case.add_property(("simulated".to_owned(), joined(&result.simulated, ", ")));
    }
    add_output(
        &mut case,
        &result.assumptions,
        result
            .reproduced
            .then(|| format!("Reproduced, as expected:\n{}", describe(result))),
    );
    if !result.warnings.is_empty() {
        case.set_system_err(printable(&result.warnings.join("\n")));
    }
    case
}

/// Assumptions go into a property each for programs, and into the output, which is what CI systems show.
pub fn add_output(case: &mut TestCase, assumed: &[String], more: Option<String>) {
    case.add_properties(
        assumed
            .iter()
            .map(|assumption| ("assumption".to_owned(), printable(assumption))),
    );
    let output = joined(assumptions(assumed).chain(more), "\n");
    if !output.is_empty() {
        case.set_system_out(output);
    }
}
