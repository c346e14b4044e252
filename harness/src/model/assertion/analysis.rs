//! Walks a parsed expression once. The walk notes what the expression uses, and rewrites the nodes
//! that `jpx_core` would evaluate differently from what their author means.

use std::collections::BTreeSet;
use std::mem;

use jpx_core::ast::{Ast, Comparator};
use serde_json::Value;

const INTEGER_COMPARISON_WARNING: &str =
    "in Chainsaw an integer in an object never equals a literal; Landfall compares their values";
const BARE_BOOLEAN_WARNING: &str = "Chainsaw reads a bare true or false as the name of a field; \
     Landfall reads the boolean. Put it in backticks";

/// What is known about an expression without evaluating it.
#[derive(Debug, Clone, Default)]
pub struct Analysis {
    /// The variables that the expression uses and does not bind itself.
    pub variables: BTreeSet<String>,
    /// The functions that the expression calls, once it has been rewritten.
    pub(super) functions: BTreeSet<String>,
    /// Warnings about places where Landfall does what the text says, and Chainsaw does not.
    pub chainsaw_warnings: BTreeSet<&'static str>,
}

impl Analysis {
    pub(super) fn rewrite_and_analyze(ast: &mut Ast) -> Self {
        let mut analysis = Self::default();
        analysis.visit(ast, false);
        analysis
    }

    /// Visits a node and all below it. `follows_dot` says whether the node continues a path, like
    /// `b` in `a.b` or `a[*].b`, rather than starting one.
    fn visit(&mut self, node: &mut Ast, follows_dot: bool) {
        if compares_input_with_integer(node) {
            self.chainsaw_warnings.insert(INTEGER_COMPARISON_WARNING);
        }
        self.rewrite(node, follows_dot);

        match node {
            Ast::Subexpr { lhs, rhs, .. } | Ast::Projection { lhs, rhs, .. } => {
                self.visit(lhs, follows_dot);
                self.visit(rhs, true);
            }
            Ast::Comparison { lhs, rhs, .. }
            | Ast::And { lhs, rhs, .. }
            | Ast::Or { lhs, rhs, .. } => {
                self.visit(lhs, false);
                self.visit(rhs, false);
            }
            Ast::Condition {
                predicate, then, ..
            } => {
                self.visit(predicate, false);
                self.visit(then, true);
            }
            Ast::Expref { ast: inner, .. } | Ast::Not { node: inner, .. } => {
                self.visit(inner, false);
            }
            Ast::Flatten { node: inner, .. } | Ast::ObjectValues { node: inner, .. } => {
                self.visit(inner, follows_dot);
            }
            Ast::Function { name, args, .. } => {
                self.functions.insert(name.clone());
                for argument in args {
                    self.visit(argument, false);
                }
            }
            Ast::MultiList { elements, .. } => {
                for element in elements {
                    self.visit(element, false);
                }
            }
            Ast::MultiHash { elements, .. } => {
                for pair in elements {
                    self.visit(&mut pair.value, false);
                }
            }
            Ast::VariableRef { name, .. } => {
                self.variables.insert(name.clone());
            }
            Ast::Let { bindings, expr, .. } => self.visit_let(bindings, expr),
            _ => {}
        }
    }

    /// Visits `let $name = value in body`, which binds the names in the body only.
    fn visit_let(&mut self, bindings: &mut [(String, Ast)], body: &mut Ast) {
        let used_outside = mem::take(&mut self.variables);
        self.visit(body, false);
        for (name, _) in bindings.iter() {
            self.variables.remove(name);
        }
        self.variables.extend(used_outside);

        for (_, value) in bindings {
            self.visit(value, false);
        }
    }

    /// Replaces the node itself if it needs that, and leaves its children alone.
    fn rewrite(&mut self, node: &mut Ast, follows_dot: bool) {
        match node {
            Ast::Field { name, offset } if !follows_dot && (name == "true" || name == "false") => {
                self.chainsaw_warnings.insert(BARE_BOOLEAN_WARNING);
                *node = Ast::Literal {
                    offset: *offset,
                    value: (name == "true").into(),
                };
            }
            // `jpx_core` slices only lists, and `slice_of` slices strings too.
            Ast::Projection { lhs, rhs, offset } => {
                if let Some(args) = slice_arguments(lhs, rhs) {
                    *node = function_call("slice_of", args, *offset);
                }
            }
            Ast::Slice { step, .. } => *step = limit_step(*step),
            // In `jpx_core`, `[…]` and `{…}` give null if their input is null, and null is the
            // input against which bindings are evaluated.
            Ast::MultiList { elements, offset } if !follows_dot => {
                *node = function_call("list_of", mem::take(elements), *offset);
            }
            Ast::MultiHash { elements, offset } if !follows_dot => {
                let args = mem::take(elements)
                    .into_iter()
                    .flat_map(|pair| [literal(pair.key), pair.value])
                    .collect();
                *node = function_call("map_of", args, *offset);
            }
            _ => {}
        }
    }
}

/// Whether the node is `==` or `!=` between a value read from the input and an integer literal.
fn compares_input_with_integer(node: &Ast) -> bool {
    let Ast::Comparison {
        comparator,
        lhs,
        rhs,
        ..
    } = node
    else {
        return false;
    };
    matches!(comparator, Comparator::Equal | Comparator::NotEqual)
        && ((is_integer_literal(lhs) && reads_input(rhs))
            || (is_integer_literal(rhs) && reads_input(lhs)))
}

fn is_integer_literal(node: &Ast) -> bool {
    matches!(node, Ast::Literal { value, .. } if value.is_i64())
}

/// Whether the node's value is read from an object, rather than computed by a function.
fn reads_input(node: &Ast) -> bool {
    match node {
        Ast::Subexpr { rhs, .. } => !matches!(**rhs, Ast::Function { .. }),
        other => matches!(other, Ast::Field { .. } | Ast::Identity { .. }),
    }
}

/// `jpx_core` adds a slice's step to an index, which must not overflow. No list is this long.
fn limit_step(step: i32) -> i32 {
    step.clamp(i32::MIN / 2, i32::MAX / 2)
}

/// Returns the arguments for `slice_of`, if these two sides of a projection are a slice that
/// nothing follows.
fn slice_arguments(lhs: &Ast, rhs: &Ast) -> Option<Vec<Ast>> {
    let Ast::Slice {
        start, stop, step, ..
    } = lhs
    else {
        return None;
    };
    if !matches!(rhs, Ast::Identity { .. }) {
        return None;
    }
    let input = Ast::Identity { offset: 0 };
    Some(vec![
        input,
        literal(*start),
        literal(*stop),
        literal(limit_step(*step)),
    ])
}

fn literal(value: impl Into<Value>) -> Ast {
    Ast::Literal {
        offset: 0,
        value: value.into(),
    }
}

fn function_call(name: &str, args: Vec<Ast>, offset: usize) -> Ast {
    Ast::Function {
        offset,
        name: name.into(),
        args,
    }
}
