//! Runs Chainsaw Tests: their namespace, their steps with `catch` and `finally`, and their cleanup.

mod assertions;
mod commands;
mod evaluation;
mod objects;

use std::cell::RefCell;
use std::fmt::Write;

use serde_json::{Value, json};

use super::StepContext;
use super::script::Scratch;
use crate::model::assertion::{Scope, fill, fill_text};
use crate::model::judge::{Failure, Finding};
use crate::model::plan::Reason;
use crate::model::plan::chainsaw::{Documents, Operation, Settings, Test, TestStep, Verb};
use crate::util::error::{Context, Error, Result};
use crate::util::hex::random_hex;
use crate::util::process::workspace::Workspace;

/// Why an operation did not succeed.
enum OperationError {
    Failed(Box<Finding>),
    Broke(Error),
}

type OperationResult<T = ()> = std::result::Result<T, OperationError>;

impl OperationError {
    fn of(reason: Reason, cause: impl Into<String>) -> Self {
        Self::Failed(Finding::new(reason, cause).into())
    }
}

impl<E: Into<Error>> From<E> for OperationError {
    fn from(error: E) -> Self {
        Self::Broke(error.into())
    }
}

/// How a list of operations ended.
#[derive(PartialEq)]
enum Flow {
    Held,
    /// One failed, and the rest ran.
    WentOn,
    Stopped,
}

/// One Test on a context.
struct TestRun<'s, 'a> {
    context: &'s mut StepContext<'a>,
    scratch: &'s Scratch,
    test: &'s Test,
    namespace: String,
    /// The paths of the objects that the current step has created, oldest first.
    created: Vec<String>,
    /// What its scripts have left running.
    leftovers: Vec<Workspace>,
    log: String,
    /// What the objects hold that it may have shown, and may delete before its end.
    secrets: RefCell<crate::model::redact::Secrets>,
    /// The first thing that broke. Cleanup still runs after it.
    fault: Option<Error>,
}

/// Records its own failures, because each has a place in a Test's file.
pub async fn run(
    context: &mut StepContext<'_>,
    scratch: &Scratch,
    tests: &[Test],
    is_last_step: bool,
) -> Result<()> {
    for (index, test) in tests.iter().enumerate() {
        if test.settings.fail_fast && !context.record.failures.is_empty() {
            context
                .record
                .warnings
                .push(format!("{} was not run, because of failFast", test.name));
            continue;
        }
        let before = context.record.failures.len();
        let namespace = test
            .namespace
            .clone()
            .unwrap_or_else(|| format!("chainsaw-{}", random_hex::<4>()));
        let mut run = TestRun {
            context,
            scratch,
            test,
            namespace,
            created: vec![],
            leftovers: vec![],
            log: String::new(),
            secrets: RefCell::default(),
            fault: None,
        };
        run.play(is_last_step && index + 1 == tests.len()).await;
        let TestRun {
            log,
            secrets,
            fault,
            ..
        } = run;
        context.record.secrets.merge(secrets.take());
        if context.record.failures.len() > before || fault.is_some() {
            let name = format!("chainsaw-{}", context.record.logs.len() + 1);
            let path = context.cluster.case_folder().join(format!("{name}.log"));
            std::fs::write(&path, log).context("writing the Test's log")?;
            context.record.logs.push((name, path));
        }
        fault.map_or(Ok(()), Err)?;
    }
    Ok(())
}

impl TestRun<'_, '_> {
    async fn play(&mut self, is_last: bool) {
        let (test, mut scope, mut done) = (self.test, Scope::default(), vec![]);
        let prepared = self.prepare(&mut scope).await;
        let namespace = self.created.pop();
        if self.note("test", "", &test.location, prepared) {
            for (step, id) in test.steps.iter().zip(1..) {
                let mut scope = scope.with("step", json!({"id": id}));
                let flow = self.step(step, &mut scope).await;
                done.push((step, scope, std::mem::take(&mut self.created)));
                if flow == Flow::Stopped || self.fault.is_some() {
                    break;
                }
            }
        }
        if self.context.record.failures.is_empty() && self.context.case.expects().next().is_none() {
            self.observe().await;
        }
        tokio::time::sleep(test.delay_before_cleanup).await;
        for (step, mut scope, created) in done.into_iter().rev() {
            for path in created.iter().rev().filter(|_| !step.settings.skip_delete) {
                let removed = self
                    .remove(path, &step.settings, step.settings.timeouts.cleanup)
                    .await;
                self.note("cleanup", &step.name, &step.location, removed);
            }
            self.operations(
                &step.cleanup,
                &format!("{}, cleanup", step.name),
                &mut scope,
                false,
            )
            .await;
        }
        // The cluster's reset is far quicker than Kubernetes is to delete a namespace.
        let is_reset_next = is_last && self.context.cluster.capabilities().resets_between_cases;
        if let Some(path) = namespace.filter(|_| !test.settings.skip_delete && !is_reset_next) {
            let removed = self.remove_namespace(&path).await;
            self.note("cleanup", "", &test.location, removed);
        }
    }

    async fn prepare(&mut self, scope: &mut Scope) -> OperationResult {
        let test = self.test;
        for (name, value) in [
            ("test", test.info.clone()),
            ("values", test.values.clone()),
            ("client", json!({})),
            ("config", json!({})),
        ] {
            scope.bind(name, value);
        }
        self.bind(&test.early_bindings, &Value::Null, scope).await?;
        let mut object = json!({"metadata": {"name": self.namespace}});
        scope.bind("namespace", self.namespace.as_str());
        if let Some(template) = &test.namespace_template {
            let own = self
                .evaluate(scope, |scope| fill(template, &object, scope))
                .await?;
            crate::util::json::merge(&mut object, &own);
        }
        self.namespace = object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .into();
        scope.bind("namespace", self.namespace.as_str());
        self.create_namespace(&object).await?;
        self.bind(&test.bindings, &Value::Null, scope).await
    }

    async fn step(&mut self, step: &TestStep, scope: &mut Scope) -> Flow {
        let bound = self.bind(&step.bindings, &Value::Null, scope).await;
        let flow = match self.note("bindings", &step.name, &step.location, bound) {
            true => self.operations(&step.tries, &step.name, scope, true).await,
            false => Flow::Stopped,
        };
        if flow != Flow::Held {
            self.operations(&step.catch, &format!("{}, catch", step.name), scope, false)
                .await;
        }
        self.operations(
            &step.finally,
            &format!("{}, finally", step.name),
            scope,
            false,
        )
        .await;
        flow
    }

    async fn operations(
        &mut self,
        operations: &[Operation],
        part: &str,
        scope: &mut Scope,
        stops: bool,
    ) -> Flow {
        let mut flow = Flow::Held;
        for (operation, id) in operations.iter().zip(1..) {
            self.context.report_waiting(&format!(
                "the {} at {}",
                operation.keyword, operation.location
            ));
            let outcome = self.operation(operation, id, scope).await;
            if !self.note(operation.keyword, part, &operation.location, outcome) {
                if stops && (!operation.continues_on_error || self.fault.is_some()) {
                    return Flow::Stopped;
                }
                flow = Flow::WentOn;
            }
        }
        flow
    }

    /// Its outputs are bound in `outer`.
    async fn operation(
        &mut self,
        operation: &Operation,
        id: usize,
        outer: &mut Scope,
    ) -> OperationResult {
        let documents = match &operation.verb {
            Verb::Write { objects: own, .. }
            | Verb::Delete(own)
            | Verb::Assert { trees: own, .. } => {
                self.documents(
                    own,
                    operation,
                    &self.scope_of(operation, id, 0, outer).await?,
                )
                .await?
            }
            _ => vec![Value::Null],
        };
        for (document, number) in documents.iter().zip(1..) {
            let scope = &mut self.scope_of(operation, id, number, outer).await?;
            let result = match &operation.verb {
                Verb::Write {
                    is_dry_run,
                    subresource,
                    ..
                } => {
                    self.write(
                        operation,
                        document,
                        *is_dry_run,
                        subresource.as_deref(),
                        scope,
                    )
                    .await?
                }
                Verb::Delete(_) => self.delete(operation, document, scope).await?.into(),
                Verb::Assert { must_match, .. } => self
                    .assert(operation, document, *must_match, scope)
                    .await?
                    .into(),
                Verb::Run(invocation) => self.run(operation, invocation, scope).await?.into(),
                Verb::Kubectl(fields) => self.kubectl(operation, fields, scope).await?.into(),
                Verb::Sleep(duration) => {
                    tokio::time::sleep(*duration).await;
                    Value::Null
                }
            };
            for output in &operation.outputs {
                if let Some((name, value)) = self.binding(output, &result, scope).await? {
                    scope.bind(&name, value.clone());
                    outer.bind(&name, value);
                }
            }
        }
        Ok(())
    }

    async fn scope_of(
        &self,
        operation: &Operation,
        id: usize,
        number: usize,
        outer: &Scope,
    ) -> OperationResult<Scope> {
        let Settings {
            timeouts: limits,
            cluster,
            ..
        } = &operation.settings;
        let named = [
            ("apply", limits.apply),
            ("assert", limits.assert),
            ("cleanup", limits.cleanup),
            ("delete", limits.delete),
            ("error", limits.error),
            ("exec", limits.exec),
        ];
        let mut scope = outer.with("operation", json!({"id": id, "resourceId": number}));
        scope.bind(
            "timeouts",
            named
                .map(|(name, limit)| (name, format!("{}s", limit.as_secs_f64())))
                .into_iter()
                .collect::<Value>(),
        );
        self.bind(&operation.bindings, &Value::Null, &mut scope)
            .await?;
        match self
            .evaluate(&scope, |scope| fill_text(cluster, scope))
            .await?
            .as_str()
        {
            "" => Ok(scope),
            name => Err(Error::new(format!(
                "the Test names the cluster {name}, and several clusters are not supported"
            ))
            .into()),
        }
    }

    async fn documents(
        &self,
        documents: &Documents,
        operation: &Operation,
        scope: &Scope,
    ) -> OperationResult<Vec<Value>> {
        match documents {
            Documents::Read(read) => Ok(read.clone()),
            Documents::Named(expression) => {
                let name = self
                    .evaluate(scope, |scope| fill_text(expression, scope))
                    .await?;
                crate::load::read_named_file(&self.test.folder, &name, operation)
                    .map_err(|problems| Error::new(problems[0].one_line()).into())
            }
        }
    }

    /// Returns whether it succeeded.
    fn note(
        &mut self,
        keyword: &'static str,
        part: &str,
        location: &str,
        outcome: OperationResult,
    ) -> bool {
        let title = format!(
            "{keyword} in {}{}{part}",
            self.test.name,
            if part.is_empty() { "" } else { ", " }
        );
        let _ = writeln!(
            self.log,
            "{location}  {title}: {}",
            if outcome.is_ok() { "done" } else { "failed" }
        );
        match outcome {
            Ok(()) => return true,
            Err(OperationError::Failed(finding)) => {
                self.context.record.failures.push(Failure {
                    title,
                    ..Failure::for_step(keyword, location, vec![*finding])
                });
            }
            Err(OperationError::Broke(fault)) => {
                self.fault.get_or_insert(Error {
                    message: format!("{location}: {fault}"),
                    ..fault
                });
            }
        }
        false
    }

    /// Keeps the cluster as it is now for the report, because the cleanup is still to come.
    async fn observe(&mut self) {
        if let Ok(mut observation) = self.context.cluster.cache.list_fresh().await {
            self.context.cluster.backend().annotate(&mut observation);
            self.context.record.observation = observation;
        }
    }
}
