//! Decides which texts of a result could hold a secret, and redacts those.
//!
//! Text that came from another program is always searched. Text that Landfall wrote itself is
//! changed only where it quotes the API server or a container.

use std::collections::BTreeSet;

use super::CaseResult;
use crate::model::judge::{Finding, PodField};
use crate::model::observation::Observation;
use crate::model::plan::Reason;
use crate::model::redact::Redactor;

/// The reasons whose findings Landfall words by itself, from names, labels and taints. A search for
/// secrets could only garble them.
const REASONS_WORDED_BY_LANDFALL: [Reason; 24] = [
    Reason::Forbidden,
    Reason::UntoleratedTaint,
    Reason::SelectorMismatch,
    Reason::AffinityMismatch,
    Reason::Unschedulable,
    Reason::NoPodsWanted,
    Reason::UnexpectedPod,
    Reason::Eligible,
    Reason::OtherReason,
    Reason::NoAdvertiser,
    Reason::MultipleAdvertisers,
    Reason::WrongAdvertiser,
    Reason::UnknownAdvertiser,
    Reason::WrongCapacity,
    Reason::LabelMissing,
    Reason::LabelDiffers,
    Reason::LabelPresent,
    Reason::WrongNodeCount,
    Reason::EmptyNodeSet,
    Reason::NoSuchWorkload,
    Reason::NotReproduced,
    Reason::DroppedValue,
    Reason::PrunedField,
    Reason::Unmodelled,
];

/// A message from the cluster that holds a secret, and the text to put in its place.
struct Replacement {
    original: String,
    redacted: String,
}

/// Removes the secrets from the findings, warnings, message and log of `result`. `observation` must
/// be the one that the findings are about.
pub fn redact(result: &mut CaseResult, observation: &Observation, redactor: &Redactor) {
    let mut replacements = Vec::new();
    for original in quotable_messages(observation) {
        let redacted = redactor.redact_text(&original);
        if redacted != original {
            replacements.push(Replacement { original, redacted });
        }
    }
    let findings = result
        .failures
        .iter_mut()
        .flat_map(|failure| &mut failure.findings);
    let earlier_findings = result
        .changes
        .iter_mut()
        .flat_map(|changes| &mut changes.earlier_findings);
    for finding in findings.chain(earlier_findings) {
        redact_finding(finding, &replacements, redactor);
    }

    let other_texts = result
        .warnings
        .iter_mut()
        .chain(&mut result.message)
        .chain(&mut result.log);
    for text in other_texts {
        *text = redactor.redact_text(text);
    }
}

fn redact_finding(finding: &mut Finding, replacements: &[Replacement], redactor: &Redactor) {
    if !REASONS_WORDED_BY_LANDFALL.contains(&finding.reason) {
        finding.cause = redactor.redact_text(&finding.cause);
    }
    if let Some(culprit) = finding
        .culprit
        .as_mut()
        .filter(|own| matches!(own.field, PodField::Reference(_)))
    {
        culprit.fault = redactor.redact_text(&culprit.fault);
    }
    for Replacement { original, redacted } in replacements {
        finding.cause = finding.cause.replace(original, redacted);
        if let Some(fix) = &mut finding.fix {
            *fix = fix.replace(original, redacted);
        }
    }
}

/// Returns the error messages of the API server and of containers. A finding with any reason may
/// quote one of them as its underlying cause.
fn quotable_messages(observation: &Observation) -> BTreeSet<String> {
    let mut messages: BTreeSet<String> = observation.holds.values().cloned().collect();
    for workload in &observation.workloads {
        if let Some(refusal) = &workload.refusal {
            messages.insert(refusal.clone());
        }
    }
    for pod in observation.objects.pods.values() {
        if let Some(error) = pod.binding_denial().or(pod.scheduler_error()) {
            messages.insert(error.to_owned());
        }
        if let Some((_container, cause)) = pod.stuck_container() {
            messages.insert(cause);
        }
        let crash = observation
            .effects_of(pod)
            .and_then(|own| own.crash.as_ref());
        messages.extend(crash.map(|(_container, fault)| fault.cause.clone()));
    }
    messages
}
