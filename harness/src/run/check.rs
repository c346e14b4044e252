//! Judges cases that only expect, against a cluster that Landfall only reads.

use std::time::{Duration, Instant};

use super::{CaseResult, redaction};
use crate::fault::Fault;
use crate::inspect::{Extent, Reading, Source, Unreadable};
use crate::judge;
use crate::kubernetes::objects::Kind;
use crate::observe::Observation;
use crate::plan::{Case, Foreign};
use crate::steps::Record;
use crate::yaml::Problem;

const PAUSE: Duration = Duration::from_secs(1);

/// A cluster that can't be read gives each case an error.
pub async fn check(cases: &[Case], source: &Source, foreign: &Foreign) -> Result<Vec<CaseResult>, Vec<Problem>> {
    let needs_workloads = cases.iter().flat_map(Case::checks).any(|check| check.rule.needs_workloads());
    let extent = if needs_workloads { Extent::Workloads } else { Extent::Nodes };
    let lookups = cases.iter().flat_map(Case::checks).flat_map(|check| check.rule.lookups()).collect();
    let read = async || match source.read(extent, &lookups).await {
        Err(Unreadable::BadInput(problems)) => Err(problems),
        Err(Unreadable::Broken(fault)) => Ok(Err(fault)),
        Ok(reading) => Ok(Ok(reading)),
    };
    let (mut reading, mut results): (Result<Reading, Fault>, _) = (read().await?, vec![]);
    for case in cases {
        let started = Instant::now();
        let observed = loop {
            let observation =
                reading.as_ref().map(|reading| reading.observe(foreign, &case.stand_ins)).map_err(Fault::clone);
            match observation.as_ref().ok().and_then(|observation| unseen(observation, case)) {
                None => break observation,
                Some(id) if matches!(source, Source::Files(_)) || started.elapsed() >= case.timeout => {
                    break Err(Fault::new(format!(
                        "the controller manager has not looked at the newest version of {id}"
                    )));
                }
                Some(_) => tokio::time::sleep(PAUSE).await,
            }
            reading = read().await?;
        };
        let mut record = Record::default();
        let fault = observed.map(|observation| record.observation = observation).err();
        record.failures = case
            .expects()
            .map(|checks| judge::failures(&record.observation, checks))
            .find(|failures| !failures.is_empty())
            .unwrap_or_default();
        let form = reading.as_ref().map_or("live", |reading| reading.form);
        let mut result = CaseResult::judged(case, form, &record, fault, started.elapsed());
        if !result.failures.is_empty() {
            record.observation.whole.iter().for_each(|object| record.secrets.learn(object));
            redaction::redact(&mut result, &record.observation, &record.secrets.redactor());
        }
        results.push(result);
    }
    Ok(results)
}

/// A workload that a check is about, and whose pods may still be those of an older version.
fn unseen(observation: &Observation, case: &Case) -> Option<String> {
    let mut judged = observation
        .workloads
        .iter()
        .filter(|workload| case.checks().any(|check| judge::is_judged(observation, &check.rule, workload)));
    let is_unseen = |uid: &str| {
        observation
            .objects
            .controllers
            .get(uid)
            .is_some_and(|own| own.kind != Kind::Job && own.status.observed_generation < own.metadata.generation)
    };
    judged.find(|workload| is_unseen(&workload.meta.uid)).map(|workload| workload.id.clone())
}
