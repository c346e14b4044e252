//! The `script` and `command` operations, which run a program that the Test names.
//!
//! If the operation has a `check`, that decides whether it succeeds, instead of the exit status.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{OperationError, OperationResult, TestRun};
use crate::model::assertion::{Difference, Scope};
use crate::model::plan::Reason;
use crate::model::plan::chainsaw::{Invocation, Operation};

impl TestRun<'_, '_> {
    /// Runs the program, binds `$stdout`, `$stderr` and `$error`, and judges the result.
    pub(super) async fn run_command(
        &mut self,
        operation: &Operation,
        invocation: &Invocation,
        scope: &mut Scope,
    ) -> OperationResult {
        let variables = self.evaluate_variables(invocation, scope).await?;
        self.context.mark_changed();
        let output = self
            .run_program(invocation, &variables, operation.timeout)
            .await?;

        let error = output.exit.error_message();
        scope.bind("stdout", output.stdout);
        scope.bind("stderr", output.stderr);
        scope.bind("error", error.clone());
        self.record_secrets_in_namespace(&self.namespace).await;

        // If the program never finished, what it did not print proves nothing. A check then counts
        // only if it looks at `$error`.
        let is_check_conclusive = output.exit.is_finished() || checks_error_binding(operation);
        let checked = self
            .check_expectations(operation, &Value::Null, scope)
            .await?;
        if is_check_conclusive && let Some(differences) = checked {
            if differences.is_empty() {
                return Ok(());
            }
            let list = describe_differences(&differences, invocation.hides_output);
            let cause = format!("`check` is not met:{list}{}", output.excerpt);
            return Err(OperationError::mismatch(cause));
        }

        if let Some(error) = error {
            let cause = format!(
                "the {} failed ({error}){}",
                operation.keyword, output.excerpt
            );
            return Err(OperationError::failed(Reason::ScriptFailed, cause));
        }
        Ok(())
    }

    /// Returns `NAMESPACE` and the operation's environment variables. Each variable is also a
    /// binding for those after it, but not for the rest of the operation.
    async fn evaluate_variables(
        &self,
        invocation: &Invocation,
        scope: &Scope,
    ) -> OperationResult<BTreeMap<String, String>> {
        let mut variables = BTreeMap::from([("NAMESPACE".to_owned(), self.namespace.clone())]);
        let mut scope = scope.clone();
        for binding in &invocation.environment {
            let evaluated = self.evaluate_binding(binding, &Value::Null, &scope).await?;
            let Some((name, value)) = evaluated else {
                continue;
            };
            let Some(text) = value.as_str() else {
                let cause = format!("the variable {name} must come to a string");
                return Err(OperationError::failed(Reason::ScriptFailed, cause));
            };
            variables.insert(name.clone(), text.to_owned());
            scope.bind(&name, value);
        }
        Ok(variables)
    }
}

/// Whether the operation's `check` mentions `$error`.
fn checks_error_binding(operation: &Operation) -> bool {
    operation
        .expectations
        .iter()
        .any(|expectation| expectation.check.to_string().contains("$error"))
}

/// Formats differences to follow a colon. If the program's output is hidden, only their paths are
/// given, because their messages may quote it.
fn describe_differences(differences: &[Difference], hides_output: bool) -> String {
    if !hides_output {
        return Difference::format_list(differences);
    }
    differences
        .iter()
        .map(|difference| format!(" {}", difference.path))
        .collect()
}
