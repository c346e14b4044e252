//! Runs cases on clusters and tells what happens as events. It prints nothing and writes no report.

mod check;
mod evidence;
mod gpu_operator;
mod record;
mod redaction;
mod result;
mod signals;
mod steps;
mod worker;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use check::check;
pub use result::{CaseResult, NodeState, Outcome, StepTiming};
pub use signals::with_signal_handling;
pub use worker::Worker;

use crate::cluster::backend::{BackendConfig, BackendType};
use crate::cluster::tools::ToolSource;
use crate::model::plan::Case;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub backend_config: BackendConfig,
    pub tools: ToolSource,
    pub fail_fast: bool,
    pub deny_skips: bool,
    pub keep: bool,
    /// How many clusters run cases at once.
    pub jobs: usize,
}

pub enum Event {
    /// A part of one of the tools has been downloaded.
    Downloading {
        archive: String,
        done: u64,
        total: Option<u64>,
    },
    DownloadFinished,
    /// `slow_backend` names the backend if its start takes long enough to be worth a line.
    ClusterStarting {
        slow_backend: Option<&'static str>,
    },
    ClusterStarted {
        took: Duration,
    },
    /// A cluster could not be shown clean.
    ClusterDiscarded {
        reason: String,
    },
    Waiting {
        case: String,
        awaited: String,
    },
    /// These come in the order of the cases.
    Finished(Box<CaseResult>),
    /// A cluster has been left running after this case.
    Kept {
        case: String,
        kubeconfig: PathBuf,
        kubectl: PathBuf,
        folder: PathBuf,
    },
}

/// Keeps its clusters from one run to the next.
pub struct Runner {
    settings: Settings,
    workers: Vec<Worker>,
}

impl Runner {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            workers: vec![],
        }
    }

    /// Gives every case exactly one [`Event::Finished`], also after `interrupt`.
    pub async fn run(
        &mut self,
        cases: &[&Case],
        interrupt: &CancellationToken,
        emit: &dyn Fn(Event),
    ) {
        let Self { settings, workers } = self;
        let (queue, backend) = (
            RefCell::new(in_turn(cases, settings).into_iter()),
            settings.backend_config.backend.name(),
        );
        let (has_failed, has_kept) = (Cell::new(false), Cell::new(!settings.keep));
        let (unreported, next) = (RefCell::new(BTreeMap::new()), Cell::new(0));
        let work = async |worker: &mut Worker| {
            while let Some((index, case)) = { queue.borrow_mut().next() } {
                let result = if interrupt.is_cancelled() {
                    CaseResult::skipped(case, backend, "the run was interrupted")
                } else if (settings.fail_fast || case.fail_fast) && has_failed.get() {
                    CaseResult::skipped(
                        case,
                        backend,
                        "an earlier scenario did not pass (--fail-fast)",
                    )
                } else {
                    worker.run(case, interrupt, emit).await
                };
                let went_wrong = matches!(result.outcome, Outcome::Failed | Outcome::Error);
                has_failed.set(has_failed.get() || went_wrong);
                unreported.borrow_mut().insert(index, result);
                while let Some(result) = { unreported.borrow_mut().remove(&next.get()) } {
                    next.set(next.get() + 1);
                    emit(Event::Finished(Box::new(result)));
                }
                if went_wrong && !has_kept.get() && !interrupt.is_cancelled() {
                    has_kept.set(worker.keep(emit));
                }
            }
        };
        let wanted = settings.jobs.clamp(1, cases.len().max(1));
        workers.resize_with(wanted.max(workers.len()), || Worker::new(settings.clone()));
        workers.iter_mut().for_each(Worker::forget_faults);
        futures::future::join_all(workers.iter_mut().map(work)).await;
        if !has_kept.get() && !interrupt.is_cancelled() {
            workers.iter_mut().any(|worker| worker.keep(emit));
        }
    }
}

/// The cases with their numbers. A kind cluster is slow to start and is not parked, so those that can share one go together.
fn in_turn<'a>(cases: &[&'a Case], settings: &Settings) -> Vec<(usize, &'a Case)> {
    let mut turns: Vec<(usize, &Case)> = cases.iter().copied().enumerate().collect();
    if settings.backend_config.backend.starts_slowly() && !settings.fail_fast && !settings.keep {
        turns.sort_by_cached_key(|(_, case)| {
            cases
                .iter()
                .position(|first| first.cluster.api_server == case.cluster.api_server)
        });
    }
    turns
}

/// A control plane keeps two cores busy, and takes as long to start as a dozen cases take to run.
pub fn suitable_jobs(backend: BackendType, cases: usize) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if backend.has_cheap_clusters() {
        (cores / 2).min(cases / 12).clamp(1, 8)
    } else {
        1
    }
}
