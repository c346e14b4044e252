//! What every step borrows: the case, its cluster, and ways to wait for that cluster.
//!
//! Every wait here ends within the case's timeout, with an error that says what was awaited.

use std::time::Duration;

use humantime::format_duration;
use tokio::time::{Instant, sleep, timeout};

use super::add_ons::assumed_crds::Assumed;
use super::add_ons::cert_manager::CertManager;
use super::add_ons::config_makers;
use super::add_ons::feature_rules;
use super::controller::{self, Controllers};
use super::diff::Applied;
use super::gpu_operator::RunningOperator;
use super::objects::crds;
use crate::cluster::Cluster;
use crate::cluster::client::api::Api;
use crate::cluster::client::autoscalers::describe_pending_scaling;
use crate::cluster::client::discovery::Discovery;
use crate::cluster::client::roles::are_aggregated;
use crate::cluster::watch::{Actors, scheduler_node_count};
use crate::k8s::manifest::Manifest;
use crate::model::judge;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Case;
use crate::run::record::Record;
use crate::util::error::{Error, Result};
use crate::util::runtime::poll_until;

const CONDITION_POLL_INTERVAL: Duration = Duration::from_millis(4);
const REVISION_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct StepContext<'a> {
    pub case: &'a Case,
    pub cluster: &'a Cluster,
    pub record: &'a mut Record,
    pub discovery: Discovery,
    /// The model of the GPU Operator, once a step has started it. Settling waits for it.
    pub operator: Option<RunningOperator>,
    /// The real controllers that steps have started. Settling waits for them too.
    pub controllers: Controllers,
    pub cert_manager: CertManager,
    /// The objects of the releases that have run a hook, each with its namespace.
    pub release_objects: Vec<Manifest>,
    /// Which missing CRDs may be assumed at the moment.
    pub assumed_crds: Assumed,
    /// The name and location of the part of a repository that is being installed.
    pub part: Option<(String, String)>,
    /// What the current side of a diff has applied, and what the earlier one did.
    pub applied: Applied,
    pub applied_before: Applied,
    /// Whether a step has installed from a GitOps repository.
    pub has_repository: bool,
    on_wait: &'a dyn Fn(&str),
    /// Whether the cluster has been changed since it last settled.
    needs_settle: bool,
    /// Whether the last attempt to settle the cluster has failed.
    is_unsettled: bool,
    /// Whether Helm or a script has run since then, and so may have created CRDs.
    may_have_new_crds: bool,
}

impl<'a> StepContext<'a> {
    pub fn new(
        case: &'a Case,
        cluster: &'a Cluster,
        record: &'a mut Record,
        on_wait: &'a dyn Fn(&str),
    ) -> Self {
        Self {
            case,
            cluster,
            record,
            discovery: Discovery::default(),
            operator: None,
            controllers: Controllers::default(),
            cert_manager: CertManager::default(),
            release_objects: Vec::new(),
            assumed_crds: if case.assumes_crds {
                Assumed::OfAddOns
            } else {
                Assumed::None
            },
            part: None,
            applied: Applied::default(),
            applied_before: Applied::default(),
            has_repository: false,
            on_wait,
            needs_settle: false,
            is_unsettled: false,
            may_have_new_crds: false,
        }
    }

    /// The client that acts as the scenario's user, so webhooks and policies apply to it.
    pub fn api(&self) -> &'a Api {
        &self.cluster.cache.api
    }

    /// Makes the next step wait until the cluster has settled.
    pub fn mark_changed(&mut self) {
        self.needs_settle = true;
        self.controllers.mark_active();
    }

    /// Makes the next settling wait until the API server serves every CRD.
    pub fn mark_possible_new_crds(&mut self) {
        self.may_have_new_crds = true;
    }

    /// Names the ConfigMaps and Secrets that pods have started without so far, and those that
    /// Landfall has made for them.
    pub fn record_assumed_configs(&mut self) {
        let cache = &self.cluster.cache;
        let inventory = cache.inventory();
        for assumption in self.cert_manager.assumptions() {
            self.record.assume(assumption);
        }
        for (config, workload) in cache.assumed_configs() {
            let assumption = judge::config_assumption(&inventory, &config, &workload);
            self.record.assume(assumption);
        }
    }

    /// Tells the user what is being waited for.
    pub fn report_waiting(&self, awaited: &str) {
        (self.on_wait)(awaited);
    }

    /// Awaits `future` for up to the case's timeout. `awaited` completes "waiting for …".
    pub async fn within<T>(
        &self,
        awaited: &str,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.report_waiting(awaited);
        let limit = self.case.timeout;
        match timeout(limit, future).await {
            Ok(outcome) => outcome,
            Err(_) => Err(Error::new(format!(
                "waited {} in vain for {awaited}",
                format_duration(limit)
            ))),
        }
    }

    /// Waits for one of the few conditions that no watch shows.
    pub async fn poll(
        &self,
        awaited: &str,
        condition: impl AsyncFn() -> Result<bool>,
    ) -> Result<()> {
        self.within(awaited, poll_until(CONDITION_POLL_INTERVAL, || condition()))
            .await
    }

    /// Waits until all changes so far have taken effect, and returns the cluster as it is then.
    pub async fn settle(&mut self) -> Result<Observation> {
        self.needs_settle = false;
        self.is_unsettled = true;
        if std::mem::take(&mut self.may_have_new_crds) {
            crds::wait_until_all_served(self).await?;
        }
        self.cluster.wait_for_admission().await?;
        let mut observation = self.settle_workloads().await?;
        // Each step of an upgrade has the whole timeout, because a fleet takes many of them.
        while let Some(operator) = &self.operator {
            let step = operator.upgrade_drivers(&self.cluster.cache, &mut observation);
            if !self
                .within("the operator model to upgrade a driver", step)
                .await?
            {
                break;
            }
            observation = self.settle_workloads().await?;
        }
        let settled = observation.to_last_settled();
        if !settled.is_empty() || !observation.inventory.last_settled.is_empty() {
            self.cluster
                .cache
                .edit_inventory(|inventory| inventory.last_settled = settled);
        }
        self.is_unsettled = false;
        Ok(observation)
    }

    /// The part of [`Self::settle`] that waits for workloads. A step can call it while one of its
    /// programs is still running.
    pub async fn settle_workloads(&self) -> Result<Observation> {
        let matters =
            |observation: &Observation, workload: &Workload| self.matters(observation, workload);
        self.controllers.begin_settling();
        let mut settled = self.cluster.settle(self.case.timeout, self, matters).await;
        if let Err(error) = &mut settled {
            for writes in controller::describe_repeated_writes(self).await {
                error.message += &format!(". {writes}");
            }
        }
        settled
    }

    /// Settles the cluster if it was changed. Not settling is only a warning here, because the
    /// next step may be what cures it.
    pub async fn wait_for_earlier_changes(&mut self) {
        if self.needs_settle
            && let Err(error) = self.require_settled().await
        {
            self.record
                .warn(format!("went on to the next step, although {error}"));
        }
    }

    /// Settles the cluster if it was changed, or if it did not settle the last time.
    pub async fn require_settled(&mut self) -> Result<()> {
        if !self.needs_settle && !self.is_unsettled {
            return Ok(());
        }
        self.settle().await?;
        self.wait_for_scheduler().await
    }

    /// Waits until the scheduler, and the cache, have seen every change to a pod so far.
    pub async fn wait_for_scheduler(&self) -> Result<()> {
        if self.cluster.capabilities().allows_barriers {
            self.within(
                "the scheduler to answer",
                scheduler_node_count(&self.cluster.cache),
            )
            .await?;
        }
        Ok(())
    }

    /// Waits until each aggregated ClusterRole has the rules of its parts. On an existing cluster,
    /// the account may not be allowed to see that.
    pub async fn wait_for_role_aggregation(&self) -> Result<()> {
        if !self.cluster.capabilities().allows_barriers {
            return Ok(());
        }
        let awaited = "the controller manager to aggregate the ClusterRoles";
        self.poll(awaited, async || are_aggregated(self.api()).await)
            .await
    }

    /// Whether any object is written between the time of `observation` and `duration` from now.
    pub async fn is_written_within(
        &self,
        duration: Duration,
        observation: &Observation,
    ) -> Result<bool> {
        let before = self.cluster.revisions().await?;
        let started = Instant::now();
        let current = self.cluster.cache.list_fresh().await?;
        if current
            .objects
            .revisions()
            .ne(observation.objects.revisions())
        {
            return Ok(true);
        }
        loop {
            sleep(REVISION_POLL_INTERVAL).await;
            let is_over = started.elapsed() >= duration;
            let is_written = self.cluster.revisions().await? != before;
            if is_written || is_over {
                return Ok(is_written);
            }
        }
    }

    /// Returns the name of the part of a repository that is being installed, or else an empty one.
    pub fn part_name(&self) -> &str {
        self.part.as_ref().map_or("", |(name, _)| name)
    }

    /// Whether the case created a workload, or has a check about it.
    pub fn matters(&self, observation: &Observation, workload: &Workload) -> bool {
        !observation
            .inventory
            .preexisting_workloads
            .contains(&workload.id)
            || self
                .case
                .checks()
                .any(|check| judge::concerns_workload(observation, &check.rule, workload))
    }
}

/// Settling waits for the backend's kubelets, the operator model and the real controllers.
impl Actors for StepContext<'_> {
    fn pending_work(&self, observation: &Observation) -> Option<String> {
        let pending_work = self.cluster.backend().pending_work();
        if let Some(awaited) = pending_work(observation) {
            return Some(awaited);
        }
        // Only assertion trees read the counts in a workload's status.
        if self
            .case
            .checks()
            .all(|check| check.rule.lookups().is_empty())
        {
            return None;
        }
        let id = observation.find_lagging_status()?;
        Some(format!(
            "the controller manager to count the Ready pods of {id}"
        ))
    }

    async fn confirm(&self, observation: &mut Observation) -> Result<Option<String>> {
        if feature_rules::refresh(self, observation).await? {
            return Ok(Some("NFD to evaluate the NodeFeatureRules".into()));
        }
        if let Some(operator) = &self.operator
            && operator.reconcile(self.api(), observation).await?
        {
            return Ok(Some("the operator model to finish".into()));
        }
        if self.cert_manager.reconcile(self, observation).await? {
            return Ok(Some("the Certificates to be issued".into()));
        }
        if config_makers::expect_made_configs(self, observation).await? {
            return Ok(Some(
                "the pods that need what an add-on or a hook would make".into(),
            ));
        }
        if self.cluster.capabilities().allows_barriers
            && let Some(awaited) =
                describe_pending_scaling(self.api(), &observation.objects).await?
        {
            return Ok(Some(awaited));
        }
        if let Some(awaited) = self.cluster.backend().confirm(observation).await? {
            return Ok(Some(awaited));
        }
        controller::find_busy(self, observation).await
    }

    fn on_wait(&self, awaited: &str) {
        self.report_waiting(awaited);
    }
}
