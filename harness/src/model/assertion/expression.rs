//! Parses and evaluates a JMESPath expression, in the dialect that Chainsaw's users write.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use jpx_core::ast::Ast;
use jpx_core::interpreter::interpret;
use jpx_core::{Context, ErrorReason};
use serde_json::Value;

use super::analysis::Analysis;
use super::functions::{ANSWERS, RUNTIME};
use super::{ClusterQuery, EvaluationError, Scope, arithmetic};
use crate::util::text::nearest;

const MAX_SOURCE_BYTES: usize = 4096;

/// A parsed expression that calls only supported functions.
#[derive(Debug, Clone)]
pub struct Expression {
    /// The text as the user wrote it, without surrounding white space.
    pub source: String,
    ast: Arc<Ast>,
    /// What the expression uses, and what to warn its author of.
    pub analysis: Analysis,
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!(
                "this expression is longer than the limit of {MAX_SOURCE_BYTES} bytes"
            ));
        }

        let mut ast = parse_ast(source).map_err(|cause| {
            format!("`{source}` is not a JMESPath expression that Landfall reads: {cause}")
        })?;
        let analysis = Analysis::rewrite_and_analyze(&mut ast);
        for function in &analysis.functions {
            check_supported(function)?;
        }

        Ok(Self {
            source: source.trim().into(),
            ast: ast.into(),
            analysis,
        })
    }
}

impl Expression {
    /// Whether the expression calls an `x_k8s_` function, and so may stop with a [`ClusterQuery`].
    pub fn queries_cluster(&self) -> bool {
        let functions = &self.analysis.functions;
        functions.iter().any(|name| name.starts_with("x_k8s_"))
    }

    /// Evaluates the expression with `data` as its input, `@`.
    pub fn evaluate(&self, data: &Value, scope: &Scope) -> Result<Value, EvaluationError> {
        self.evaluate_node(&self.ast, data, scope)
    }

    /// Returns the values on the left of the expression's comparisons, which explain a mismatch
    /// better than `false` does. Those that can't be evaluated are left out.
    pub fn compared_values(&self, data: &Value, scope: &Scope) -> Vec<Value> {
        left_operands(&self.ast)
            .into_iter()
            .filter_map(|operand| self.evaluate_node(operand, data, scope).ok())
            .collect()
    }

    fn evaluate_node(
        &self,
        node: &Ast,
        data: &Value,
        scope: &Scope,
    ) -> Result<Value, EvaluationError> {
        let variables = self.variables_from(scope)?;
        let mut context = Context::new(&self.source, &RUNTIME);
        context.push_scope(variables);

        interpret(data, node, &mut context).map_err(|error| {
            let cause = describe_error(error.reason);
            match parse_question(&cause) {
                Some(question) => EvaluationError::NeedsCluster(question),
                None => EvaluationError::Invalid(cause),
            }
        })
    }

    /// Copies from the scope only what the expression uses, because bindings can be large.
    fn variables_from(&self, scope: &Scope) -> Result<HashMap<String, Value>, EvaluationError> {
        let mut variables = HashMap::new();
        for name in &self.analysis.variables {
            let Some(value) = scope.bindings.get(name) else {
                return Err(EvaluationError::Invalid(format!(
                    "there is no binding ${name}"
                )));
            };
            variables.insert(name.clone(), Value::clone(value));
        }
        if self.queries_cluster() {
            variables.insert(ANSWERS.to_owned(), Value::Object(scope.answers.clone()));
        }
        Ok(variables)
    }
}

fn parse_ast(source: &str) -> Result<Ast, String> {
    let without_operators = arithmetic::rewrite_as_calls(source)?;
    jpx_core::parse(&without_operators).map_err(|error| describe_error(error.reason))
}

fn check_supported(function: &str) -> Result<(), String> {
    if RUNTIME.get_function(function).is_some() {
        return Ok(());
    }
    let hint = match nearest(function, RUNTIME.function_names()) {
        Some(similar) => format!("; did you mean `{similar}`?"),
        None => String::new(),
    };
    Err(format!("the function `{function}` is not supported{hint}"))
}

/// Returns the left side of each comparison that `&&` and `||` join. The first argument of
/// `contains`, `starts_with` and `ends_with` counts as one.
fn left_operands(node: &Ast) -> Vec<&Ast> {
    match node {
        Ast::Comparison { lhs, .. } => vec![lhs],
        Ast::And { lhs, rhs, .. } | Ast::Or { lhs, rhs, .. } => {
            [left_operands(lhs), left_operands(rhs)].concat()
        }
        Ast::Function { name, args, .. } if name == "contains" || name.ends_with("_with") => {
            args.iter().take(1).collect()
        }
        _ => vec![],
    }
}

/// Returns the question in an error message, if an `x_k8s_` function put one there.
fn parse_question(message: &str) -> Option<ClusterQuery> {
    serde_json::from_str(message.strip_prefix(ANSWERS)?).ok()
}

/// Returns an error's message without the prefix that `jpx_core` gives it.
fn describe_error(reason: ErrorReason) -> String {
    match reason {
        ErrorReason::Parse(message) => message,
        ErrorReason::Runtime(error) => error.to_string(),
        other => other.to_string(),
    }
}
