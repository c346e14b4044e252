//! The operations that kubectl carries out: `wait`, and the collectors `get`, `describe`, `events`
//! and `podLogs`.
//!
//! This module turns an operation's fields into kubectl's arguments, and kubectl's exit into a
//! verdict.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::process::ProgramOutput;
use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::discovery::Resource;
use crate::model::assertion::{Lookup, Scope, fill};
use crate::model::plan::Reason;
use crate::model::plan::chainsaw::{Invocation, Operation};

/// How long kubectl may run past the operation's timeout. Its own timeout should come first,
/// because kubectl then says what it waited for.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

/// The fields of an operation that are passed on as they are, each with the name of its flag.
const FLAGS_BY_FIELD: [(&str, &str); 5] = [
    ("selector", "selector"),
    ("format", "output"),
    ("showEvents", "show-events"),
    ("container", "container"),
    ("tail", "tail"),
];

/// What an operation asks kubectl to do.
struct KubectlCall {
    /// `wait`, `get`, `describe` or `logs`.
    subcommand: &'static str,
    /// The kind and namespace of the objects. The namespace `*` stands for all of them.
    lookup: Lookup,
    /// The operation's fields, with their expressions evaluated.
    fields: Value,
}

impl TestRun<'_, '_> {
    pub(super) async fn run_kubectl(
        &mut self,
        operation: &Operation,
        fields: &Value,
        scope: &Scope,
    ) -> OperationResult {
        let fields = self
            .evaluate(scope, |scope| fill(fields, &Value::Null, scope))
            .await?;
        let mut call = KubectlCall::new(operation.keyword, fields);
        let resource = self
            .resolve_lookup(&mut call.lookup)
            .await
            .map_err(|error| OperationError::from_request(Reason::Mismatch, error))?;

        let kubectl = self.context.cluster.tools.path("kubectl");
        let invocation = Invocation {
            program: kubectl.display().to_string(),
            arguments: call.arguments(&resource, operation.timeout),
            expands_variables: false,
            ..Invocation::default()
        };
        let timeout = operation.timeout + TIMEOUT_MARGIN;
        let output = self
            .run_program(&invocation, &BTreeMap::new(), timeout)
            .await?;

        if call.lookup.kind == "Secret" {
            // Trimming turns `*` into the empty namespace, which also stands for all of them.
            let namespace = call.lookup.namespace.trim_matches('*');
            self.record_secrets_in_namespace(namespace).await;
        }
        self.check_kubectl_exit(operation, &call, &output)
    }

    /// Fails the operation if kubectl failed, except that a stand-in's missing log is a warning.
    fn check_kubectl_exit(
        &mut self,
        operation: &Operation,
        call: &KubectlCall,
        output: &ProgramOutput,
    ) -> OperationResult {
        let Some(error) = output.exit.error_message() else {
            return Ok(());
        };
        let subcommand = call.subcommand;
        let excerpt = &output.excerpt;

        // A simulated kubelet has no address from which the API server could fetch a log.
        if subcommand == "logs"
            && !self.context.cluster.capabilities().runs_real_pods
            && output.stderr.contains("no preferred addresses")
        {
            let warning = format!("{}: a stand-in has no log", operation.location);
            self.context.record.warnings.push(warning);
            return Ok(());
        }

        if subcommand == "wait" {
            let cause = format!("the wait for {} failed{excerpt}", call.wait_condition());
            return Err(OperationError::mismatch(cause));
        }
        let cause = format!("kubectl {subcommand} failed ({error}){excerpt}");
        Err(OperationError::failed(Reason::ScriptFailed, cause))
    }
}

impl KubectlCall {
    fn new(keyword: &'static str, fields: Value) -> Self {
        let subcommand = match keyword {
            "events" => "get",
            "podLogs" => "logs",
            other => other,
        };

        let text = |field: &str| to_argument(&fields[field]).unwrap_or_default();
        let mut lookup = match keyword {
            "events" => Lookup::for_kind("v1", "Event"),
            "podLogs" => Lookup::for_kind("v1", "Pod"),
            _ => Lookup::for_kind(&text("apiVersion"), &text("kind")),
        };
        lookup.namespace = text("namespace");

        Self {
            subcommand,
            lookup,
            fields,
        }
    }

    /// Returns kubectl's arguments. `resource` is that of the lookup's kind, and `timeout` is how
    /// long a `wait` may take.
    fn arguments(&self, resource: &Resource, timeout: Duration) -> Vec<String> {
        let name = self.field("name");

        let mut arguments = vec![self.subcommand.to_owned()];
        for (field, flag) in FLAGS_BY_FIELD {
            if let Some(value) = self.field(field) {
                arguments.push(format!("--{flag}={value}"));
            }
        }
        if resource.namespaced {
            arguments.push(match self.lookup.namespace.as_str() {
                "*" => "--all-namespaces".to_owned(),
                namespace => format!("--namespace={namespace}"),
            });
        }
        if self.subcommand == "logs" && self.field("container").is_none() {
            arguments.push("--all-containers".into());
        }
        if self.subcommand == "wait" {
            arguments.push(format!("--for={}", self.wait_condition()));
            arguments.push(format!("--timeout={}ms", timeout.as_millis()));
            if name.is_none() && self.field("selector").is_none() {
                arguments.push("--all".into());
            }
        }

        // The separator keeps kubectl from reading a name as a flag.
        arguments.push("--".into());
        if self.subcommand != "logs" {
            arguments.push(self.qualified_name(resource));
        }
        if let Some(name) = name {
            arguments.push(name);
        }
        arguments
    }

    /// Returns kubectl's unambiguous name for the resource, such as `daemonsets.v1.apps`.
    fn qualified_name(&self, resource: &Resource) -> String {
        match self.lookup.api_version.split_once('/') {
            Some((group, version)) => format!("{}.{version}.{group}", resource.plural),
            None => resource.plural.clone(),
        }
    }

    /// Returns the operation's `for` as the value of kubectl's `--for`.
    fn wait_condition(&self) -> String {
        let awaited = &self.fields["for"];
        if let Some(condition) = awaited.get("condition") {
            format_condition("condition", &condition["name"], &condition["value"])
        } else if let Some(json_path) = awaited.get("jsonPath") {
            format_condition("jsonpath", &json_path["path"], &json_path["value"])
        } else if awaited.get("creation").is_some() {
            "create".into()
        } else {
            "delete".into()
        }
    }

    /// Returns one of the operation's fields as text, or `None` if it is missing or empty.
    fn field(&self, name: &str) -> Option<String> {
        to_argument(&self.fields[name])
    }
}

/// Formats a value for `--for`, such as `condition=Ready=true`, without the parts that are unset.
fn format_condition(prefix: &str, subject: &Value, value: &Value) -> String {
    let mut parts = vec![prefix.to_owned()];
    parts.extend(to_argument(subject));
    parts.extend(to_argument(value));
    parts.join("=")
}

/// Returns a string as it is, and any other value as JSON. Null and `""` count as unset.
fn to_argument(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) if text.is_empty() => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
