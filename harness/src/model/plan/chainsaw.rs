//! A loaded Chainsaw Test, in which every step and operation holds its final settings.
//!
//! Texts and trees may still hold expressions, which are evaluated when their operation runs.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

/// One run of a Chainsaw Test. A Test with several `scenarios` is loaded once for each.
#[derive(Debug, Clone, Default)]
pub struct Test {
    pub name: String,
    /// The Test's `file:line`.
    pub location: String,
    /// The folder of the Test's file. Paths are relative to it, and scripts run in it.
    pub folder: PathBuf,
    /// The value of `$test`.
    pub info: Value,
    /// The value of `$values`.
    pub values: Value,
    /// The namespace that the Test runs in. `None` means a new one with a random name.
    pub namespace: Option<String>,
    /// A template that is merged into the Namespace before it is created.
    pub namespace_template: Option<Value>,
    /// The bindings of the Test's scenario, which are evaluated before the namespace is created.
    pub scenario_bindings: Vec<Binding>,
    /// The Test's own bindings, which are evaluated after the namespace is created.
    pub bindings: Vec<Binding>,
    pub steps: Vec<TestStep>,
    pub delay_before_cleanup: Duration,
    pub settings: Settings,
}

impl Test {
    /// Returns whether any script or command contains `word`.
    pub fn mentions(&self, word: &str) -> bool {
        self.command_lines().any(|text| text.contains(word))
    }

    /// Iterates over the arguments and the program of each script and command.
    pub fn command_lines(&self) -> impl Iterator<Item = &String> {
        let operations = self
            .steps
            .iter()
            .flat_map(|step| {
                [
                    &step.try_operations,
                    &step.catch,
                    &step.finally,
                    &step.cleanup,
                ]
            })
            .flatten();
        let invocations = operations.filter_map(|operation| match &operation.verb {
            Verb::Run(invocation) => Some(invocation),
            _ => None,
        });
        invocations.flat_map(|invocation| invocation.arguments.iter().chain([&invocation.program]))
    }
}

/// The settings that pass from a Configuration to a Test, a step and then an operation. Each level
/// may override them, and the defaults are Chainsaw's.
#[derive(Debug, Clone)]
pub struct Settings {
    pub timeouts: Timeouts,
    /// Whether cleanup leaves what the Test created in the cluster.
    pub skip_delete: bool,
    /// Whether expressions are evaluated in the objects that are written or deleted.
    pub template: bool,
    /// The `propagationPolicy` of deletions.
    pub propagation: &'static str,
    /// The termination grace period that is forced on the pods and workloads that are written.
    pub grace_period: Option<Duration>,
    /// Whether the Test is skipped once something before it has failed.
    pub fail_fast: bool,
    /// The cluster's name, or an expression for it. It must evaluate to the empty string, because
    /// a Test runs on only one cluster.
    pub cluster: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeouts: Timeouts {
                apply: Duration::from_secs(5),
                assert: Duration::from_secs(30),
                cleanup: Duration::from_secs(30),
                delete: Duration::from_secs(15),
                error: Duration::from_secs(30),
                exec: Duration::from_secs(5),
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

/// The timeouts for operations that do not set their own.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// The timeout of `apply`, `create`, `update` and `patch`.
    pub apply: Duration,
    pub assert: Duration,
    /// The timeout for removing an object that the Test created.
    pub cleanup: Duration,
    pub delete: Duration,
    pub error: Duration,
    /// The timeout of scripts, commands and the operations that run kubectl.
    pub exec: Duration,
}

/// One step of a Test, including the bindings and operations of the StepTemplate that it uses.
#[derive(Debug, Clone, Default)]
pub struct TestStep {
    pub name: String,
    /// The step's `file:line`.
    pub location: String,
    pub bindings: Vec<Binding>,
    /// The operations in `try`.
    pub try_operations: Vec<Operation>,
    /// The operations that run if the step fails: the Configuration's, the Test's and the step's.
    pub catch: Vec<Operation>,
    /// The operations that run at the end of the step, whether or not it failed.
    pub finally: Vec<Operation>,
    /// The operations that run at the end of the Test.
    pub cleanup: Vec<Operation>,
    pub settings: Settings,
}

/// A binding, an output or an environment variable. Its name and value may hold expressions.
#[derive(Debug, Clone)]
pub struct Binding {
    pub name: String,
    pub value: Value,
    /// The `match` tree of an output, which is taken only from a result that matches it.
    pub match_tree: Option<Value>,
}

/// One operation of a step.
#[derive(Debug, Clone)]
pub struct Operation {
    /// The operation's key in the Test, such as `apply` or `podLogs`.
    pub keyword: &'static str,
    /// The operation's `file:line`.
    pub location: String,
    pub verb: Verb,
    pub timeout: Duration,
    /// Whether the rest of `try` still runs if this operation fails.
    pub continues_on_error: bool,
    /// The bindings that only this operation sees.
    pub bindings: Vec<Binding>,
    /// The bindings that are made from this operation's result, for later operations to use.
    pub outputs: Vec<Binding>,
    /// The items of `expect`, or the `check` of a script or command.
    pub expectations: Vec<Expectation>,
    pub settings: Settings,
}

/// What an operation does, with the fields that are particular to it.
#[derive(Debug, Clone)]
pub enum Verb {
    /// `apply`, `create`, `update` or `patch`.
    Write {
        objects: Documents,
        is_dry_run: bool,
        subresource: Option<String>,
    },
    Delete(Documents),
    /// `assert` or `error`.
    Assert {
        trees: Documents,
        /// True for `assert`. False for `error`, which passes only if no object matches.
        must_match: bool,
    },
    /// `script` or `command`.
    Run(Invocation),
    /// `wait`, `get`, `describe`, `events` or `podLogs`, with its fields as a template.
    Kubectl(Value),
    Sleep(Duration),
}

/// The objects or assertion trees of an operation.
#[derive(Debug, Clone)]
pub enum Documents {
    /// The documents themselves, which were read when the Test was loaded.
    Read(Vec<Value>),
    /// An expression for the name of their file, which is read when the operation runs.
    FileExpression(String),
}

/// The program that a `script` or `command` operation runs. For a script, it is the shell.
#[derive(Debug, Clone, Default)]
pub struct Invocation {
    pub program: String,
    pub arguments: Vec<String>,
    /// Whether Landfall replaces `$NAME` in the arguments. In a script, the shell does that.
    pub expands_variables: bool,
    /// The working directory, relative to the Test's folder.
    pub folder: Option<String>,
    pub environment: Vec<Binding>,
    /// Whether the program's output is kept out of logs and messages.
    pub hides_output: bool,
}

/// An assertion that decides whether an operation passed, instead of the operation's own success.
#[derive(Debug, Clone)]
pub struct Expectation {
    /// The `match` tree that selects the objects that this applies to. `None` selects all.
    pub match_tree: Option<Value>,
    /// The tree that must hold.
    pub check: Value,
}
