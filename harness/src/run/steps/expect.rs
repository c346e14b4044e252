//! The `expect` step: settle, gather what the checks need, and have them judged.

use super::StepContext;
use crate::cluster::watch;
use crate::model::judge::{self, Finding};
use crate::model::observation::Observation;
use crate::model::plan::{Check, Rule};
use crate::util::error::Result;

/// `match` may read any kind, and settling follows only the controllers of workloads.
const OTHER_CONTROLLERS: std::time::Duration = std::time::Duration::from_millis(500);

const PAUSE_IMAGE: &str = "registry.k8s.io/pause:3.10";

impl StepContext<'_> {
    /// Returns the findings that keep it from judging at all.
    pub(super) async fn expect(&mut self, checks: &[Check]) -> Result<Vec<Finding>> {
        let refusals = match self.cluster.existing() {
            Some(_) => self.expect_of_real_pods(checks).await.map(|()| vec![])?,
            None => self.expect_of_stand_ins(checks).await?,
        };
        self.earlier_workloads
            .clone_from(&self.record.observation.workloads);
        self.departures.clear();
        Ok(refusals)
    }

    async fn expect_of_stand_ins(&mut self, checks: &[Check]) -> Result<Vec<Finding>> {
        let started = tokio::time::Instant::now();
        loop {
            let observation = self.settle().await?;
            self.vouch_for_the_operator().await?;
            let refusals = self.operator_refusals().await;
            if !refusals.is_empty() {
                return Ok(refusals);
            }
            self.judge(checks, observation).await?;
            // A controller may only be slow, so a failure has to outlast a longer quiet.
            let longer = self
                .controllers_quiet()
                .or(self
                    .record
                    .failures
                    .iter()
                    .any(|failure| failure.check == "match")
                    .then_some(OTHER_CONTROLLERS))
                .filter(|_| {
                    !self.record.failures.is_empty() && started.elapsed() < self.case.timeout
                })
                .map(|quiet| quiet * 2);
            match longer {
                Some(quiet)
                    if self
                        .change_within(quiet, &self.record.observation)
                        .await?
                        .is_some() => {}
                _ => return Ok(vec![]),
            }
        }
    }

    pub(super) async fn judge(
        &mut self,
        checks: &[Check],
        mut observation: Observation,
    ) -> Result<()> {
        if self
            .case
            .checks()
            .any(|check| matches!(check.rule, Rule::Undisturbed { .. }))
        {
            self.wait_for_scheduler().await?;
        }
        self.departures
            .extend(self.cluster.cache.take_disruptions());
        (observation.disruptions, observation.earlier_workloads) =
            (self.departures.clone(), self.earlier_workloads.clone());
        let lookups = checks
            .iter()
            .flat_map(|check| check.rule.lookups())
            .collect();
        observation.raw_objects = self
            .discovery
            .gather(&self.cluster.cache.api, &lookups)
            .await?;
        self.probe_allocations(checks, &mut observation).await?;
        if checks
            .iter()
            .any(|check| matches!(check.rule, Rule::ValuesConsumed { .. }))
        {
            observation.dropped_values = self.dropped_values().await?;
            observation.pruned_fields = [
                self.pruned.values().flatten().cloned().collect(),
                self.fields_pruned_from_releases().await?,
            ]
            .concat();
        }
        self.record.failures = judge::failures(&observation, checks);
        if checks
            .iter()
            .any(|check| matches!(check.rule, Rule::NoLikelyMistake))
        {
            self.record
                .warnings
                .extend(judge::warnings(&observation, &self.record.failures));
        }
        self.unused_stand_ins
            .retain(|stand_in| judge::unused_stand_in(&observation, stand_in).is_some());
        if self
            .case
            .expects()
            .last()
            .is_some_and(|last| std::ptr::eq(last, checks))
        {
            let unused = self
                .unused_stand_ins
                .iter()
                .filter_map(|stand_in| judge::unused_stand_in(&observation, stand_in));
            self.record.failures.extend(unused);
        }
        self.record.observation = observation;
        Ok(())
    }

    /// The probes come after the observation, so that no check sees them.
    async fn probe_allocations(
        &mut self,
        checks: &[Check],
        observation: &mut Observation,
    ) -> Result<()> {
        let real = || std::env::var("LANDFALL_PROBE_IMAGE").unwrap_or(PAUSE_IMAGE.into());
        let image = self
            .cluster
            .existing()
            .map_or(watch::NO_IMAGE.into(), |_| real());
        for check in checks {
            let Rule::Allocates { request, nodes } = &check.rule else {
                continue;
            };
            let names: Vec<String> = observation
                .nodes_in(nodes)
                .iter()
                .flatten()
                .map(|node| node.metadata.name.clone())
                .collect();
            let awaited = format!("the pods that ask for {request}");
            let outcomes = self
                .within(
                    &awaited,
                    watch::allocations(&self.cluster.cache, &image, request, &names),
                )
                .await?;
            observation.allocations.extend(
                names
                    .into_iter()
                    .map(|name| (request.clone(), name))
                    .zip(outcomes),
            );
            self.needs_settle = true;
        }
        Ok(())
    }
}
