//! Runs one case after another, on one cluster for as long as it can be shown clean.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::record::Record;
use super::steps;
use super::{CaseResult, Event, Outcome, Settings, StepTiming, evidence};
use crate::cluster::Cluster;
use crate::cluster::tools::{Progress, Tools};
use crate::model::plan::{ApiServerPlan, Case};
use crate::util::error::{Error, Result};

/// Long enough to pull a node image. Each backend has shorter limits of its own.
const START_LIMIT: Duration = Duration::from_secs(1800);
const FURNISH_LIMIT: Duration = Duration::from_secs(120);
const INQUIRY_LIMIT: Duration = Duration::from_secs(10);
/// An idle control plane costs little but its memory.
const MOST_PARKED: usize = 3;
const PULSE: Duration = Duration::from_millis(100);

/// All that a case decides about how its cluster starts.
#[derive(Clone, PartialEq)]
struct ClusterSpec {
    api_server: ApiServerPlan,
    kubernetes: String,
    /// None if nodes are added only once the cluster runs.
    nodes: Option<usize>,
}

pub struct Worker {
    settings: Settings,
    /// A download that failed is not tried again for each case.
    tools: HashMap<(Vec<&'static str>, String), Result<Tools>>,
    cluster: Option<Cluster>,
    /// Clusters with other settings, which a later case may want. The last used is last.
    parked: Vec<Cluster>,
    /// Why clusters did not start, each with what was asked of it.
    false_starts: Vec<(ClusterSpec, Error)>,
    /// The case that last ran on the cluster, and whether it left it fit for another.
    last: Option<(String, bool)>,
}

impl Worker {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            tools: HashMap::new(),
            cluster: None,
            parked: vec![],
            false_starts: vec![],
            last: None,
        }
    }

    pub async fn run(
        &mut self,
        case: &Case,
        interrupt: &CancellationToken,
        emit: &dyn Fn(Event),
    ) -> CaseResult {
        let backend = self.settings.backend_config.backend;
        match self.settings.backend_config.reason_to_skip(case) {
            Some(reason) if self.settings.deny_skips => {
                let denied = CaseResult::skipped(
                    case,
                    backend.name(),
                    &format!("--deny-skips forbids skipping it: {reason}"),
                );
                return CaseResult {
                    outcome: Outcome::Failed,
                    ..denied
                };
            }
            Some(reason) => return CaseResult::skipped(case, backend.name(), &reason),
            None => {}
        }
        let mut record = Record {
            simulated: backend
                .simulated()
                .iter()
                .map(|part| (*part).into())
                .collect(),
            ..Record::default()
        };
        let mut started = Instant::now();
        let title = case.title();
        tracing::debug!(case = title, "case begins");
        let listener = |awaited: &str| {
            emit(Event::Waiting {
                case: title.clone(),
                awaited: awaited.into(),
            })
        };
        let playing = async {
            listener("a clean cluster with its nodes");
            let cluster = self.clean_cluster(case, &mut started, emit).await?;
            tokio::select! {
                played = steps::run(case, cluster, &mut record, &listener) => played,
                fault = broken(cluster) => Err(fault),
            }
        };
        let played = interrupt
            .run_until_cancelled(playing)
            .await
            .unwrap_or_else(|| Err(Error::new("the run was interrupted")));
        let took = started.elapsed();
        // A component that stopped is the cause of whatever else went wrong, even of a failed script.
        let fault = self
            .cluster
            .as_ref()
            .and_then(|cluster| cluster.backend().crashed_component())
            .or(played.err());
        let has_fault = fault.is_some();
        self.last = Some((case.title(), !has_fault));

        let mut result = CaseResult::judged(case, backend.name(), &record, fault, took);
        result.timeline = StepTiming::all(&record.timeline, started, took);
        if let Some(cluster) = &self.cluster {
            result.kubernetes = Some(cluster.kubernetes.clone());
            if has_fault
                && let Ok(Some(cause)) =
                    tokio::time::timeout(INQUIRY_LIMIT, cluster.backend().stopped_service()).await
            {
                result.add_fault(cause);
            }
            let redactor = evidence::attach_and_redact(&mut result, cluster, record).await;
            if let Err(fault) = cluster.backend().end_case(case).await {
                let log = fault.log.map(|log| redactor.redact_text(&log));
                result.add_fault(Error {
                    message: redactor.redact_text(&fault.message),
                    log,
                });
            }
        }
        result
    }

    /// Lets a download or a start that failed be tried again.
    pub fn forget_faults(&mut self) {
        self.tools.retain(|_, tools| tools.is_ok());
        self.false_starts.clear();
    }

    /// Leaves the cluster running, if there is one. The next case gets a new one.
    pub fn keep(&mut self, emit: &dyn Fn(Event)) -> bool {
        let Some((cluster, (case, _))) = self.cluster.take().zip(self.last.take()) else {
            return false;
        };
        let (kubeconfig, kubectl) = (cluster.kubeconfig(), cluster.tools.path("kubectl").into());
        cluster
            .keep()
            .map(|folder| {
                emit(Event::Kept {
                    case,
                    kubeconfig,
                    kubectl,
                    folder,
                })
            })
            .is_ok()
    }

    /// The time that a new cluster takes to start is not the case's, so it moves `started`.
    async fn clean_cluster(
        &mut self,
        case: &Case,
        started: &mut Instant,
        emit: &dyn Fn(Event),
    ) -> Result<&Cluster> {
        let tools = self.tools(case, emit).await?;
        *started = Instant::now();
        let is_fit = self.last.take().is_some_and(|(_, is_fit)| is_fit);
        self.parked.extend(self.cluster.take().filter(|_| is_fit));
        self.parked
            .retain(|cluster| cluster.backend().crashed_component().is_none());
        let mut reused = self
            .parked
            .iter()
            .rposition(|own| own.can_run(case, &tools))
            .map(|index| self.parked.remove(index));
        let room = if self.settings.backend_config.backend.has_cheap_clusters() {
            MOST_PARKED
        } else {
            0
        };
        self.parked.drain(..self.parked.len().saturating_sub(room));
        if let Some(cluster) = &mut reused
            && let Err(fault) = cluster.reset().await
        {
            emit(Event::ClusterDiscarded {
                reason: fault.message,
            });
            reused = None;
        }
        let cluster = match reused {
            Some(cluster) => cluster,
            None => self
                .new_cluster(case, &tools, emit)
                .await
                .inspect(|_| *started = Instant::now())?,
        };
        let cluster = self.cluster.insert(cluster);
        cluster.tools = tools;
        if let Some(wanted) = case
            .cluster
            .kubernetes
            .as_ref()
            .filter(|wanted| **wanted != cluster.kubernetes)
        {
            return Err(Error::new(format!(
                "the scenario asks for Kubernetes {wanted}, and the cluster is {}",
                cluster.kubernetes
            )));
        }
        let limit = case.timeout.max(FURNISH_LIMIT);
        let late = |_| {
            Error::new(format!(
                "the scenario's nodes were not ready within {}",
                humantime::format_duration(limit)
            ))
        };
        tokio::time::timeout(limit, cluster.prepare(case))
            .await
            .map_err(late)??;
        Ok(cluster)
    }

    async fn new_cluster(
        &mut self,
        case: &Case,
        tools: &Tools,
        emit: &dyn Fn(Event),
    ) -> Result<Cluster> {
        let spec = ClusterSpec {
            api_server: case.cluster.api_server.clone(),
            kubernetes: minor_version(case),
            nodes: self
                .settings
                .backend_config
                .backend
                .has_fixed_size()
                .then(|| case.all_nodes().count()),
        };
        if let Some((_, fault)) = self
            .false_starts
            .iter()
            .filter(|(failed, _)| *failed == spec)
            .nth(1)
        {
            let message =
                format!("not tried, because the same cluster has twice failed to start: {fault}");
            return Err(Error {
                message,
                log: fault.log.clone(),
            });
        }
        let started = Instant::now();
        let mut cluster = self.start(case, tools, emit).await;
        // The nodes that only other cases need may be more than the machine can run.
        if let Err(fault) = &cluster
            && spec
                .nodes
                .is_some_and(|nodes| nodes < self.settings.backend_config.max_nodes)
        {
            let most_nodes = std::mem::take(&mut self.settings.backend_config.max_nodes);
            emit(Event::ClusterDiscarded {
                reason: format!("it did not start with room for {most_nodes} nodes: {fault}"),
            });
            cluster = self.start(case, tools, emit).await;
        }
        let cluster =
            cluster.inspect_err(|fault| self.false_starts.push((spec.clone(), fault.clone())))?;
        self.false_starts.retain(|(failed, _)| *failed != spec);
        if self.settings.backend_config.backend.creates_clusters() {
            emit(Event::ClusterStarted {
                took: started.elapsed(),
            });
        }
        Ok(cluster)
    }

    async fn start(&self, case: &Case, tools: &Tools, emit: &dyn Fn(Event)) -> Result<Cluster> {
        let backend = self.settings.backend_config.backend;
        emit(Event::ClusterStarting {
            slow_backend: backend.starts_slowly().then_some(backend.name()),
        });
        let cluster = tokio::time::timeout(
            START_LIMIT,
            Cluster::start(&self.settings.backend_config, tools, case),
        )
        .await;
        cluster.unwrap_or_else(|_| Err(Error::new("the cluster did not start within half an hour")))
    }

    /// Helm is installed only once a case has a use for it.
    async fn tools(&mut self, case: &Case, emit: &dyn Fn(Event)) -> Result<Tools> {
        let wants_helm =
            case.needs_helm() || (case.mentions_helm() && self.settings.tools.bin_dir.is_none());
        let programs: Vec<&str> = self
            .settings
            .backend_config
            .backend
            .programs()
            .iter()
            .copied()
            .chain(wants_helm.then_some("helm"))
            .collect();
        let key = (programs, minor_version(case));
        if !self.tools.contains_key(&key) {
            let tools = self
                .settings
                .tools
                .provide(&key.0, &key.1, &|progress| emit(download_event(progress)))
                .await;
            self.tools.insert(key.clone(), tools);
        }
        self.tools[&key].clone()
    }
}

fn minor_version(case: &Case) -> String {
    case.cluster
        .kubernetes
        .clone()
        .unwrap_or(crate::model::plan::DEFAULT_KUBERNETES.into())
}

async fn broken(cluster: &Cluster) -> Error {
    loop {
        tokio::time::sleep(PULSE).await;
        if let Some(fault) = cluster.backend().crashed_component() {
            return fault;
        }
    }
}

fn download_event(progress: Progress) -> Event {
    match progress {
        Progress::Downloading {
            archive,
            done,
            total,
        } => Event::Downloading {
            archive,
            done,
            total,
        },
        Progress::Installed => Event::DownloadFinished,
    }
}
