//! Decides which case a worker runs next, so that as few clusters as possible are started.

use std::collections::VecDeque;

use super::Settings;
use crate::cluster::backend::BackendType;
use crate::model::plan::{ApiServerPlan, Case};

/// A control plane keeps two cores busy.
const CORES_PER_JOB: usize = 2;
/// A control plane takes as long to start as a dozen small cases take to run.
const MIN_CASES_PER_JOB: usize = 12;
const MAX_DEFAULT_JOBS: usize = 8;

/// Returns the number of jobs to use if the user has not chosen one.
pub fn suitable_jobs(backend: BackendType, case_count: usize) -> usize {
    limit_jobs(
        backend,
        (cores() / CORES_PER_JOB).min(case_count / MIN_CASES_PER_JOB),
    )
}

/// Like [`suitable_jobs`], for cases that install whole stacks and run no script. Those leave a core
/// idle for much of their time, and clusters with different settings have to be started anyway.
pub fn jobs_for_stacks(backend: BackendType, cases: &[Case]) -> usize {
    let mut settings: Vec<ClusterSettings> = Vec::new();
    for own in cases.iter().map(settings_of) {
        if !settings.contains(&own) {
            settings.push(own);
        }
    }
    limit_jobs(backend, cores().min(settings.len()))
}

fn limit_jobs(backend: BackendType, wanted: usize) -> usize {
    if backend.has_cheap_clusters() {
        wanted.clamp(1, MAX_DEFAULT_JOBS)
    } else {
        1
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// What two cases must agree on to share a cluster.
type ClusterSettings<'a> = (&'a ApiServerPlan, Option<&'a str>);

fn settings_of(case: &Case) -> ClusterSettings<'_> {
    (&case.cluster.api_server, case.cluster.kubernetes.as_deref())
}

/// The cases that have yet to run.
pub struct Queue<'a> {
    /// Each case, with its position in the run's list, and so in the reports.
    cases: VecDeque<(usize, &'a Case)>,
    may_reorder: bool,
    /// The settings of each cluster that has been asked for, with the worker that has it.
    clusters: Vec<(usize, ClusterSettings<'a>)>,
}

impl<'a> Queue<'a> {
    pub fn new(cases: &[&'a Case], settings: &Settings) -> Self {
        // These depend on which case fails first.
        let needs_order =
            settings.fail_fast || settings.keep || cases.iter().any(|case| case.fail_fast);
        // A lone worker keeps its idle clusters, unless they are costly.
        let saves_starts = settings.jobs > 1 || settings.backend_config.backend.starts_slowly();
        Self {
            cases: cases.iter().copied().enumerate().collect(),
            may_reorder: saves_starts && !needs_order,
            clusters: Vec::new(),
        }
    }

    /// Takes the case that suits a worker best: one for a cluster that it has, or else one for a
    /// cluster that nobody has, or else the first.
    pub fn take(&mut self, worker: usize) -> Option<(usize, &'a Case)> {
        if !self.may_reorder {
            return self.cases.pop_front();
        }
        let mut settings = self.cases.iter().map(|(_, case)| settings_of(case));
        let for_own_cluster = settings
            .clone()
            .position(|own| self.clusters.contains(&(worker, own)));
        if let Some(position) = for_own_cluster {
            return self.cases.remove(position);
        }

        let is_new = |own| self.clusters.iter().all(|(_, taken)| *taken != own);
        let for_new_cluster = settings.position(is_new);
        // The worker that has the cluster gets to the last case before another could start one.
        let has_worked = self.clusters.iter().any(|(owner, _)| *owner == worker);
        if for_new_cluster.is_none() && has_worked && self.cases.len() == 1 {
            return None;
        }
        let (index, case) = self.cases.remove(for_new_cluster.unwrap_or(0))?;
        self.clusters.push((worker, settings_of(case)));
        Some((index, case))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::case_from;

    /// Each letter of `clusters` is a case for the cluster of that name. Returns what the workers
    /// get when they ask in the order of `turns`.
    fn taken(clusters: &str, settings: &Settings, turns: &[usize]) -> Vec<Option<usize>> {
        let case = |name: char| {
            let mut case =
                case_from("cluster: {nodes: {name: n}}\nsteps: {expect: {allocates: {}}}");
            case.cluster.api_server.pod_security = Some(name.into());
            case
        };
        let cases: Vec<Case> = clusters.chars().map(case).collect();
        let mut queue = Queue::new(&Vec::from_iter(&cases), settings);
        turns
            .iter()
            .map(|&worker| Some(queue.take(worker)?.0))
            .collect()
    }

    fn two_jobs() -> Settings {
        Settings {
            jobs: 2,
            ..Settings::default()
        }
    }

    #[test]
    fn each_worker_keeps_to_its_own_cluster() {
        let order = taken("aabab", &two_jobs(), &[0, 1, 1, 0, 0]);
        assert_eq!(order, [0, 2, 4, 1, 3].map(Some));
    }

    #[test]
    fn a_worker_with_no_cluster_shares_the_work_of_another() {
        assert_eq!(taken("aa", &two_jobs(), &[0, 1]), [0, 1].map(Some));
    }

    #[test]
    fn no_second_cluster_is_started_for_the_last_case() {
        let order = taken("aba", &two_jobs(), &[0, 1, 1, 0]);
        assert_eq!(order, [Some(0), Some(1), None, Some(2)]);
    }

    #[test]
    fn fail_fast_keeps_the_order() {
        let settings = Settings {
            fail_fast: true,
            ..two_jobs()
        };
        assert_eq!(taken("aab", &settings, &[0, 1, 0]), [0, 1, 2].map(Some));
    }
}
