//! Registers the functions of JMESPath Community, Kyverno and Chainsaw that `jpx_core` lacks.

use std::sync::LazyLock;

use jpx_core::functions::Function;
use jpx_core::{Context, ErrorReason, JmespathError, Runtime, SearchResult};
use serde_json::Value;

use super::arguments::{Arguments, FunctionResult};
use super::{ClusterQuery, builtins};

/// The name of the variable that holds the cluster's answers, and also the prefix of an error that
/// asks for one. It is a NUL, so that no user can write it.
pub const ANSWERS: &str = "\0";

/// The functions that only the cluster can answer.
const CLUSTER_FUNCTIONS: [&str; 5] = [
    "x_k8s_get",
    "x_k8s_list",
    "x_k8s_exists",
    "x_k8s_resource_exists",
    "x_k8s_server_version",
];

/// The other functions, each with its name and the most arguments that it takes.
const BUILTINS: &[Builtin] = &[
    // `Analysis` rewrites syntax into calls of these.
    Builtin::new("list_of", usize::MAX, builtins::list_of),
    Builtin::new("map_of", usize::MAX, builtins::map_of),
    Builtin::new("slice_of", 4, builtins::slice_of),
    // Numbers.
    Builtin::new("add", 2, builtins::add),
    Builtin::new("subtract", 2, builtins::subtract),
    Builtin::new("multiply", 2, builtins::multiply),
    Builtin::new("divide", 2, builtins::divide),
    Builtin::new("divide_whole", 2, builtins::floor_divide),
    Builtin::new("modulo", 2, builtins::modulo),
    Builtin::new("round", 2, builtins::round),
    // Strings.
    Builtin::new("to_upper", 1, builtins::to_upper),
    Builtin::new("upper", 1, builtins::to_upper),
    Builtin::new("to_lower", 1, builtins::to_lower),
    Builtin::new("lower", 1, builtins::to_lower),
    Builtin::new("trim_space", 1, builtins::trim_space),
    Builtin::new("trim", 2, builtins::trim),
    Builtin::new("trim_left", 2, builtins::trim_left),
    Builtin::new("trim_right", 2, builtins::trim_right),
    Builtin::new("trim_prefix", 2, builtins::trim_prefix),
    Builtin::new("truncate", 2, builtins::truncate),
    Builtin::new("concat", 2, builtins::concat),
    Builtin::new("compare", 2, builtins::compare),
    Builtin::new("equal_fold", 2, builtins::equal_fold),
    Builtin::new("replace", 4, builtins::replace),
    Builtin::new("replace_all", 4, builtins::replace),
    Builtin::new("split", 3, builtins::split),
    // Patterns and version ranges.
    Builtin::new("wildcard", 2, builtins::wildcard),
    Builtin::new("pattern_match", 2, builtins::wildcard),
    Builtin::new("regex_match", 2, builtins::regex_match),
    Builtin::new("regex_replace_all", 3, builtins::regex_replace_all),
    Builtin::new(
        "regex_replace_all_literal",
        3,
        builtins::regex_replace_all_literal,
    ),
    Builtin::new("semver_compare", 2, builtins::semver_compare),
    // Conversions and decoders.
    Builtin::new("to_string", 1, builtins::to_string),
    Builtin::new("as_string", 1, builtins::as_string),
    Builtin::new("to_boolean", 1, builtins::to_boolean),
    Builtin::new("base64_encode", 1, builtins::base64_encode),
    Builtin::new("base64_decode", 1, builtins::base64_decode),
    Builtin::new("json_parse", 1, builtins::parse_json),
    Builtin::new("parse_json", 1, builtins::parse_json),
    Builtin::new("parse_yaml", 1, builtins::parse_yaml),
    Builtin::new("x_metrics_decode", 1, builtins::decode_metrics),
    // Lists and maps.
    Builtin::new("at", 2, builtins::lookup),
    Builtin::new("lookup", 2, builtins::lookup),
    Builtin::new("label_match", 2, builtins::label_match),
    Builtin::new("items", 3, builtins::items),
    Builtin::new("from_items", 1, builtins::from_items),
    Builtin::new("object_from_lists", 2, builtins::object_from_lists),
    // The process environment.
    Builtin::new("env", 1, builtins::env),
];

/// The standard JMESPath functions, and those of this module.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut runtime = Runtime::strict();
    for builtin in BUILTINS {
        runtime.register_function(builtin.name, Box::new(*builtin));
    }
    for name in CLUSTER_FUNCTIONS {
        runtime.register_function(name, Box::new(ClusterFunction { name }));
    }
    runtime
});

type Implementation = fn(Arguments) -> FunctionResult;

/// A function that needs no cluster. It takes at least one argument.
#[derive(Clone, Copy)]
struct Builtin {
    name: &'static str,
    max_arguments: usize,
    implementation: Implementation,
}

impl Builtin {
    const fn new(name: &'static str, max_arguments: usize, implementation: Implementation) -> Self {
        Self {
            name,
            max_arguments,
            implementation,
        }
    }
}

impl Function for Builtin {
    fn evaluate(&self, arguments: &[Value], context: &mut Context<'_>) -> SearchResult {
        let result = if (1..=self.max_arguments).contains(&arguments.len()) {
            (self.implementation)(Arguments::new(arguments))
        } else {
            Err("it has the wrong number of arguments".into())
        };
        result.map_err(|cause| jmespath_error(context, format!("{}(): {cause}", self.name)))
    }
}

/// An `x_k8s_` function. It returns the answer that the scope holds. If there is none yet, it
/// fails with an error that carries the question, because evaluation can't wait for a request.
struct ClusterFunction {
    name: &'static str,
}

impl Function for ClusterFunction {
    fn evaluate(&self, arguments: &[Value], context: &mut Context<'_>) -> SearchResult {
        let question = ClusterQuery {
            function: self.name.into(),
            // The first argument is Chainsaw's client.
            arguments: arguments
                .iter()
                .skip(1)
                .map(|argument| argument.as_str().unwrap_or_default().into())
                .collect(),
        };
        let key = question.key();

        let answer = context
            .get_variable(ANSWERS)
            .and_then(|mut answers| answers.get_mut(&key).map(Value::take));
        answer.ok_or_else(|| jmespath_error(context, format!("{ANSWERS}{key}")))
    }
}

fn jmespath_error(context: &Context<'_>, message: String) -> JmespathError {
    JmespathError::from_ctx(context, ErrorReason::Parse(message))
}
