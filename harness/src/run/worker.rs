//! Runs one case after another, each on a clean cluster.
//!
//! A cluster is reused for as long as its cases end without an error and its resets succeed.
//! Otherwise it is replaced, so that no case sees what an earlier one left behind.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use humantime::format_duration;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::record::Record;
use super::{CaseResult, Event, Outcome, Settings, StepTiming, evidence, steps};
use crate::cluster::Cluster;
use crate::cluster::backend::BackendType;
use crate::cluster::sandbox::bubblewrap;
use crate::cluster::tools::{Progress, Tools};
use crate::model::plan::{ApiServerPlan, Case, DEFAULT_KUBERNETES};
use crate::util::error::{Error, Result};

/// This is long enough to pull a node image. Each backend has shorter timeouts of its own.
const START_TIMEOUT: Duration = Duration::from_secs(1800);
/// The time that a case's nodes get to become ready, unless the case's timeout is longer.
const MIN_PREPARE_TIMEOUT: Duration = Duration::from_secs(120);
/// The time allowed for asking the nodes whether one of their services has stopped.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(10);
const CRASH_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// An idle control plane costs little except its memory.
const MAX_IDLE_CLUSTERS: usize = 3;

/// Runs cases one at a time, and owns the clusters that they run on.
pub struct Worker {
    settings: Settings,
    /// Errors are cached too, so that a download that failed is not tried again for each case.
    tools: HashMap<ToolsKey, Result<Tools>>,
    /// The cluster of the current or the last case.
    cluster: Option<Cluster>,
    /// Clusters with other settings, which a later case may want. The most recently used is last.
    idle_clusters: Vec<Cluster>,
    failed_starts: Vec<FailedStart>,
    last_case: Option<LastCase>,
}

/// Identifies the tools that a case needs.
#[derive(PartialEq, Eq, Hash)]
struct ToolsKey {
    programs: Vec<&'static str>,
    kubernetes: String,
}

/// Everything that a case decides about how its cluster starts.
#[derive(PartialEq)]
struct ClusterSpec {
    api_server: ApiServerPlan,
    kubernetes: String,
    /// The number of nodes. `None` if the backend adds nodes only once the cluster is running.
    node_count: Option<usize>,
}

/// One attempt to start a cluster that did not succeed.
struct FailedStart {
    spec: ClusterSpec,
    error: Error,
}

/// The case that last ran on the worker's cluster.
struct LastCase {
    title: String,
    /// After an error the state of the cluster is unknown, so the cluster is not reused.
    had_error: bool,
}

impl Worker {
    /// Creates a worker. No cluster starts until a case needs one.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            tools: HashMap::new(),
            cluster: None,
            idle_clusters: Vec::new(),
            failed_starts: Vec::new(),
            last_case: None,
        }
    }

    /// Runs or skips `case`. Whatever goes wrong, an interruption included, is in the result.
    pub async fn run(
        &mut self,
        case: &Case,
        interrupt: &CancellationToken,
        emit: &dyn Fn(Event),
    ) -> CaseResult {
        if let Some(reason) = self.settings.backend_config.reason_to_skip(case) {
            return self.skip(case, &reason);
        }

        let backend = self.backend_type();
        let simulated = backend.simulated().iter().copied().map(String::from);
        let mut record = Record {
            simulated: simulated.collect(),
            ..Record::default()
        };
        let mut started = Instant::now();
        let outcome = interrupt
            .run_until_cancelled(self.run_steps(case, &mut record, &mut started, emit))
            .await
            .unwrap_or_else(|| Err(Error::new("the run was interrupted")));
        let took = started.elapsed();

        // A crashed component is the cause of whatever else went wrong, even of a failed script.
        let crash = self
            .cluster
            .as_ref()
            .and_then(|cluster| cluster.backend().crashed_component());
        let error = crash.or(outcome.err());
        let had_error = error.is_some();
        self.last_case = Some(LastCase {
            title: case.title(),
            had_error,
        });

        let mut result = CaseResult::from_record(case, backend.name(), &record, error, took);
        result.timeline = StepTiming::from_starts(&record.timeline, started, took);
        if let Some(cluster) = &self.cluster {
            result.kubernetes = Some(cluster.kubernetes.clone());
            if had_error && let Some(cause) = find_stopped_service(cluster).await {
                result.add_error(cause);
            }
            end_case(case, cluster, record, &mut result).await;
        }
        result.apply_aliases(&case.aliases);
        result
    }

    /// Lets the downloads and cluster starts that have failed be tried again.
    pub fn forget_errors(&mut self) {
        self.tools.retain(|_, tools| tools.is_ok());
        self.failed_starts.clear();
    }

    /// Lets the last case's cluster outlive Landfall, so the next case gets another one. Returns
    /// `false` if there is no cluster, or if it can't be kept.
    pub fn keep_cluster(&mut self, emit: &dyn Fn(Event)) -> bool {
        let cluster = self.cluster.take();
        let last_case = self.last_case.take();
        let Some((cluster, last_case)) = cluster.zip(last_case) else {
            return false;
        };

        let kubeconfig = cluster.kubeconfig();
        let kubectl = cluster.tools.path("kubectl").to_path_buf();
        let Ok(folder) = cluster.keep() else {
            return false;
        };
        emit(Event::Kept {
            case: last_case.title,
            kubeconfig,
            kubectl,
            folder,
        });
        true
    }

    fn backend_type(&self) -> BackendType {
        self.settings.backend_config.backend
    }

    /// Returns the result of a case that can't run, which is a failure if skips are denied.
    fn skip(&self, case: &Case, reason: &str) -> CaseResult {
        let backend = self.backend_type().name();
        if !self.settings.deny_skips {
            return CaseResult::skipped(case, backend, reason);
        }
        let message = format!("--deny-skips forbids skipping it: {reason}");
        CaseResult {
            outcome: Outcome::Failed,
            ..CaseResult::skipped(case, backend, &message)
        }
    }

    /// Runs the steps of `case` on a clean cluster, until they end or a component crashes.
    async fn run_steps(
        &mut self,
        case: &Case,
        record: &mut Record,
        started: &mut Instant,
        emit: &dyn Fn(Event),
    ) -> Result<()> {
        let title = case.title();
        tracing::debug!(case = title, "case begins");
        let on_wait = |awaited: &str| {
            emit(Event::Waiting {
                case: title.clone(),
                awaited: awaited.into(),
            })
        };

        on_wait("a clean cluster with its nodes");
        let cluster = self.provide_cluster(case, started, emit).await?;
        tokio::select! {
            outcome = steps::run(case, cluster, record, &on_wait) => outcome,
            error = wait_for_crash(cluster) => Err(error),
        }
    }

    /// Returns a clean cluster that has the nodes of `case`.
    ///
    /// Downloading tools and starting a cluster don't count as the case's time, so `started` is
    /// moved past them.
    async fn provide_cluster(
        &mut self,
        case: &Case,
        started: &mut Instant,
        emit: &dyn Fn(Event),
    ) -> Result<&Cluster> {
        let tools = self.provide_tools(case, emit).await?;
        *started = Instant::now();

        self.release_cluster();
        let cluster = match self.reuse_cluster(case, &tools, emit).await {
            Some(cluster) => cluster,
            None => {
                let cluster = self.create_cluster(case, &tools, emit).await?;
                *started = Instant::now();
                cluster
            }
        };

        let cluster = self.cluster.insert(cluster);
        cluster.tools = tools;
        prepare_cluster(cluster, case).await?;
        Ok(cluster)
    }

    /// Returns the programs that `case` needs. Helm is installed only once a case has a use for it.
    async fn provide_tools(&mut self, case: &Case, emit: &dyn Fn(Event)) -> Result<Tools> {
        let source = &self.settings.tools;
        let mut programs = self.backend_type().programs().to_vec();
        if case.needs_helm() || (case.mentions_helm() && source.bin_dir.is_none()) {
            programs.push("helm");
        }
        if case.needs_bubblewrap() {
            programs.extend(bubblewrap::programs(source));
        }
        let key = ToolsKey {
            programs,
            kubernetes: minor_version(case),
        };
        if let Some(tools) = self.tools.get(&key) {
            return tools.clone();
        }

        let on_progress = |progress: Progress| emit(progress.into());
        let tools = source
            .provide(&key.programs, &key.kubernetes, &on_progress)
            .await;
        self.tools.insert(key, tools.clone());
        tools
    }

    /// Makes the last case's cluster idle, or drops it if that case ended in an error.
    fn release_cluster(&mut self) {
        let is_reusable = self.last_case.take().is_some_and(|case| !case.had_error);
        if let Some(cluster) = self.cluster.take()
            && is_reusable
        {
            self.idle_clusters.push(cluster);
        }
    }

    /// Takes and resets the most recently used idle cluster that can run `case`, if there is one.
    /// It also drops the idle clusters that have crashed or are over the limit.
    async fn reuse_cluster(
        &mut self,
        case: &Case,
        tools: &Tools,
        emit: &dyn Fn(Event),
    ) -> Option<Cluster> {
        self.idle_clusters
            .retain(|cluster| cluster.backend().crashed_component().is_none());
        let suitable = self
            .idle_clusters
            .iter()
            .rposition(|cluster| cluster.can_run(case, tools))
            .map(|index| self.idle_clusters.remove(index));
        self.drop_excess_idle_clusters();

        let mut cluster = suitable?;
        if let Err(error) = cluster.reset().await {
            emit(Event::ClusterDiscarded {
                reason: error.message,
            });
            return None;
        }
        Some(cluster)
    }

    fn drop_excess_idle_clusters(&mut self) {
        let capacity = if self.backend_type().has_cheap_clusters() {
            MAX_IDLE_CLUSTERS
        } else {
            0
        };
        let excess = self.idle_clusters.len().saturating_sub(capacity);
        self.idle_clusters.drain(..excess);
    }

    /// Starts a new cluster for `case`, unless one like it has twice in a row failed to start.
    async fn create_cluster(
        &mut self,
        case: &Case,
        tools: &Tools,
        emit: &dyn Fn(Event),
    ) -> Result<Cluster> {
        let backend = self.backend_type();
        let spec = ClusterSpec {
            api_server: case.cluster.api_server.clone(),
            kubernetes: minor_version(case),
            node_count: backend.has_fixed_size().then(|| case.node_count()),
        };
        self.check_failed_starts(&spec)?;

        let started = Instant::now();
        let mut outcome = self.start_cluster(case, tools, emit).await;

        // The nodes that only other cases need may be more than the machine can run. From here on,
        // each cluster gets only the nodes of its own case.
        let max_nodes = self.settings.backend_config.max_nodes;
        let has_spare_nodes = spec.node_count.is_some_and(|count| count < max_nodes);
        if has_spare_nodes && let Err(error) = &outcome {
            self.settings.backend_config.max_nodes = 0;
            emit(Event::ClusterDiscarded {
                reason: format!("it did not start with room for {max_nodes} nodes: {error}"),
            });
            outcome = self.start_cluster(case, tools, emit).await;
        }

        match &outcome {
            Ok(_) => {
                self.failed_starts.retain(|failed| failed.spec != spec);
                if backend.creates_clusters() {
                    emit(Event::ClusterStarted {
                        took: started.elapsed(),
                    });
                }
            }
            Err(error) => self.failed_starts.push(FailedStart {
                spec,
                error: error.clone(),
            }),
        }
        outcome
    }

    /// Fails if a cluster with this `spec` has already failed to start twice.
    fn check_failed_starts(&self, spec: &ClusterSpec) -> Result<()> {
        let second_failure = self
            .failed_starts
            .iter()
            .filter(|failed| failed.spec == *spec)
            .nth(1);
        let Some(FailedStart { error, .. }) = second_failure else {
            return Ok(());
        };
        Err(Error {
            message: format!(
                "not tried, because the same cluster has twice failed to start: {error}"
            ),
            log: error.log.clone(),
        })
    }

    /// Makes one attempt to start a cluster.
    async fn start_cluster(
        &self,
        case: &Case,
        tools: &Tools,
        emit: &dyn Fn(Event),
    ) -> Result<Cluster> {
        let backend = self.backend_type();
        emit(Event::ClusterStarting {
            slow_backend: backend.starts_slowly().then_some(backend.name()),
        });

        let starting = Cluster::start(&self.settings.backend_config, tools, case);
        match timeout(START_TIMEOUT, starting).await {
            Ok(outcome) => outcome,
            Err(_) => Err(Error::new("the cluster did not start within half an hour")),
        }
    }
}

/// Returns the minor version of Kubernetes that `case` asks for, or else the default one.
fn minor_version(case: &Case) -> String {
    let wanted = case.cluster.kubernetes.as_deref();
    wanted.unwrap_or(DEFAULT_KUBERNETES).into()
}

/// Checks that a clean cluster has the version that `case` asks for, and gives it the case's nodes.
async fn prepare_cluster(cluster: &mut Cluster, case: &Case) -> Result<()> {
    if let Some(wanted) = &case.cluster.kubernetes
        && *wanted != cluster.kubernetes
    {
        return Err(Error::new(format!(
            "the scenario asks for Kubernetes {wanted}, and the cluster is {}",
            cluster.kubernetes
        )));
    }

    let limit = case.timeout.max(MIN_PREPARE_TIMEOUT);
    match timeout(limit, cluster.prepare(case)).await {
        Ok(outcome) => outcome,
        Err(_) => Err(Error::new(format!(
            "the scenario's nodes were not ready within {}",
            format_duration(limit)
        ))),
    }
}

/// Returns only when a component of the control plane has exited.
async fn wait_for_crash(cluster: &Cluster) -> Error {
    loop {
        sleep(CRASH_POLL_INTERVAL).await;
        if let Some(error) = cluster.backend().crashed_component() {
            return error;
        }
    }
}

/// Describes a service on a node that has stopped, if one is found in time.
async fn find_stopped_service(cluster: &Cluster) -> Option<Error> {
    timeout(DIAGNOSIS_TIMEOUT, cluster.backend().stopped_service())
        .await
        .unwrap_or_default()
}

/// Adds the evidence to `result`, and only then lets the backend remove what the case created.
async fn end_case(case: &Case, cluster: &Cluster, record: Record, result: &mut CaseResult) {
    let redactor = evidence::attach_and_redact(result, cluster, record).await;
    if let Err(error) = cluster.backend().end_case(case).await {
        result.add_error(Error {
            message: redactor.redact_text(&error.message),
            log: error.log.map(|log| redactor.redact_text(&log)),
        });
    }
}
