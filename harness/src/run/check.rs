//! `landfall check`: judges cases that have only `expect` steps against a cluster that is only
//! read.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::record::Record;
use super::{CaseResult, redaction};
use crate::cluster::read::{Extent, Reading, Source};
use crate::k8s::lookup::Lookup;
use crate::k8s::objects::Kind;
use crate::model::judge;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{Case, ClusterHints};
use crate::util::error::{CommandError, Error, Result};
use crate::util::yaml::Problem;

/// How often a live cluster is read again while its controllers catch up.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);

/// Gives every case a result. If the cluster can't be read, each result is an error.
pub async fn check(
    cases: &[Case],
    source: &Source,
    hints: &ClusterHints,
) -> Result<Vec<CaseResult>, Vec<Problem>> {
    let rules = || cases.iter().flat_map(Case::checks).map(|check| &check.rule);
    let needs_workloads = rules().any(|rule| rule.needs_workloads());
    let mut reader = Reader {
        source,
        hints,
        extent: if needs_workloads {
            Extent::Workloads
        } else {
            Extent::Nodes
        },
        lookups: rules().flat_map(|rule| rule.lookups()).collect(),
        latest: Ok(Reading::default()),
    };
    reader.read().await?;

    let mut results = Vec::new();
    for case in cases {
        let started = Instant::now();
        let mut record = Record::default();
        let error = match reader.observe(case).await {
            Ok(observation) => {
                record.observation = observation;
                judge_steps(case, &mut record);
                None
            }
            Err(CommandError::Broken(error)) => Some(error),
            Err(CommandError::BadInput(problems)) => return Err(problems),
        };

        let form = reader
            .latest
            .as_ref()
            .map_or("live", |reading| reading.source_type);
        let mut result = CaseResult::from_record(case, form, &record, error, started.elapsed());
        if !result.failures.is_empty() || !result.warnings.is_empty() {
            for object in &record.observation.raw_objects {
                record.secrets.record_object(object);
            }
            redaction::redact(&mut result, &record.observation, &record.secrets.redactor());
        }
        results.push(result);
    }
    Ok(results)
}

/// Judges each `expect` step until one fails, as a run would.
fn judge_steps(case: &Case, record: &mut Record) {
    for checks in case.expect_steps() {
        record.judge(checks);
        if !record.failures.is_empty() {
            return;
        }
    }

    // Without its workloads, a cluster can't show that a stand-in is misspelt.
    let observation = &record.observation;
    if !observation.gaps.kinds.contains(&Kind::Pod) {
        let stand_ins = case.stand_ins.iter();
        let unused = stand_ins.filter_map(|stand_in| judge::unused_stand_in(observation, stand_in));
        record.failures.extend(unused);
    }
}

/// Reads the cluster once for all cases, and again only if a case has to wait.
struct Reader<'a> {
    source: &'a Source,
    hints: &'a ClusterHints,
    extent: Extent,
    lookups: BTreeSet<Lookup>,
    latest: Result<Reading>,
}

impl Reader<'_> {
    async fn read(&mut self) -> Result<(), Vec<Problem>> {
        self.latest = match self.source.read(self.extent, &self.lookups).await {
            Ok(reading) => Ok(reading),
            Err(CommandError::Broken(error)) => Err(error),
            Err(CommandError::BadInput(problems)) => return Err(problems),
        };
        Ok(())
    }

    /// Waits until the controllers have seen every workload that the checks of `case` are about.
    async fn observe(&mut self, case: &Case) -> Result<Observation, CommandError> {
        let started = Instant::now();
        loop {
            let reading = self.latest.as_ref().map_err(Error::clone)?;
            let observation = reading.observe(self.hints, &case.stand_ins);
            let Some(workload) = find_unreconciled(&observation, case) else {
                return Ok(observation);
            };
            if matches!(self.source, Source::Files(_)) || started.elapsed() >= case.timeout {
                let message = format!(
                    "the controller manager has not looked at the newest version of {}",
                    workload.id
                );
                return Err(Error::new(message).into());
            }
            tokio::time::sleep(REREAD_INTERVAL).await;
            self.read().await?;
        }
    }
}

/// Finds a workload that a check is about, and whose pods may still be of an older version.
fn find_unreconciled<'a>(observation: &'a Observation, case: &Case) -> Option<&'a Workload> {
    observation.workloads.iter().find(|workload| {
        let is_stale = observation
            .objects
            .controllers
            .get(&workload.meta.uid)
            .is_some_and(|controller| {
                !matches!(controller.kind, Kind::Job | Kind::CronJob)
                    && controller.status.observed_generation < controller.metadata.generation
            });
        is_stale
            && case
                .checks()
                .any(|check| judge::concerns_workload(observation, &check.rule, workload))
    })
}
