//! A JMESPath expression, in the dialect that Chainsaw's users write.

use std::collections::{BTreeSet, HashMap};
use std::str::FromStr;
use std::sync::Arc;

use jpx_core::ast::{Ast, Comparator};
use jpx_core::{Context, ErrorReason};
use serde_json::Value;

use super::functions::{ANSWERS, RUNTIME};
use super::{Scope, Stop, arithmetic};
use crate::util::text::nearest;

const MAX_LENGTH: usize = 4096;

#[derive(Debug, Clone)]
pub struct Expression {
    pub source: String,
    ast: Arc<Ast>,
    pub survey: Survey,
}

#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// Those that it does not bind itself.
    pub variables: BTreeSet<String>,
    functions: BTreeSet<String>,
    /// Where Chainsaw does not do what the text says, and Landfall does.
    pub traps: BTreeSet<&'static str>,
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!(
                "this expression is longer than the limit of {MAX_LENGTH} bytes"
            ));
        }
        let invalid = |cause: String| {
            format!("`{source}` is not a JMESPath expression that Landfall reads: {cause}")
        };
        let parsed = jpx_core::parse(&arithmetic::as_calls(source).map_err(invalid)?);
        let (mut ast, mut survey) = (
            parsed.map_err(|error| invalid(cause(error.reason)))?,
            Survey::default(),
        );
        survey.adapt(&mut ast, false);
        if let Some(name) = survey
            .functions
            .iter()
            .find(|name| RUNTIME.get_function(name).is_none())
        {
            let hint = nearest(name, RUNTIME.function_names())
                .map(|close| format!("; did you mean `{close}`?"));
            return Err(format!(
                "the function `{name}` is not supported{}",
                hint.unwrap_or_default()
            ));
        }
        Ok(Self {
            source: source.trim().into(),
            ast: ast.into(),
            survey,
        })
    }
}

impl Expression {
    pub fn asks_the_cluster(&self) -> bool {
        self.survey
            .functions
            .iter()
            .any(|name| name.starts_with("x_k8s_"))
    }

    pub fn evaluate(&self, data: &Value, scope: &Scope) -> Result<Value, Stop> {
        self.part(&self.ast, data, scope)
    }

    /// The values on the left of its comparisons, which say more than `false` does.
    pub fn compared(&self, data: &Value, scope: &Scope) -> Vec<Value> {
        fn sides(ast: &Ast) -> Vec<&Ast> {
            match ast {
                Ast::Comparison { lhs, .. } => vec![lhs],
                Ast::And { lhs, rhs, .. } | Ast::Or { lhs, rhs, .. } => {
                    [sides(lhs), sides(rhs)].concat()
                }
                Ast::Function { name, args, .. }
                    if name == "contains" || name.ends_with("_with") =>
                {
                    args.iter().take(1).collect()
                }
                _ => vec![],
            }
        }
        sides(&self.ast)
            .into_iter()
            .filter_map(|side| self.part(side, data, scope).ok())
            .collect()
    }

    fn part(&self, ast: &Ast, data: &Value, scope: &Scope) -> Result<Value, Stop> {
        let value = |name: &String| match scope.bindings.get(name) {
            Some(value) => Ok((name.clone(), Value::clone(value))),
            None => Err(Stop::Invalid(format!("there is no binding ${name}"))),
        };
        let mut bindings: HashMap<String, Value> = self
            .survey
            .variables
            .iter()
            .map(value)
            .collect::<Result<_, _>>()?;
        bindings.extend(
            self.asks_the_cluster()
                .then(|| (ANSWERS.into(), scope.answers.clone().into())),
        );
        let mut context = Context::new(&self.source, &RUNTIME);
        context.push_scope(bindings);
        jpx_core::interpreter::interpret(data, ast, &mut context).map_err(|error| {
            let cause = cause(error.reason);
            let question = cause
                .strip_prefix(ANSWERS)
                .and_then(|question| serde_json::from_str(question).ok());
            question.map_or(Stop::Invalid(cause), Stop::Asks)
        })
    }
}

fn cause(reason: ErrorReason) -> String {
    match reason {
        ErrorReason::Parse(message) => message,
        ErrorReason::Runtime(error) => error.to_string(),
        other => other.to_string(),
    }
}

impl Survey {
    /// Notes what a node uses, and rewrites what the library reads otherwise than its author would.
    fn adapt(&mut self, node: &mut Ast, follows_a_dot: bool) {
        self.rewrite(node, follows_a_dot);
        match node {
            Ast::Subexpr { lhs, rhs, .. } | Ast::Projection { lhs, rhs, .. } => {
                self.adapt(lhs, follows_a_dot);
                self.adapt(rhs, true);
            }
            Ast::Comparison { lhs, rhs, .. }
            | Ast::And { lhs, rhs, .. }
            | Ast::Or { lhs, rhs, .. } => {
                [lhs, rhs]
                    .into_iter()
                    .for_each(|side| self.adapt(side, false));
            }
            Ast::Condition {
                predicate, then, ..
            } => {
                self.adapt(predicate, false);
                self.adapt(then, true);
            }
            Ast::Expref { ast: inner, .. } | Ast::Not { node: inner, .. } => {
                self.adapt(inner, false)
            }
            Ast::Flatten { node, .. } | Ast::ObjectValues { node, .. } => {
                self.adapt(node, follows_a_dot)
            }
            Ast::Function { name, args, .. } => {
                self.functions.insert(name.clone());
                args.iter_mut()
                    .for_each(|argument| self.adapt(argument, false));
            }
            Ast::MultiList { elements, .. } => elements
                .iter_mut()
                .for_each(|element| self.adapt(element, false)),
            Ast::MultiHash { elements, .. } => elements
                .iter_mut()
                .for_each(|pair| self.adapt(&mut pair.value, false)),
            Ast::VariableRef { name, .. } => drop(self.variables.insert(name.clone())),
            Ast::Let { bindings, expr, .. } => {
                let outer = std::mem::take(&mut self.variables);
                self.adapt(expr, false);
                self.variables
                    .retain(|name| bindings.iter().all(|(own, _)| own != name));
                self.variables.extend(outer);
                bindings
                    .iter_mut()
                    .for_each(|(_, value)| self.adapt(value, false));
            }
            _ => {}
        }
    }

    fn rewrite(&mut self, node: &mut Ast, follows_a_dot: bool) {
        let is_whole = |side: &Ast| matches!(side, Ast::Literal { value, .. } if value.is_i64());
        let is_read = |side: &Ast| match side {
            Ast::Subexpr { rhs, .. } => !matches!(**rhs, Ast::Function { .. }),
            other => matches!(other, Ast::Field { .. } | Ast::Identity { .. }),
        };
        match node {
            Ast::Comparison {
                comparator: Comparator::Equal | Comparator::NotEqual,
                lhs,
                rhs,
                ..
            } if (is_whole(lhs) && is_read(rhs)) || (is_whole(rhs) && is_read(lhs)) => {
                self.traps.insert(
                    "in Chainsaw an integer in an object never equals a literal; Landfall compares their values",
                );
            }
            Ast::Field { name, offset }
                if !follows_a_dot && (name == "true" || name == "false") =>
            {
                self.traps.insert("Chainsaw reads a bare true or false as the name of a field; Landfall reads the boolean. Put it in backticks");
                *node = Ast::Literal {
                    offset: *offset,
                    value: (name == "true").into(),
                };
            }
            // The library slices only lists.
            Ast::Projection { lhs, rhs, offset }
                if let (
                    Ast::Slice {
                        start, stop, step, ..
                    },
                    Ast::Identity { .. },
                ) = (&**lhs, &**rhs) =>
            {
                let bounds = [*start, *stop, Some(*step)].map(|own| Ast::Literal {
                    offset: 0,
                    value: own.into(),
                });
                let args = [Ast::Identity { offset: 0 }]
                    .into_iter()
                    .chain(bounds)
                    .collect();
                *node = Ast::Function {
                    offset: *offset,
                    name: "slice_of".into(),
                    args,
                };
            }
            // The library makes no list or map of a null, which is what bindings are evaluated against.
            Ast::MultiList { elements, offset } if !follows_a_dot => {
                *node = Ast::Function {
                    offset: *offset,
                    name: "list_of".into(),
                    args: std::mem::take(elements),
                };
            }
            Ast::MultiHash { elements, offset } if !follows_a_dot => {
                let pairs = elements.drain(..).flat_map(|pair| {
                    [
                        Ast::Literal {
                            offset: 0,
                            value: pair.key.into(),
                        },
                        pair.value,
                    ]
                });
                *node = Ast::Function {
                    offset: *offset,
                    name: "map_of".into(),
                    args: pairs.collect(),
                };
            }
            _ => {}
        }
    }
}
