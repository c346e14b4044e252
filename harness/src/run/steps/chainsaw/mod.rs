//! The `chainsaw` step. It runs Chainsaw Tests: their namespace, their steps with `catch` and
//! `finally`, and their cleanup.
//!
//! A Test's cleanup runs even if one of its operations has failed, or a tool has broken. The
//! submodules each add one group of methods to [`TestRun`].

mod assertions;
mod commands;
mod delete;
mod error;
mod evaluation;
mod idle;
mod kubectl;
mod namespace;
mod objects;
mod operations;
mod process;
mod write;

use std::cell::RefCell;
use std::fmt::Write;

use serde_json::{Value, json};

use super::StepContext;
use super::script::Scratch;
use crate::k8s::manifest::secret_values;
use crate::k8s::paths::collection_path;
use crate::model::assertion::Scope;
use crate::model::judge::Failure;
use crate::model::plan::chainsaw::{Test, TestStep};
use crate::model::redact::Secrets;
use crate::run::record::KeptLog;
use crate::util::error::{Context, Error, Result};
use crate::util::hex::random_hex;
use crate::util::process::workspace::Workspace;
use error::{OperationError, OperationResult};
use operations::{BlockOutcome, OnFailure};

/// Runs the Tests in order. `is_last_step` says that the case has no step after this one.
///
/// Unlike other steps, this one records its failures itself, because each of them has a location
/// in a Test's file.
pub async fn run(
    context: &mut StepContext<'_>,
    scratch: &Scratch,
    tests: &[Test],
    is_last_step: bool,
) -> Result<()> {
    for (index, test) in tests.iter().enumerate() {
        if test.settings.fail_fast && !context.record.failures.is_empty() {
            let warning = format!("{} was not run, because of failFast", test.name);
            context.record.warnings.push(warning);
            continue;
        }

        let is_last_in_case = is_last_step && index + 1 == tests.len();
        let mut test_run = TestRun::new(context, scratch, test);
        test_run.run(is_last_in_case).await;
        test_run.finish()?;
    }
    Ok(())
}

/// The state of one Test while it runs.
struct TestRun<'s, 'a> {
    context: &'s mut StepContext<'a>,
    scratch: &'s Scratch,
    test: &'s Test,
    /// The Test's namespace, which is the default for its objects.
    namespace: String,
    /// The API paths of the objects that the current step has created, oldest first.
    created_paths: Vec<String>,
    /// The workspaces in which the Test's scripts have left processes running. Dropping them ends
    /// those processes.
    background_workspaces: Vec<Workspace>,
    /// The outcome of each operation, and the output of each program.
    log: String,
    /// The secret values that the Test may have shown in a message or in its log. They are
    /// collected as it runs, because it may delete the objects that hold them before it ends.
    secrets: RefCell<Secrets>,
    /// How many failures the case had when the Test started.
    earlier_failure_count: usize,
    /// The first error from a broken tool or cluster. Cleanup still runs after it.
    error: Option<Error>,
}

/// A step that has run, with what its cleanup needs.
struct FinishedStep<'s> {
    step: &'s TestStep,
    scope: Scope,
    /// The API paths of the objects that the step created, oldest first.
    created_paths: Vec<String>,
}

impl<'s, 'a> TestRun<'s, 'a> {
    fn new(context: &'s mut StepContext<'a>, scratch: &'s Scratch, test: &'s Test) -> Self {
        let namespace = match &test.namespace {
            Some(namespace) => namespace.clone(),
            None => format!("chainsaw-{}", random_hex::<4>()),
        };
        let earlier_failure_count = context.record.failures.len();
        Self {
            context,
            scratch,
            test,
            namespace,
            created_paths: Vec::new(),
            background_workspaces: Vec::new(),
            log: String::new(),
            secrets: RefCell::default(),
            earlier_failure_count,
            error: None,
        }
    }

    /// Runs the Test from its setup to its cleanup, and records whatever goes wrong.
    async fn run(&mut self, is_last_in_case: bool) {
        let test = self.test;

        let mut scope = Scope::default();
        let setup = self.set_up(&mut scope).await;
        // The setup creates nothing but the namespace, and that only if it did not exist.
        let namespace_path = self.created_paths.pop();
        let finished_steps = if self.record_outcome("test", "", &test.location, setup) {
            self.run_steps(&scope).await
        } else {
            Vec::new()
        };

        let has_expect_step = self.context.case.expect_steps().next().is_some();
        if self.context.record.failures.is_empty() && !has_expect_step {
            self.record_observation().await;
        }

        tokio::time::sleep(test.delay_before_cleanup).await;
        for finished in finished_steps.into_iter().rev() {
            self.clean_up_step(finished).await;
        }

        // Resetting the cluster is far quicker than waiting for Kubernetes to delete a namespace.
        let is_reset_next =
            is_last_in_case && self.context.cluster.capabilities().resets_between_cases;
        if let Some(path) = namespace_path
            && !test.settings.skip_delete
            && !is_reset_next
        {
            let deletion = self.delete_namespace(&path).await;
            self.record_outcome("cleanup", "", &test.location, deletion);
        }
    }

    /// Adds the Test's secrets to the record, and its log too unless it passed. Returns the error
    /// from a broken tool or cluster, if there was one.
    fn finish(self) -> Result<()> {
        let context = self.context;
        context.record.secrets.merge(self.secrets.into_inner());

        let has_failed = context.record.failures.len() > self.earlier_failure_count;
        if has_failed || self.error.is_some() {
            let name = format!("chainsaw-{}", context.record.logs.len() + 1);
            let path = context.cluster.case_folder().join(format!("{name}.log"));
            std::fs::write(&path, &self.log).context("writing the Test's log")?;
            context.record.logs.push(KeptLog {
                name,
                path,
                is_quoted: false,
            });
        }

        match self.error {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Creates the Test's namespace, and binds the variables that all of its steps can use.
    async fn set_up(&mut self, scope: &mut Scope) -> OperationResult {
        let test = self.test;
        scope.bind("test", test.info.clone());
        scope.bind("values", test.values.clone());
        scope.bind("client", json!({}));
        scope.bind("config", json!({}));

        self.bind_all(&test.scenario_bindings, scope).await?;
        self.set_up_namespace(scope).await?;
        self.bind_all(&test.bindings, scope).await
    }

    /// Runs the steps until one stops the Test. Returns those that ran, including that one.
    async fn run_steps(&mut self, test_scope: &Scope) -> Vec<FinishedStep<'s>> {
        let test = self.test;
        let mut finished_steps = Vec::new();
        for (step, id) in test.steps.iter().zip(1..) {
            let mut scope = test_scope.with("step", json!({"id": id}));
            let outcome = self.run_step(step, &mut scope).await;
            finished_steps.push(FinishedStep {
                step,
                scope,
                created_paths: std::mem::take(&mut self.created_paths),
            });
            if outcome == BlockOutcome::Stopped || self.error.is_some() {
                break;
            }
        }
        finished_steps
    }

    /// Runs a step's `try`, then its `catch` if anything failed, and then its `finally`. Returns
    /// the outcome of the `try`.
    async fn run_step(&mut self, step: &TestStep, scope: &mut Scope) -> BlockOutcome {
        let bound = self.bind_all(&step.bindings, scope).await;
        let outcome = if self.record_outcome("bindings", &step.name, &step.location, bound) {
            self.run_block(&step.try_operations, &step.name, scope, OnFailure::Stop)
                .await
        } else {
            BlockOutcome::Stopped
        };

        if outcome != BlockOutcome::Succeeded {
            let block_name = format!("{}, catch", step.name);
            self.run_block(&step.catch, &block_name, scope, OnFailure::Continue)
                .await;
        }

        let block_name = format!("{}, finally", step.name);
        self.run_block(&step.finally, &block_name, scope, OnFailure::Continue)
            .await;
        outcome
    }

    /// Deletes the objects that a step created, newest first, and then runs its `cleanup`.
    async fn clean_up_step(&mut self, finished: FinishedStep<'_>) {
        let FinishedStep {
            step,
            mut scope,
            created_paths,
        } = finished;

        if !step.settings.skip_delete {
            for path in created_paths.iter().rev() {
                let deletion = self.delete_created(path, &step.settings).await;
                self.record_outcome("cleanup", &step.name, &step.location, deletion);
            }
        }

        let block_name = format!("{}, cleanup", step.name);
        self.run_block(&step.cleanup, &block_name, &mut scope, OnFailure::Continue)
            .await;
    }

    /// Logs an outcome, records it if it is a failure or an error, and returns whether it is a
    /// success. `block_name` is empty for what belongs to the Test rather than to one of its steps.
    fn record_outcome(
        &mut self,
        keyword: &'static str,
        block_name: &str,
        location: &str,
        outcome: OperationResult,
    ) -> bool {
        let title = if block_name.is_empty() {
            format!("{keyword} in {}", self.test.name)
        } else {
            format!("{keyword} in {}, {block_name}", self.test.name)
        };
        let succeeded = outcome.is_ok();
        let status = if succeeded { "done" } else { "failed" };
        let _ = writeln!(self.log, "{location}  {title}: {status}");

        match outcome {
            Ok(()) => {}
            Err(OperationError::Failed(finding)) => {
                self.context.record.failures.push(Failure {
                    title,
                    ..Failure::for_step(keyword, location, vec![*finding])
                });
            }
            Err(OperationError::Broken(error)) => {
                self.error.get_or_insert(Error {
                    message: format!("{location}: {error}"),
                    ..error
                });
            }
        }
        succeeded
    }

    /// Saves the cluster's current state for the report, before the cleanup changes it.
    async fn record_observation(&mut self) {
        if let Ok(mut observation) = self.context.cluster.cache.list_fresh().await {
            self.context.cluster.backend().annotate(&mut observation);
            self.context.record.observation = observation;
        }
    }

    /// Records the secret values in objects that a message may quote, so that they are redacted.
    fn record_secrets(&self, objects: &[Value]) {
        let mut secrets = self.secrets.borrow_mut();
        for object in objects {
            secrets.record_object(object);
        }
    }

    /// Records the values of the Secrets in a namespace, or in all namespaces if it is empty,
    /// because a program may have printed them.
    async fn record_secrets_in_namespace(&self, namespace: &str) {
        let path = collection_path("v1", "secrets", namespace);
        // An error is ignored, since an account that can't list Secrets has not printed them.
        let list: Value = self.context.api().get(&path).await.unwrap_or_default();

        let items = list["items"].as_array().into_iter().flatten();
        self.secrets.borrow_mut().add(items.flat_map(secret_values));
    }
}
