//! Finds values that cure a run's findings, and proves them by running again.
//!
//! One cure can uncover the next, as NFD's toleration does the operands', so there are rounds.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{CaseResult, Event, Outcome, Runner};
use crate::k8s::labels::CONTROL_PLANE;
use crate::model::plan::Case;
use crate::util::json::{self, Key};

const MAX_ROUNDS: usize = 6;

/// The whole content of some lists, by their release and then by their path.
type Lists = BTreeMap<String, BTreeMap<Vec<Key>, Vec<Value>>>;

#[derive(Default)]
pub struct Fix {
    /// The values to add, by `namespace/release`.
    pub values: BTreeMap<String, Value>,
    /// The latest result of each case that failed, or that the values affect.
    pub results: Vec<CaseResult>,
    /// A workload that a further cure would have put on the control plane.
    pub refused_for: Option<String>,
}

impl Fix {
    /// Whether a rerun with the values has passed.
    pub fn is_proven(&self) -> bool {
        !self.values.is_empty()
            && self
                .results
                .iter()
                .all(|result| result.outcome == Outcome::Passed)
    }
}

/// `results` has the first result of each of `cases`.
pub async fn find_fix(
    runner: &mut Runner,
    cases: &[Case],
    results: &[CaseResult],
    stop: &CancellationToken,
    emit: &dyn Fn(Event),
) -> Fix {
    // A case that reproduces a bug is meant to fail.
    let all = cases
        .iter()
        .zip(results)
        .filter(|(case, result)| case.reproduces.is_empty() && result.outcome != Outcome::Skipped);
    let (cases, mut results): (Vec<&Case>, Vec<CaseResult>) =
        all.map(|(case, result)| (case, result.clone())).unzip();

    let mut fix = Fix::default();
    let mut lists = Lists::new();
    for _ in 0..MAX_ROUNDS {
        let extended = with_cures(&lists, &results);
        if extended == lists {
            break;
        }
        let values = to_values(&extended);
        let is_affected = |index: &usize| {
            results[*index]
                .releases
                .iter()
                .any(|release| values.contains_key(&release.id))
        };
        let affected: Vec<usize> = (0..cases.len()).filter(is_affected).collect();
        let with_values: Vec<Case> = affected
            .iter()
            .map(|index| Case {
                extra_values: values.clone(),
                ..cases[*index].clone()
            })
            .collect();
        let reruns = rerun(runner, &with_values, stop, emit).await;

        fix.refused_for = affected.iter().zip(&reruns).find_map(|(index, now)| {
            on_control_plane(now)
                .difference(&on_control_plane(&results[*index]))
                .next()
                .map(|id| id.to_string())
        });
        if fix.refused_for.is_some() || stop.is_cancelled() {
            break;
        }
        for (index, result) in affected.into_iter().zip(reruns) {
            results[index] = result;
        }
        (lists, fix.values) = (extended, values);
    }
    fix.results = results;
    fix
}

async fn rerun(
    runner: &mut Runner,
    cases: &[Case],
    stop: &CancellationToken,
    emit: &dyn Fn(Event),
) -> Vec<CaseResult> {
    let results = RefCell::new(Vec::new());
    let on_event = |event| match event {
        Event::Finished(result) => results.borrow_mut().push(*result),
        other => emit(other),
    };
    runner
        .run(&cases.iter().collect::<Vec<_>>(), stop, &on_event)
        .await;
    results.into_inner()
}

fn with_cures(lists: &Lists, results: &[CaseResult]) -> Lists {
    let mut lists = lists.clone();
    let findings = results
        .iter()
        .flat_map(|result| &result.failures)
        .flat_map(|failure| &failure.findings);
    for value in findings.filter_map(|finding| finding.value.as_ref()) {
        let Some((path, entries)) = &value.cure else {
            continue;
        };
        let list = lists
            .entry(value.release.clone())
            .or_default()
            .entry(path.clone())
            .or_default();
        for entry in entries {
            if !list.contains(entry) {
                list.push(entry.clone());
            }
        }
    }
    lists
}

fn to_values(lists: &Lists) -> BTreeMap<String, Value> {
    let mut values = BTreeMap::new();
    for (release, lists) in lists {
        for (path, entries) in lists {
            json::set(
                values.entry(release.clone()).or_insert(Value::Null),
                path,
                entries.clone().into(),
            );
        }
    }
    values
}

/// Returns the DaemonSets that have a pod on the control plane.
fn on_control_plane(result: &CaseResult) -> BTreeSet<&str> {
    let is_control_plane = |node: &String| {
        result
            .nodes
            .get(node)
            .is_some_and(|own| own.labels.contains_key(CONTROL_PLANE))
    };
    let placements = result
        .placements
        .iter()
        .filter(|(id, nodes)| id.contains("/daemonset/") && nodes.iter().any(is_control_plane));
    placements.map(|(id, _)| id.as_str()).collect()
}
