//! When to judge an existing cluster.
//!
//! Nothing there may be disturbed to learn how far its controllers have read, and its pods really run, so they
//! may label nodes or make workloads long after they are bound. A verdict waits until that has stopped.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::StepContext;
use crate::cluster::watch::Settler;
use crate::model::judge::{self, Failure};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{Check, Reason};
use crate::util::error::Result;

/// How long nothing must change before a pass is believed.
const CALM: Duration = Duration::from_secs(2);
/// The same, for a failure that something slow could still cure.
const PATIENCE: Duration = Duration::from_secs(10);
const FIRM: [Reason; 6] = [
    Reason::UntoleratedTaint,
    Reason::AdmissionRefused,
    Reason::UnexpectedPod,
    Reason::Disrupted,
    Reason::DroppedValue,
    Reason::PrunedField,
];

impl StepContext<'_> {
    pub(super) async fn settled_as_far_as_it_matters(&self) -> Result<Observation> {
        let complete = |observation: &mut Observation| self.cluster.annotate(observation);
        let matters =
            |observation: &Observation, workload: &Workload| self.matters(observation, workload);
        Settler::new(&self.cluster.cache, self.case.timeout, self)
            .settle_untouched(complete, matters)
            .await
    }

    pub(super) async fn expect_of_real_pods(&mut self, checks: &[Check]) -> Result<()> {
        let deadline = Instant::now() + self.case.timeout;
        loop {
            let mut observation = self.settle().await?;
            if !is_firm(&judge::failures(&observation, checks)) {
                timeout_at(deadline.max(Instant::now() + CALM * 2), self.until_calm())
                    .await
                    .unwrap_or(Ok(()))?;
                observation = self.settle().await?;
            }
            let (state, starting) = (self.state_of(&observation), self.starting_pod(&observation));
            self.judge(checks, observation).await?;
            let is_final = self.record.failures.is_empty()
                || is_firm(&self.record.failures)
                || Instant::now() >= deadline;
            if is_final
                || timeout_at(
                    deadline.min(Instant::now() + PATIENCE),
                    self.change_from(&state),
                )
                .await
                .is_err()
            {
                let early = starting.filter(|_| self.record.failures.is_empty());
                self.record.warnings.extend(
                    early.map(|pod| format!("judged while the pod {pod} was still starting")),
                );
                return Ok(());
            }
        }
    }

    fn matters(&self, observation: &Observation, workload: &Workload) -> bool {
        !observation
            .inventory
            .preexisting_workloads
            .contains(&workload.id)
            || self
                .case
                .checks()
                .any(|check| judge::concerns_workload(observation, &check.rule, workload))
    }

    async fn until_calm(&self) -> Result<()> {
        loop {
            let state = self.cluster.cache.wait_for_observation(|mut observation| {
                self.cluster.annotate(&mut observation);
                self.starting_pod(&observation)
                    .is_none()
                    .then(|| self.state_of(&observation))
            });
            match timeout(CALM, self.change_from(&state.await?)).await {
                Ok(changed) => changed?,
                Err(_) => return Ok(()),
            }
        }
    }

    async fn change_from(&self, state: &str) -> Result<()> {
        let changed = self.cluster.cache.wait_for_observation(|mut observation| {
            self.cluster.annotate(&mut observation);
            (self.state_of(&observation) != state).then_some(())
        });
        changed.await
    }

    /// A pod that its kubelet has taken up, and that is neither ready nor stuck.
    fn starting_pod(&self, observation: &Observation) -> Option<String> {
        let workloads = observation
            .workloads
            .iter()
            .filter(|workload| self.matters(observation, workload));
        let mut taken_up = workloads
            .flat_map(|own| &own.pods)
            .filter(|pod| !pod.status.container_statuses.is_empty());
        let starting = taken_up
            .find(|pod| pod.is_active() && !pod.is_ready() && pod.stuck_container().is_none());
        starting.map(|pod| pod.metadata.name.clone())
    }

    /// Differs whenever something that a verdict could depend on does.
    fn state_of(&self, observation: &Observation) -> String {
        let nodes = observation
            .objects
            .nodes
            .values()
            .map(|node| (&node.metadata.labels, &node.spec, &node.status.allocatable));
        let workloads = observation
            .workloads
            .iter()
            .filter(|workload| self.matters(observation, workload))
            .map(|own| {
                let pods = own
                    .pods
                    .iter()
                    .map(|pod| (&pod.metadata.uid, pod.node(), pod.is_ready()));
                (&own.meta.uid, own.meta.generation, pods.collect::<Vec<_>>())
            });
        format!(
            "{:?}",
            (
                nodes.collect::<Vec<_>>(),
                workloads.collect::<Vec<_>>(),
                self.cluster.writes()
            )
        )
    }
}

fn is_firm(failures: &[Failure]) -> bool {
    failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .any(|finding| FIRM.contains(&finding.reason))
}
