//! Runs a block of operations, which is a step's `try`, `catch`, `finally` or `cleanup`.
//!
//! This module does what all operations have in common: their scope, their documents and their
//! outputs. The work of each kind of operation is in a module of its own.

use std::time::Duration;

use serde_json::{Value, json};

use super::{OperationResult, TestRun};
use crate::load::read_named_file;
use crate::model::assertion::{Scope, fill_text};
use crate::model::plan::chainsaw::{Documents, Operation, Timeouts, Verb};
use crate::util::error::Error;

/// What a block does after one of its operations has failed.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    /// The block stops, unless the operation has `continueOnError` and nothing is broken.
    Stop,
    /// The block runs the rest of its operations, whatever has happened.
    Continue,
}

/// How a block of operations ended.
#[derive(PartialEq)]
pub enum BlockOutcome {
    /// Every operation succeeded.
    Succeeded,
    /// An operation failed, and the rest still ran.
    ContinuedAfterFailure,
    /// An operation failed, and the rest did not run.
    Stopped,
}

impl TestRun<'_, '_> {
    /// Runs operations in order, and records the outcome of each under `block_name`.
    pub(super) async fn run_block(
        &mut self,
        operations: &[Operation],
        block_name: &str,
        scope: &mut Scope,
        on_failure: OnFailure,
    ) -> BlockOutcome {
        let mut outcome = BlockOutcome::Succeeded;
        for (operation, id) in operations.iter().zip(1..) {
            let awaited = format!("the {} at {}", operation.keyword, operation.location);
            self.context.report_waiting(&awaited);

            let result = self.run_operation(operation, id, scope).await;
            if self.record_outcome(operation.keyword, block_name, &operation.location, result) {
                continue;
            }

            let may_continue = operation.continues_on_error && self.error.is_none();
            if on_failure == OnFailure::Stop && !may_continue {
                return BlockOutcome::Stopped;
            }
            outcome = BlockOutcome::ContinuedAfterFailure;
        }
        outcome
    }

    /// Runs an operation once for each of its documents. Its outputs are bound in `step_scope`, so
    /// that later operations can use them.
    async fn run_operation(
        &mut self,
        operation: &Operation,
        id: usize,
        step_scope: &mut Scope,
    ) -> OperationResult {
        let documents = match &operation.verb {
            Verb::Write {
                objects: source, ..
            }
            | Verb::Delete(source)
            | Verb::Assert { trees: source, .. } => {
                let scope = self.operation_scope(operation, id, 0, step_scope).await?;
                self.load_documents(source, operation, &scope).await?
            }
            // These have no documents, and run once.
            Verb::Run(_) | Verb::Kubectl(_) | Verb::Sleep(_) => vec![Value::Null],
        };

        for (document, resource_id) in documents.iter().zip(1..) {
            let mut scope = self
                .operation_scope(operation, id, resource_id, step_scope)
                .await?;
            let result = self.run_verb(operation, document, &mut scope).await?;

            for output in &operation.outputs {
                if let Some((name, value)) = self.evaluate_binding(output, &result, &scope).await? {
                    scope.bind(&name, value.clone());
                    step_scope.bind(&name, value);
                }
            }
        }
        Ok(())
    }

    /// Runs an operation on one document. Returns the input for its outputs' expressions, which is
    /// the object for a write and null for anything else.
    async fn run_verb(
        &mut self,
        operation: &Operation,
        document: &Value,
        scope: &mut Scope,
    ) -> OperationResult<Value> {
        match &operation.verb {
            Verb::Write {
                is_dry_run,
                subresource,
                ..
            } => {
                let subresource = subresource.as_deref();
                return self
                    .run_write(operation, document, *is_dry_run, subresource, scope)
                    .await;
            }
            Verb::Delete(_) => self.run_delete(operation, document, scope).await?,
            Verb::Assert { must_match, .. } => {
                self.run_assertion(operation, document, *must_match, scope)
                    .await?;
            }
            Verb::Run(invocation) => self.run_command(operation, invocation, scope).await?,
            Verb::Kubectl(fields) => self.run_kubectl(operation, fields, scope).await?,
            Verb::Sleep(duration) => tokio::time::sleep(*duration).await,
        }
        Ok(Value::Null)
    }

    /// Returns the step's scope with `$operation`, `$timeouts` and the operation's bindings added.
    /// It is an error for the operation to name a cluster.
    ///
    /// `id` and `resource_id` number the operation and its document, from 1. The latter is 0 until
    /// the documents have been loaded.
    async fn operation_scope(
        &self,
        operation: &Operation,
        id: usize,
        resource_id: usize,
        step_scope: &Scope,
    ) -> OperationResult<Scope> {
        let settings = &operation.settings;
        let mut scope = step_scope.with("operation", json!({"id": id, "resourceId": resource_id}));
        scope.bind("timeouts", timeouts_to_json(&settings.timeouts));
        self.bind_all(&operation.bindings, &mut scope).await?;

        let cluster = self
            .evaluate(&scope, |scope| fill_text(&settings.cluster, scope))
            .await?;
        if !cluster.is_empty() {
            let message = format!(
                "the Test names the cluster {cluster}, and several clusters are not supported"
            );
            return Err(Error::new(message).into());
        }
        Ok(scope)
    }

    /// Returns an operation's documents. If an expression names their file, it is read only here.
    async fn load_documents(
        &self,
        source: &Documents,
        operation: &Operation,
        scope: &Scope,
    ) -> OperationResult<Vec<Value>> {
        match source {
            Documents::Read(documents) => Ok(documents.clone()),
            Documents::FileExpression(expression) => {
                let file_name = self
                    .evaluate(scope, |scope| fill_text(expression, scope))
                    .await?;
                read_named_file(&self.test.folder, &file_name, operation)
                    .map_err(|problems| Error::new(problems[0].one_line()).into())
            }
        }
    }
}

/// Returns the value of `$timeouts`.
fn timeouts_to_json(timeouts: &Timeouts) -> Value {
    let in_seconds = |timeout: Duration| format!("{}s", timeout.as_secs_f64());
    json!({
        "apply": in_seconds(timeouts.apply),
        "assert": in_seconds(timeouts.assert),
        "cleanup": in_seconds(timeouts.cleanup),
        "delete": in_seconds(timeouts.delete),
        "error": in_seconds(timeouts.error),
        "exec": in_seconds(timeouts.exec),
    })
}
