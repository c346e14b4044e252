//! Decides which texts of a result could hold a secret, and has those redacted.

use std::collections::BTreeSet;

use super::CaseResult;
use crate::model::observation::Observation;
use crate::model::plan::Reason;
use crate::model::redact::Redactor;

/// Findings that Landfall words by itself, from names, labels and taints. A search for secrets could only garble them.
const OWN_WORDS: [Reason; 21] = [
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
    Reason::LabelMissing,
    Reason::LabelDiffers,
    Reason::LabelPresent,
    Reason::WrongNodeCount,
    Reason::EmptyNodeSet,
    Reason::NoSuchWorkload,
    Reason::NotReproduced,
    Reason::DroppedValue,
    Reason::PrunedField,
];

/// `observation` is the one that the findings are about.
pub fn redact(result: &mut CaseResult, observation: &Observation, redactor: &Redactor) {
    let leaking = quotations(observation)
        .into_iter()
        .map(|quote| (redactor.redact_text(&quote), quote));
    let leaking: Vec<(String, String)> = leaking
        .filter(|(redacted, quote)| redacted != quote)
        .collect();
    for finding in result
        .failures
        .iter_mut()
        .flat_map(|failure| &mut failure.findings)
    {
        if !OWN_WORDS.contains(&finding.reason) {
            finding.cause = redactor.redact_text(&finding.cause);
        }
        for text in std::iter::once(&mut finding.cause).chain(&mut finding.fix) {
            leaking
                .iter()
                .for_each(|(redacted, quote)| *text = text.replace(quote, redacted));
        }
    }
    for text in result
        .warnings
        .iter_mut()
        .chain(&mut result.message)
        .chain(&mut result.log)
    {
        *text = redactor.redact_text(text);
    }
}

/// What the API server and the containers have said, which any finding may quote as the cause behind its own.
fn quotations(observation: &Observation) -> BTreeSet<String> {
    let refusals = observation
        .workloads
        .iter()
        .filter_map(|workload| workload.refusal.clone());
    let of_pods = observation.objects.pods.values().flat_map(|pod| {
        pod.binding_denial()
            .map(String::from)
            .into_iter()
            .chain(pod.stuck_container().map(|(_, cause)| cause))
    });
    refusals.chain(of_pods).collect()
}
