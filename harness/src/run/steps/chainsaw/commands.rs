//! The operations that run a program: `script`, `command`, `wait` and the collectors.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use regex::{Captures, Regex};
use serde_json::Value;

use super::{OperationError, OperationResult, TestRun};
use crate::model::assertion::{Difference, Lookup, Scope, fill};
use crate::model::plan::Reason;
use crate::model::plan::chainsaw::{Invocation, Operation};
use crate::run::steps::script::{MAX_OUTPUT_BYTES, QUOTED_BYTES, wait_for_exit};
use crate::util::error::Context;
use crate::util::files::tail;
use crate::util::process::workspace::{Workspace, unique_temp_path};

struct Ended {
    /// In Go's words, which tests compare with.
    error: Option<String>,
    /// Whether it never started, or was stopped at its limit.
    is_unfinished: bool,
    output: String,
    errors: String,
    /// The end of both, for a message.
    quoted: String,
}

impl TestRun<'_, '_> {
    pub(super) async fn run(
        &mut self,
        operation: &Operation,
        invocation: &Invocation,
        scope: &mut Scope,
    ) -> OperationResult {
        let (mut environment, mut own) = (
            BTreeMap::from([("NAMESPACE".to_owned(), self.namespace.clone())]),
            scope.clone(),
        );
        for variable in &invocation.environment {
            let Some((name, value)) = self.binding(variable, &Value::Null, &own).await? else {
                continue;
            };
            let text = value.as_str().ok_or_else(|| {
                OperationError::of(
                    Reason::ScriptFailed,
                    format!("the variable {name} must come to a string"),
                )
            })?;
            environment.insert(name.clone(), text.into());
            own.bind(&name, value);
        }
        self.context.mark_changed();
        let ended = self
            .execute(invocation, &environment, operation.timeout)
            .await?;
        scope.bind("stdout", ended.output);
        scope.bind("stderr", ended.errors);
        scope.bind("error", ended.error.clone());
        self.keep_secrets_in(&self.namespace).await;
        // What it did not print proves nothing, if it never got to its end.
        let reads_error = operation
            .expectations
            .iter()
            .any(|own| own.check.to_string().contains("$error"));
        let unmet = self
            .unmet(operation, &Value::Null, scope)
            .await?
            .filter(|_| reads_error || !ended.is_unfinished);
        match (unmet, ended.error) {
            (Some(unmet), _) if !unmet.is_empty() => {
                let shown = if invocation.hides_output {
                    unmet.iter().map(|own| format!(" {}", own.path)).collect()
                } else {
                    Difference::format_list(&unmet)
                };
                Err(OperationError::of(
                    Reason::Mismatch,
                    format!("`check` is not met:{shown}{}", ended.quoted),
                ))
            }
            (None, Some(error)) => Err(OperationError::of(
                Reason::ScriptFailed,
                format!("the {} failed ({error}){}", operation.keyword, ended.quoted),
            )),
            _ => Ok(()),
        }
    }

    pub(super) async fn kubectl(
        &mut self,
        operation: &Operation,
        fields: &Value,
        scope: &Scope,
    ) -> OperationResult {
        let fields = self
            .evaluate(scope, |scope| fill(fields, &Value::Null, scope))
            .await?;
        let text = |key: &str| spelled(&fields[key]);
        let (verb, api_version, kind) = match operation.keyword {
            "events" => ("get", "v1".into(), "Event".into()),
            "podLogs" => ("logs", "v1".into(), "Pod".into()),
            verb => (
                verb,
                text("apiVersion").unwrap_or_default(),
                text("kind").unwrap_or_default(),
            ),
        };
        let mut lookup = Lookup {
            namespace: text("namespace").unwrap_or_default(),
            ..Lookup::for_kind(&api_version, &kind)
        };
        let resource = self
            .resource(&mut lookup)
            .await
            .map_err(|error| match error.refusal() {
                Some(refusal) => OperationError::of(Reason::Mismatch, refusal),
                None => error.into(),
            })?;
        let plural = api_version
            .split_once('/')
            .map_or(resource.plural.clone(), |(group, version)| {
                format!("{}.{version}.{group}", resource.plural)
            });
        let flags = [
            ("selector", "selector"),
            ("format", "output"),
            ("showEvents", "show-events"),
            ("container", "container"),
            ("tail", "tail"),
        ];
        let mut arguments = vec![verb.to_owned()];
        arguments.extend(
            flags
                .iter()
                .filter_map(|(key, flag)| Some(format!("--{flag}={}", text(key)?))),
        );
        arguments.extend(resource.namespaced.then(|| {
            if lookup.namespace == "*" {
                "--all-namespaces".into()
            } else {
                format!("--namespace={}", lookup.namespace)
            }
        }));
        arguments.extend(
            (verb == "logs" && text("container").is_none()).then(|| "--all-containers".into()),
        );
        if verb == "wait" {
            arguments.extend([
                format!("--for={}", awaited(&fields["for"])),
                format!("--timeout={}ms", operation.timeout.as_millis()),
            ]);
            arguments.extend(
                (text("name").is_none() && text("selector").is_none()).then(|| "--all".into()),
            );
        }
        arguments.extend(
            ["--".into()]
                .into_iter()
                .chain((verb != "logs").then_some(plural))
                .chain(text("name")),
        );
        let invocation = Invocation {
            program: self
                .context
                .cluster
                .tools
                .path("kubectl")
                .display()
                .to_string(),
            arguments,
            expands: false,
            ..Invocation::default()
        };
        // kubectl's own limit comes first, because it says what it waited for.
        let ended = self
            .execute(
                &invocation,
                &BTreeMap::new(),
                operation.timeout + Duration::from_secs(5),
            )
            .await?;
        if kind == "Secret" {
            self.keep_secrets_in(lookup.namespace.trim_matches('*'))
                .await;
        }
        match ended.error {
            // A simulated kubelet has no address.
            Some(_)
                if verb == "logs"
                    && !self.context.cluster.capabilities().runs_real_pods
                    && ended.errors.contains("no preferred addresses") =>
            {
                self.context
                    .record
                    .warnings
                    .push(format!("{}: a stand-in has no log", operation.location))
            }
            Some(_) if verb == "wait" => {
                return Err(OperationError::of(
                    Reason::Mismatch,
                    format!(
                        "the wait for {} failed{}",
                        awaited(&fields["for"]),
                        ended.quoted
                    ),
                ));
            }
            Some(error) => {
                return Err(OperationError::of(
                    Reason::ScriptFailed,
                    format!("kubectl {verb} failed ({error}){}", ended.quoted),
                ));
            }
            None => {}
        }
        Ok(())
    }

    /// An account that can't list them has not printed them.
    async fn keep_secrets_in(&self, namespace: &str) {
        let path = crate::k8s::paths::collection_path("v1", "secrets", namespace);
        let list: Value = self.context.api().get(&path).await.unwrap_or_default();
        let secrets = list["items"].as_array().into_iter().flatten();
        self.secrets
            .borrow_mut()
            .add(secrets.flat_map(crate::k8s::manifest::secret_values));
    }

    async fn execute(
        &mut self,
        invocation: &Invocation,
        environment: &BTreeMap<String, String>,
        limit: Duration,
    ) -> OperationResult<Ended> {
        let mut workspace = Workspace::create(unique_temp_path("scratch"))?;
        // Each has a kubeconfig of its own, so that none can change the next one's.
        let kubeconfig = workspace.write("kubeconfig", self.context.cluster.kubeconfig_text())?;
        let mut variables = self.context.cluster.environment()?;
        variables.extend(
            environment
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        variables.insert("KUBECONFIG".into(), kubeconfig.into());
        let reference = Regex::new(r"\$(?:(\$)|(\w+)|\{(\w+)\})").context("reading a command")?;
        let value = |found: &Captures| {
            let name = found
                .iter()
                .skip(1)
                .flatten()
                .next()
                .map_or("", |name| name.as_str());
            variables
                .get(std::ffi::OsStr::new(name))
                .map(|value| value.to_string_lossy().into_owned())
                .unwrap_or_else(|| format!("${}", name.trim_start_matches('$')))
        };
        let arguments = invocation.arguments.iter().map(|own| {
            if invocation.expands {
                reference.replace_all(own, value).into_owned()
            } else {
                own.clone()
            }
        });
        let mut command = Command::new(&invocation.program);
        command.args(arguments).current_dir(
            self.test
                .folder
                .join(invocation.folder.as_deref().unwrap_or(".")),
        );
        command.env_clear().envs(&variables);
        let files = ["output", "errors"].map(|name| workspace.path().join(name));
        let mut is_unfinished = true;
        let error = match workspace.spawn_with_stderr(&mut command, &files[0], &files[1]) {
            Err(fault) => Some(fault.message),
            Ok(member) => {
                match tokio::time::timeout(limit, wait_for_exit(&mut workspace, member, &files))
                    .await
                {
                    Ok(status) => Some(status?)
                        .inspect(|_| is_unfinished = false)
                        .filter(|own| !own.success())
                        .map(|own| {
                            own.code()
                                .map_or(format!("signal: {}", own.signal().unwrap_or(0)), |code| {
                                    format!("exit status {code}")
                                })
                        }),
                    Err(_) => Some(format!(
                        "signal: killed, at the limit of {}",
                        humantime::format_duration(limit)
                    )),
                }
            }
        };
        let read = |bytes| files.each_ref().map(|file| tail(file, 0, bytes));
        let ([output, errors], quoted) = (read(MAX_OUTPUT_BYTES), read(QUOTED_BYTES).concat());
        if !invocation.hides_output {
            let _ = write!(self.log, "{}", read(1 << 20).concat());
        }
        let quoted = if invocation.hides_output || quoted.trim().is_empty() {
            String::new()
        } else {
            format!("\n{}", quoted.trim_end())
        };
        self.leftovers
            .extend(Some(workspace).filter(|own| error.is_none() && own.has_running_processes()));
        Ok(Ended {
            error,
            is_unfinished,
            output,
            errors,
            quoted,
        })
    }
}

fn spelled(value: &Value) -> Option<String> {
    Some(
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from),
    )
    .filter(|text| !value.is_null() && !text.is_empty())
}

/// What kubectl's `--for` calls it.
fn awaited(fields: &Value) -> String {
    let valued = |kind: &str, own: &Value, key: &str| {
        crate::util::text::joined(
            [kind.to_owned()]
                .into_iter()
                .chain(spelled(&own[key]))
                .chain(spelled(&own["value"])),
            "=",
        )
    };
    match (fields.get("condition"), fields.get("jsonPath")) {
        (Some(condition), _) => valued("condition", condition, "name"),
        (_, Some(path)) => valued("jsonpath", path, "path"),
        _ if fields.get("creation").is_some() => "create".into(),
        _ => "delete".into(),
    }
}
