//! A Chainsaw Test, with what its Configuration and its own settings come to in each operation.
//!
//! Its texts and trees may hold expressions, which are evaluated when their operation comes.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

#[derive(Debug, Clone, Default)]
pub struct Test {
    pub name: String,
    /// `file:line`.
    pub location: String,
    pub folder: PathBuf,
    /// `$test` and `$values`.
    pub info: Value,
    pub values: Value,
    /// None for a new one.
    pub namespace: Option<String>,
    pub namespace_template: Option<Value>,
    /// Its scenario's, which come before the namespace is made.
    pub early_bindings: Vec<Binding>,
    pub bindings: Vec<Binding>,
    pub steps: Vec<TestStep>,
    pub delay_before_cleanup: Duration,
    pub settings: Settings,
}

impl Test {
    /// Whether a script or a command has this word.
    pub fn mentions(&self, word: &str) -> bool {
        self.command_lines().any(|text| text.contains(word))
    }

    /// The programs and arguments of its scripts and commands.
    pub fn command_lines(&self) -> impl Iterator<Item = &String> {
        let operations = self
            .steps
            .iter()
            .flat_map(|step| [&step.tries, &step.catch, &step.finally, &step.cleanup])
            .flatten();
        let runs = operations.filter_map(|own| {
            if let Verb::Run(run) = &own.verb {
                Some(run)
            } else {
                None
            }
        });
        runs.flat_map(|run| run.arguments.iter().chain([&run.program]))
    }
}

/// What a Configuration, a test, a step and an operation each pass on to the next.
#[derive(Debug, Clone)]
pub struct Settings {
    pub timeouts: Timeouts,
    pub skip_delete: bool,
    pub template: bool,
    pub propagation: &'static str,
    pub grace_period: Option<Duration>,
    pub fail_fast: bool,
    /// An expression for the cluster's name, which must come to none.
    pub cluster: String,
}

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub apply: Duration,
    pub assert: Duration,
    pub cleanup: Duration,
    pub delete: Duration,
    pub error: Duration,
    pub exec: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let [apply, assert, cleanup, delete, error, exec] =
            [5, 30, 30, 15, 30, 5].map(Duration::from_secs);
        Self {
            timeouts: Timeouts {
                apply,
                assert,
                cleanup,
                delete,
                error,
                exec,
            },
            skip_delete: false,
            template: true,
            propagation: "Background",
            grace_period: None,
            fail_fast: false,
            cluster: String::new(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct TestStep {
    pub name: String,
    /// `file:line`.
    pub location: String,
    pub bindings: Vec<Binding>,
    pub tries: Vec<Operation>,
    /// With the test's and the Configuration's.
    pub catch: Vec<Operation>,
    pub finally: Vec<Operation>,
    pub cleanup: Vec<Operation>,
    pub settings: Settings,
}

/// A binding, an output or an environment variable.
#[derive(Debug, Clone)]
pub struct Binding {
    pub name: String,
    pub value: Value,
    /// An output is taken only from what matches this tree.
    pub only_for: Option<Value>,
}

#[derive(Debug, Clone)]
pub struct Operation {
    pub keyword: &'static str,
    /// `file:line`.
    pub location: String,
    pub verb: Verb,
    pub timeout: Duration,
    pub continues_on_error: bool,
    pub bindings: Vec<Binding>,
    pub outputs: Vec<Binding>,
    pub expectations: Vec<Expectation>,
    pub settings: Settings,
}

#[derive(Debug, Clone)]
pub enum Verb {
    /// `apply`, `create`, `update` or `patch`.
    Write {
        objects: Documents,
        is_dry_run: bool,
        subresource: Option<String>,
    },
    Delete(Documents),
    /// `assert`, or `error` if nothing may match.
    Assert {
        trees: Documents,
        must_match: bool,
    },
    Run(Invocation),
    /// `wait` and the collectors, each with its fields.
    Kubectl(Value),
    Sleep(Duration),
}

#[derive(Debug, Clone)]
pub enum Documents {
    Read(Vec<Value>),
    /// An expression for the name of their file.
    Named(String),
}

#[derive(Debug, Clone, Default)]
pub struct Invocation {
    pub program: String,
    pub arguments: Vec<String>,
    /// Whether `$NAME` in the arguments is Landfall's to replace, and not a shell's.
    pub expands: bool,
    pub folder: Option<String>,
    pub environment: Vec<Binding>,
    pub hides_output: bool,
}

/// A tree that takes the place of the operation's own success, for the objects that match another.
#[derive(Debug, Clone)]
pub struct Expectation {
    pub only_for: Option<Value>,
    pub check: Value,
}
