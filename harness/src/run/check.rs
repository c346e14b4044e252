//! Judges cases that only expect, against a cluster that Landfall only reads.

use std::time::{Duration, Instant};

use super::steps::Record;
use super::{CaseResult, redaction};
use crate::cluster::read::{Extent, Reading, Source};
use crate::k8s::objects::Kind;
use crate::model::judge;
use crate::model::observation::Observation;
use crate::model::plan::{Case, ClusterHints};
use crate::util::error::{CommandError, Error};
use crate::util::yaml::Problem;

const PAUSE: Duration = Duration::from_secs(1);

/// A cluster that can't be read gives each case an error.
pub async fn check(
    cases: &[Case],
    source: &Source,
    foreign: &ClusterHints,
) -> Result<Vec<CaseResult>, Vec<Problem>> {
    let needs_workloads = cases
        .iter()
        .flat_map(Case::checks)
        .any(|check| check.rule.needs_workloads());
    let extent = if needs_workloads {
        Extent::Workloads
    } else {
        Extent::Nodes
    };
    let lookups = cases
        .iter()
        .flat_map(Case::checks)
        .flat_map(|check| check.rule.lookups())
        .collect();
    let read = async || match source.read(extent, &lookups).await {
        Err(CommandError::BadInput(problems)) => Err(problems),
        Err(CommandError::Broken(fault)) => Ok(Err(fault)),
        Ok(reading) => Ok(Ok(reading)),
    };
    let (mut reading, mut results): (Result<Reading, Error>, _) = (read().await?, vec![]);
    for case in cases {
        let started = Instant::now();
        let observed = loop {
            let observation = reading
                .as_ref()
                .map(|reading| reading.observe(foreign, &case.stand_ins))
                .map_err(Error::clone);
            match observation
                .as_ref()
                .ok()
                .and_then(|observation| unseen(observation, case))
            {
                None => break observation,
                Some(id)
                    if matches!(source, Source::Files(_)) || started.elapsed() >= case.timeout =>
                {
                    break Err(Error::new(format!(
                        "the controller manager has not looked at the newest version of {id}"
                    )));
                }
                Some(_) => tokio::time::sleep(PAUSE).await,
            }
            reading = read().await?;
        };
        let mut record = Record::default();
        let fault = observed
            .map(|observation| record.observation = observation)
            .err();
        record.failures = case
            .expects()
            .map(|checks| judge::failures(&record.observation, checks))
            .find(|failures| !failures.is_empty())
            .unwrap_or_default();
        let form = reading.as_ref().map_or("live", |reading| reading.form);
        let mut result = CaseResult::judged(case, form, &record, fault, started.elapsed());
        if !result.failures.is_empty() {
            record
                .observation
                .raw_objects
                .iter()
                .for_each(|object| record.secrets.learn(object));
            redaction::redact(&mut result, &record.observation, &record.secrets.redactor());
        }
        results.push(result);
    }
    Ok(results)
}

/// A workload that a check is about, and whose pods may still be those of an older version.
fn unseen(observation: &Observation, case: &Case) -> Option<String> {
    let mut judged = observation.workloads.iter().filter(|workload| {
        case.checks()
            .any(|check| judge::concerns_workload(observation, &check.rule, workload))
    });
    let is_unseen = |uid: &str| {
        observation.objects.controllers.get(uid).is_some_and(|own| {
            own.kind != Kind::Job && own.status.observed_generation < own.metadata.generation
        })
    };
    judged
        .find(|workload| is_unseen(&workload.meta.uid))
        .map(|workload| workload.id.clone())
}
