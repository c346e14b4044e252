//! Distributes cases among workers, and reports their results in the order of the cases.
//!
//! All workers run on one thread and take cases from one queue. Every case gets exactly one result,
//! even if the run is interrupted or an earlier case has failed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::queue::Queue;
use super::{CaseResult, Event, Outcome, Worker};
use crate::cluster::backend::BackendConfig;
use crate::cluster::tools::ToolSource;
use crate::model::plan::Case;

/// The options that apply to all cases of a run.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub backend_config: BackendConfig,
    pub tools: ToolSource,
    /// Whether to skip the remaining cases once one has failed or ended in an error.
    pub fail_fast: bool,
    /// Whether a case fails, instead of being skipped, if its file or the backend rules it out.
    pub deny_skips: bool,
    /// Whether to leave one cluster running, preferably that of the first case that does not pass.
    pub keep: bool,
    /// How many clusters run cases at once.
    pub jobs: usize,
}

/// Runs lists of cases. It reuses its clusters from one run to the next.
pub struct Runner {
    settings: Settings,
    workers: Vec<Worker>,
}

impl Runner {
    /// Creates a runner. No cluster starts until a case needs one.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            workers: Vec::new(),
        }
    }

    /// Runs `cases`, and emits exactly one [`Event::Finished`] for each, in their order.
    ///
    /// Once `interrupt` is cancelled, running cases end in an error and the rest are skipped.
    pub async fn run(
        &mut self,
        cases: &[&Case],
        interrupt: &CancellationToken,
        emit: &dyn Fn(Event),
    ) {
        self.prepare_workers(cases.len());

        let dispatcher = Dispatcher {
            settings: &self.settings,
            interrupt,
            emit,
            queue: RefCell::new(Queue::new(cases, &self.settings)),
            results: RefCell::default(),
            has_failure: Cell::new(false),
            has_kept_cluster: Cell::new(false),
        };
        let jobs = self
            .workers
            .iter_mut()
            .enumerate()
            .map(|(number, worker)| dispatcher.run_queued_cases(number, worker));
        join_all(jobs).await;

        // If no failure has left a cluster to keep, any cluster will do.
        for worker in &mut self.workers {
            dispatcher.keep_cluster_if_wanted(worker);
        }
    }

    /// Adds the workers that a run needs, and lets those of earlier runs retry what failed then.
    fn prepare_workers(&mut self, case_count: usize) {
        let wanted = self.settings.jobs.clamp(1, case_count.max(1));
        while self.workers.len() < wanted {
            self.workers.push(Worker::new(self.settings.clone()));
        }
        for worker in &mut self.workers {
            worker.forget_errors();
        }
    }
}

/// The state that the workers share during one run. No cell stays borrowed across an `await`.
struct Dispatcher<'a> {
    settings: &'a Settings,
    interrupt: &'a CancellationToken,
    emit: &'a dyn Fn(Event),
    queue: RefCell<Queue<'a>>,
    results: RefCell<ReorderBuffer>,
    /// Whether a case has failed or ended in an error.
    has_failure: Cell<bool>,
    has_kept_cluster: Cell<bool>,
}

impl<'a> Dispatcher<'a> {
    /// Gives `worker` one case after another, until the queue has none for it.
    async fn run_queued_cases(&self, number: usize, worker: &mut Worker) {
        while let Some((index, case)) = self.next_case(number) {
            let result = match self.reason_to_skip(case) {
                Some(reason) => {
                    let backend = self.settings.backend_config.backend;
                    CaseResult::skipped(case, backend.name(), reason)
                }
                None => worker.run(case, self.interrupt, self.emit).await,
            };

            let is_failure = matches!(result.outcome, Outcome::Failed | Outcome::Error);
            self.report(index, result);
            if is_failure {
                self.has_failure.set(true);
                self.keep_cluster_if_wanted(worker);
            }
        }
    }

    fn next_case(&self, worker: usize) -> Option<(usize, &'a Case)> {
        self.queue.borrow_mut().take(worker)
    }

    /// Says why the run has stopped for `case`, or returns `None` if it has not.
    fn reason_to_skip(&self, case: &Case) -> Option<&'static str> {
        if self.interrupt.is_cancelled() {
            return Some("the run was interrupted");
        }
        if (self.settings.fail_fast || case.fail_fast) && self.has_failure.get() {
            return Some("an earlier scenario did not pass (--fail-fast)");
        }
        None
    }

    /// Emits a result as soon as those of all earlier cases have been emitted.
    fn report(&self, index: usize, result: CaseResult) {
        let ready = self.results.borrow_mut().insert(index, result);
        for result in ready {
            (self.emit)(Event::Finished(Box::new(result)));
        }
    }

    /// Leaves the worker's cluster running, if the user asked for one and has none yet.
    fn keep_cluster_if_wanted(&self, worker: &mut Worker) {
        if self.settings.keep && !self.has_kept_cluster.get() && !self.interrupt.is_cancelled() {
            self.has_kept_cluster.set(worker.keep_cluster(self.emit));
        }
    }
}

/// Holds back each result until those of all earlier cases have arrived.
#[derive(Default)]
struct ReorderBuffer {
    pending: BTreeMap<usize, CaseResult>,
    next_index: usize,
}

impl ReorderBuffer {
    /// Adds the result of the case at `index`, and returns the results that can now be reported.
    fn insert(&mut self, index: usize, result: CaseResult) -> Vec<CaseResult> {
        self.pending.insert(index, result);

        let mut ready = Vec::new();
        while let Some(next) = self.pending.remove(&self.next_index) {
            ready.push(next);
            self.next_index += 1;
        }
        ready
    }
}

/// Every case here is skipped or interrupted, so no test starts a cluster or downloads a tool.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::backend::BackendType;
    use crate::load;

    const SCENARIO: &str = "cluster: {nodes: [{name: n}]}\nsteps: [{expect: [{allocates: {}}]}]\n";

    fn runnable_case(name: &str) -> Case {
        Case {
            scenario: name.into(),
            ..load::case_from(SCENARIO)
        }
    }

    fn skipped_case(name: &str) -> Case {
        Case {
            skip_reason: Some("not today".into()),
            ..runnable_case(name)
        }
    }

    /// Runs `cases`, and returns their results in the order in which they were reported.
    async fn run(
        runner: &mut Runner,
        cases: &[Case],
        interrupt: &CancellationToken,
    ) -> Vec<CaseResult> {
        let results = RefCell::new(Vec::new());
        let emit = |event: Event| match event {
            Event::Finished(result) => results.borrow_mut().push(*result),
            _ => panic!("a case that does not run caused an event other than its result"),
        };
        let cases: Vec<&Case> = cases.iter().collect();
        runner.run(&cases, interrupt, &emit).await;
        results.take()
    }

    async fn run_with(settings: Settings, cases: &[Case]) -> Vec<CaseResult> {
        run(&mut Runner::new(settings), cases, &CancellationToken::new()).await
    }

    fn titles(results: &[CaseResult]) -> Vec<String> {
        results.iter().map(CaseResult::title).collect()
    }

    fn outcomes(results: &[CaseResult]) -> Vec<Outcome> {
        results.iter().map(|result| result.outcome).collect()
    }

    #[tokio::test]
    async fn every_case_finishes_once_and_in_order_with_any_number_of_jobs() {
        let names = ["e", "d", "c", "b", "a"];
        let cases = names.map(skipped_case);
        for jobs in [0, 1, 3, 20] {
            let settings = Settings {
                jobs,
                ..Settings::default()
            };
            let results = run_with(settings, &cases).await;
            assert_eq!(titles(&results), names, "with {jobs} jobs");
            assert_eq!(outcomes(&results), [Outcome::Skipped; 5]);
        }
    }

    #[tokio::test]
    async fn cases_that_run_out_of_order_are_reported_in_order() {
        let mut cases = ["a", "b", "c", "d"].map(skipped_case);
        cases[1].cluster.api_server.pod_security = Some("restricted".into());
        let settings = Settings {
            backend_config: BackendConfig {
                backend: BackendType::Kind,
                ..BackendConfig::default()
            },
            jobs: 2,
            ..Settings::default()
        };

        let results = run_with(settings, &cases).await;
        assert_eq!(titles(&results), ["a", "b", "c", "d"]);
    }

    #[tokio::test]
    async fn deny_skips_turns_a_skip_into_a_failure() {
        let needs_kubelet = Case {
            requires_kubelet: true,
            ..runnable_case("b")
        };
        let cases = [skipped_case("a"), needs_kubelet];

        let results = run_with(Settings::default(), &cases).await;
        assert_eq!(outcomes(&results), [Outcome::Skipped; 2]);
        assert_eq!(results[0].message.as_deref(), Some("not today"));

        let settings = Settings {
            deny_skips: true,
            ..Settings::default()
        };
        let results = run_with(settings, &cases).await;
        assert_eq!(outcomes(&results), [Outcome::Failed; 2]);
        assert_eq!(
            results[0].message.as_deref(),
            Some("--deny-skips forbids skipping it: not today")
        );
    }

    #[tokio::test]
    async fn fail_fast_skips_the_rest_of_the_run_after_a_failure() {
        let cases = ["a", "b", "c"].map(skipped_case);
        let mut runner = Runner::new(Settings {
            deny_skips: true,
            fail_fast: true,
            ..Settings::default()
        });

        // The failure in the first run must not make the second run skip its first case.
        for _ in 0..2 {
            let results = run(&mut runner, &cases, &CancellationToken::new()).await;
            assert_eq!(
                outcomes(&results),
                [Outcome::Failed, Outcome::Skipped, Outcome::Skipped]
            );
            for result in &results[1..] {
                assert_eq!(
                    result.message.as_deref(),
                    Some("an earlier scenario did not pass (--fail-fast)")
                );
            }
        }
    }

    #[tokio::test]
    async fn an_interrupted_run_skips_every_case_even_with_deny_skips() {
        let cases = [runnable_case("a"), skipped_case("b"), runnable_case("c")];
        let mut runner = Runner::new(Settings {
            deny_skips: true,
            jobs: 2,
            ..Settings::default()
        });
        let interrupt = CancellationToken::new();
        interrupt.cancel();

        let results = run(&mut runner, &cases, &interrupt).await;
        assert_eq!(titles(&results), ["a", "b", "c"]);
        assert_eq!(outcomes(&results), [Outcome::Skipped; 3]);
        for result in &results {
            assert_eq!(result.message.as_deref(), Some("the run was interrupted"));
        }
    }
}
