//! Runs one case after another, on one cluster for as long as it can be shown clean.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{CaseResult, Event, Outcome, Settings, evidence};
use crate::fault::{Fault, Result};
use crate::plan::Case;
use crate::provision::Cluster;
use crate::steps::{Record, Stage};
use crate::tools::Tools;

/// A reset that takes longer than this is given up for a new cluster.
const RESET_LIMIT: Duration = Duration::from_secs(10);
const PREPARE_LIMIT: Duration = Duration::from_secs(300);
const PULSE: Duration = Duration::from_millis(100);

pub struct Worker {
    settings: Settings,
    /// A download that failed is not tried again for each case.
    tools: Option<Result<Tools>>,
    cluster: Option<Cluster>,
    /// Why the latest clusters did not start.
    false_starts: Vec<Fault>,
    /// The case that last ran on the cluster, and whether it left it fit for another.
    last: Option<(String, bool)>,
}

impl Worker {
    pub fn new(settings: Settings) -> Self {
        Self { settings, tools: None, cluster: None, false_starts: vec![], last: None }
    }

    pub async fn run(&mut self, case: &Case, interrupt: &CancellationToken, emit: &dyn Fn(Event)) -> CaseResult {
        let backend = self.settings.backend;
        match backend.reason_to_skip(case) {
            Some(reason) if self.settings.deny_skips => {
                let denied = CaseResult::skipped(case, backend, &format!("--deny-skips forbids skipping it: {reason}"));
                return CaseResult { outcome: Outcome::Failed, ..denied };
            }
            Some(reason) => return CaseResult::skipped(case, backend, &reason),
            None => {}
        }
        let (mut record, mut started) = (Record::default(), Instant::now());
        let playing = async {
            let cluster = self.clean_cluster(case, &mut started, emit).await?;
            tokio::select! {
                played = Stage::new(case, cluster, &mut record).play() => played,
                fault = broken(cluster) => Err(fault),
            }
        };
        let played =
            interrupt.run_until_cancelled(playing).await.unwrap_or_else(|| Err(Fault::new("the run was interrupted")));
        let took = started.elapsed();
        // A component that stopped is the cause of whatever else went wrong, even of a failed script.
        let fault = self.cluster.as_ref().and_then(Cluster::breakage).or(played.err());
        self.last = Some((case.title(), fault.is_none()));

        let mut result = CaseResult::judged(case, backend, &record, fault, took);
        if let Some(cluster) = &self.cluster {
            result.kubernetes = Some(cluster.kubernetes.clone());
            evidence::attach_and_redact(&mut result, cluster, record.secrets).await;
        }
        result
    }

    /// Leaves the cluster running, if there is one. The next case gets a new one.
    pub fn keep(&mut self, emit: &dyn Fn(Event)) -> bool {
        let Some((cluster, (case, _))) = self.cluster.take().zip(self.last.take()) else { return false };
        let (kubeconfig, kubectl) = (cluster.kubeconfig(), cluster.tools.path("kubectl").into());
        cluster.keep().map(|folder| emit(Event::Kept { case, kubeconfig, kubectl, folder })).is_ok()
    }

    /// The time that a new cluster takes to start is not the case's, so it moves `started`.
    async fn clean_cluster(&mut self, case: &Case, started: &mut Instant, emit: &dyn Fn(Event)) -> Result<&Cluster> {
        let is_fit = self.last.take().is_some_and(|(_, is_fit)| is_fit);
        let mut reused = self.cluster.take().filter(|cluster| is_fit && cluster.breakage().is_none());
        if let Some(cluster) = &mut reused
            && !matches!(tokio::time::timeout(RESET_LIMIT, cluster.prepare(case)).await, Ok(Ok(())))
        {
            reused = None;
        }
        let cluster = match reused {
            Some(cluster) => self.cluster.insert(cluster),
            None => {
                let tools = self.tools(emit).await?;
                *started = Instant::now();
                if let [_, .., last] = &self.false_starts[..] {
                    return Err(Fault::new(format!("not tried, because two clusters in a row did not start: {last}")));
                }
                let cluster =
                    Cluster::start(&tools).await.inspect_err(|fault| self.false_starts.push(fault.clone()))?;
                self.false_starts.clear();
                let cluster = self.cluster.insert(cluster);
                let late = |_| Fault::new("the new cluster's controller manager or scheduler does not answer");
                tokio::time::timeout(PREPARE_LIMIT, cluster.prepare(case)).await.map_err(late)??;
                emit(Event::ClusterStarted { took: std::mem::replace(started, Instant::now()).elapsed() });
                cluster
            }
        };
        match case.cluster.kubernetes.as_ref().filter(|wanted| **wanted != cluster.kubernetes) {
            Some(wanted) => Err(Fault::new(format!(
                "the scenario asks for Kubernetes {wanted}, and the binaries are {}",
                cluster.kubernetes
            ))),
            None => Ok(cluster),
        }
    }

    async fn tools(&mut self, emit: &dyn Fn(Event)) -> Result<Tools> {
        if let Some(tools) = &self.tools {
            return tools.clone();
        }
        let progress = |progress| emit(Event::Tools(progress));
        self.tools.insert(self.settings.tools.provide(self.settings.backend.programs(), &progress).await).clone()
    }
}

async fn broken(cluster: &Cluster) -> Fault {
    loop {
        tokio::time::sleep(PULSE).await;
        if let Some(fault) = cluster.breakage() {
            return fault;
        }
    }
}
