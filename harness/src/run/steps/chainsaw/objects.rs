//! The operations that change objects: `apply`, `create`, `update`, `patch` and `delete`.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::{ApiError, ApiResult, if_found};
use crate::cluster::client::discovery::Resource;
use crate::k8s::manifest::object_id;
use crate::k8s::objects::Object;
use crate::k8s::paths::escape_segment;
use crate::model::assertion::{Difference, Lookup, Scope, fill};
use crate::model::plan::Reason;
use crate::model::plan::chainsaw::{Operation, Settings};
use crate::util::json::{Key, set};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// One try at a write.
struct Write<'a> {
    keyword: &'a str,
    object: &'a Value,
    query: &'a str,
    subresource: Option<&'a str>,
}

impl TestRun<'_, '_> {
    /// Returns the object as the server has it. A refusal that may pass, such as a webhook's that is starting, is tried again.
    pub(super) async fn write(
        &mut self,
        operation: &Operation,
        template: &Value,
        is_dry_run: bool,
        subresource: Option<&str>,
        scope: &mut Scope,
    ) -> OperationResult<Value> {
        let mut object = self.filled(operation, template, scope).await?;
        operation
            .settings
            .grace_period
            .inspect(|grace| force_grace_period(&mut object, *grace));
        self.context.record.secrets.record_object(&object);
        let query = if is_dry_run {
            "fieldValidation=Strict&dryRun=All"
        } else {
            "fieldValidation=Strict"
        };
        let deadline = Instant::now() + operation.timeout;
        self.context.mark_changed();
        loop {
            let write = Write {
                keyword: operation.keyword,
                object: &object,
                query,
                subresource,
            };
            let (is_firm, verdict) = match self.send(&write, is_dry_run).await {
                // What kept the write from being sent is not the refusal that `expect` is about.
                Err(error) => (error.is_conflict(), Err(rejection(&object, error))),
                Ok(outcome) => {
                    let is_made = outcome.is_ok() && operation.keyword == "create";
                    let is_firm = is_made
                        || matches!(
                            outcome,
                            Err(ApiError::Status {
                                code: 400 | 422,
                                ..
                            })
                        );
                    let stored = outcome.as_ref().unwrap_or(&object).clone();
                    (
                        is_firm,
                        self.verdict(operation, &stored, outcome.err(), scope)
                            .await
                            .map(|()| stored),
                    )
                }
            };
            if verdict.is_ok() || is_firm || Instant::now() >= deadline {
                return verdict;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// The inner result is the server's answer to the write itself.
    async fn send(&mut self, write: &Write<'_>, is_dry_run: bool) -> ApiResult<ApiResult<Value>> {
        let (api, mut object) = (self.context.api(), write.object.clone());
        let text = |pointer| {
            write
                .object
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let mut lookup = Lookup {
            namespace: text("/metadata/namespace").into(),
            ..Lookup::for_kind(text("/apiVersion"), text("/kind"))
        };
        let resource = self.resource(&mut lookup).await?;
        let (collection, name, query) = (
            resource.collection_path(&lookup.namespace),
            text("/metadata/name"),
            write.query,
        );
        if resource.namespaced {
            set(
                &mut object,
                &field("metadata.namespace"),
                lookup.namespace.into(),
            );
        }
        let path = format!("{collection}/{}", escape_segment(name));
        let existing = match write.keyword {
            "create" => None,
            "apply" if name.is_empty() => None,
            "apply" => if_found(api.get::<Object>(&path).await)?,
            _ => Some(api.get::<Object>(&path).await?),
        };
        let Some(Object { metadata }) = existing else {
            let made: Value = match api.create(&format!("{collection}?{query}"), &object).await {
                Err(error) if error.is_conflict() && write.keyword == "create" => {
                    return Err(error);
                }
                Err(error) => return Ok(Err(error)),
                Ok(reply) => reply.json()?,
            };
            let name = made["metadata"]["name"]
                .as_str()
                .filter(|_| !is_dry_run && made["metadata"]["uid"].is_string());
            self.created
                .extend(name.map(|name| format!("{collection}/{}", escape_segment(name))));
            return Ok(Ok(made));
        };
        let path = format!(
            "{path}{}?{query}",
            write
                .subresource
                .map(|name| format!("/{}", escape_segment(name)))
                .unwrap_or_default()
        );
        if write.keyword == "update" {
            set(
                &mut object,
                &field("metadata.resourceVersion"),
                metadata.resource_version.into(),
            );
            return Ok(api
                .replace(&path, &object)
                .await
                .and_then(|reply| reply.json()));
        }
        Ok(api
            .merge(&path, &object)
            .await
            .and_then(|reply| reply.json()))
    }

    /// Gives the lookup the Test's namespace, if its kind has namespaces and it names none.
    pub(super) async fn resource(&self, lookup: &mut Lookup) -> ApiResult<Resource> {
        let found = self
            .context
            .discovery
            .find(self.context.api(), &lookup.api_version, &lookup.kind)
            .await?;
        let message = format!(
            "no matches for kind \"{}\" in version \"{}\"",
            lookup.kind, lookup.api_version
        );
        let resource = found.ok_or(ApiError::Status {
            request: "discovery".into(),
            code: 404,
            message,
        })?;
        if resource.namespaced && lookup.namespace.is_empty() {
            lookup.namespace.clone_from(&self.namespace);
        }
        Ok(resource)
    }

    /// What `expect` says of the server's answer, or else the answer itself.
    async fn verdict(
        &self,
        operation: &Operation,
        object: &Value,
        error: Option<ApiError>,
        scope: &mut Scope,
    ) -> OperationResult {
        let refusal = error
            .map(|error| error.refusal().map(String::from).ok_or(error))
            .transpose()?;
        scope.bind("error", refusal.clone());
        let failed = |reason, cause: String| {
            Err(OperationError::of(
                reason,
                format!("{}: {cause}", object_id(object)),
            ))
        };
        match (self.unmet(operation, object, scope).await?, refusal) {
            (Some(unmet), _) if !unmet.is_empty() => failed(
                Reason::Mismatch,
                format!("`expect` is not met:{}", Difference::format_list(&unmet)),
            ),
            (None, Some(refusal)) => failed(Reason::ApplyRejected, refusal),
            _ => Ok(()),
        }
    }

    async fn filled(
        &self,
        operation: &Operation,
        template: &Value,
        scope: &Scope,
    ) -> OperationResult<Value> {
        self.evaluate(scope, |scope| {
            if operation.settings.template {
                fill(template, template, scope)
            } else {
                Ok(template.clone())
            }
        })
        .await
    }

    pub(super) async fn delete(
        &mut self,
        operation: &Operation,
        template: &Value,
        scope: &mut Scope,
    ) -> OperationResult {
        let named = self.filled(operation, template, scope).await?;
        let Some(mut lookup) = self
            .evaluate(scope, |scope| Lookup::for_tree(&named, scope))
            .await?
        else {
            return Err(OperationError::of(
                Reason::ApplyRejected,
                "what is to be deleted needs `apiVersion` and `kind`",
            ));
        };
        if let Some(part) = lost_part(&template["metadata"], &lookup) {
            let cause = format!(
                "the {part} of what is to be deleted must come to text; without it, more would go"
            );
            return Err(OperationError::of(Reason::ApplyRejected, cause));
        }
        let resource = self
            .resource(&mut lookup)
            .await
            .map_err(|error| rejection(&named, error))?;
        let (api, mut doomed) = (self.context.api(), vec![]);
        self.context.mark_changed();
        for object in resource.list(api, &lookup).await?.0 {
            let path = format!(
                "{}/{}",
                resource.collection_path(&lookup.namespace),
                escape_segment(object["metadata"]["name"].as_str().unwrap_or_default())
            );
            let error = if_found(
                api.delete(
                    &path,
                    &json!({"propagationPolicy": operation.settings.propagation}),
                )
                .await,
            )
            .err();
            doomed.extend(
                error
                    .is_none()
                    .then(|| (path, object["metadata"]["uid"].clone())),
            );
            self.verdict(operation, &object, error, scope).await?;
        }
        let deadline = Instant::now() + operation.timeout;
        for (path, uid) in doomed {
            self.until_gone(&path, &uid, deadline).await?;
        }
        Ok(())
    }

    /// Deletes what the Test created.
    pub(super) async fn remove(
        &mut self,
        path: &str,
        settings: &Settings,
        limit: Duration,
    ) -> OperationResult {
        let api = self.context.api();
        let Some(object) = if_found(api.get::<Value>(path).await)? else {
            return Ok(());
        };
        self.context.mark_changed();
        let deleted = if_found(
            api.delete(path, &json!({"propagationPolicy": settings.propagation}))
                .await,
        );
        deleted.map_err(|error| rejection(&object, error))?;
        self.until_gone(path, &object["metadata"]["uid"], Instant::now() + limit)
            .await
    }

    async fn until_gone(&self, path: &str, uid: &Value, deadline: Instant) -> OperationResult {
        let (api, started) = (self.context.api(), Instant::now());
        while let Some(object) =
            if_found(api.get::<Value>(path).await)?.filter(|now| now["metadata"]["uid"] == *uid)
        {
            if Instant::now() >= deadline {
                let held = object["metadata"]
                    .get("finalizers")
                    .map(|names| format!("; its finalizers are {names}"))
                    .unwrap_or_default();
                return Err(OperationError::of(
                    Reason::Mismatch,
                    format!("{} is deleted, but still there{held}", object_id(&object)),
                ));
            }
            tokio::time::sleep(
                (started.elapsed() / 10).clamp(Duration::from_millis(4), RETRY_PAUSE),
            )
            .await;
        }
        Ok(())
    }

    pub(super) async fn create_namespace(&mut self, object: &Value) -> OperationResult {
        let (api, path) = (
            self.context.api(),
            format!("/api/v1/namespaces/{}", escape_segment(&self.namespace)),
        );
        if if_found(api.read(&path).await)?.is_none() {
            match api.create("/api/v1/namespaces", object).await {
                Err(ref error) if let Some(refusal) = error.refusal() => {
                    return Err(OperationError::of(Reason::ApplyRejected, refusal));
                }
                made => self.created.push(made.map(|_| path)?),
            }
        }
        Ok(crate::run::steps::namespaces::wait_until_usable(self.context, &self.namespace).await?)
    }

    pub(super) async fn remove_namespace(&mut self, path: &str) -> OperationResult {
        if self
            .context
            .cluster
            .drop_namespace_if_empty(&self.namespace)
            .await?
        {
            return Ok(());
        }
        self.remove(
            path,
            &self.test.settings,
            self.test.settings.timeouts.cleanup,
        )
        .await
    }
}

fn field(path: &str) -> Vec<Key> {
    path.split('.')
        .map(|name| Key::Field(name.into()))
        .collect()
}

fn force_grace_period(object: &mut Value, grace: Duration) {
    let spec = match object["kind"].as_str() {
        Some("Pod") => "spec",
        Some("Deployment" | "StatefulSet" | "DaemonSet" | "Job") => "spec.template.spec",
        Some("CronJob") => "spec.jobTemplate.spec.template.spec",
        _ => return,
    };
    set(
        object,
        &field(&format!("{spec}.terminationGracePeriodSeconds")),
        grace.as_secs().into(),
    );
}

fn rejection(object: &Value, error: ApiError) -> OperationError {
    let refusal = error
        .refusal()
        .map(|refusal| format!("{}: {refusal}", object_id(object)));
    refusal.map_or_else(
        || error.into(),
        |cause| OperationError::of(Reason::ApplyRejected, cause),
    )
}

/// What the user wrote to narrow a lookup, and the lookup lacks.
fn lost_part(written: &Value, lookup: &Lookup) -> Option<&'static str> {
    let labels = written["labels"]
        .as_object()
        .map_or(usize::from(!written["labels"].is_null()), |own| own.len());
    let parts = [("name", &lookup.name), ("namespace", &lookup.namespace)];
    let lost = parts
        .into_iter()
        .find(|(key, found)| found.is_empty() && !written[key].is_null() && written[key] != "");
    lost.map(|(key, _)| key)
        .or((lookup.labels.len() < labels).then_some("labels"))
}
