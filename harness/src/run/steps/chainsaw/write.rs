//! The operations that write an object: `apply`, `create`, `update` and `patch`.
//!
//! A failed write is retried until the operation's timeout, because its cause may pass, as when a
//! webhook is still starting. Each object that is created is remembered for the cleanup.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::{ApiError, ApiResult, if_found};
use crate::k8s::objects::Object;
use crate::k8s::paths::escape_segment;
use crate::model::assertion::{Lookup, Scope};
use crate::model::plan::chainsaw::Operation;
use crate::util::json::{Key, set};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// What to write, and how.
struct WriteRequest<'a> {
    /// `apply`, `create`, `update` or `patch`.
    keyword: &'a str,
    object: &'a Value,
    is_dry_run: bool,
    subresource: Option<&'a str>,
}

impl WriteRequest<'_> {
    fn query(&self) -> &'static str {
        if self.is_dry_run {
            "fieldValidation=Strict&dryRun=All"
        } else {
            "fieldValidation=Strict"
        }
    }

    /// Returns the string at a JSON pointer into the object, or `""` if there is none.
    fn text_at(&self, pointer: &str) -> &str {
        let value = self.object.pointer(pointer);
        value.and_then(Value::as_str).unwrap_or_default()
    }
}

/// The result of the write request itself, which is what an `expect` is about.
enum WriteResponse {
    /// The write succeeded, and this is the object as the server has it.
    Stored(Value),
    Failed(ApiError),
}

/// The outcome of one try at a write.
struct Attempt {
    result: OperationResult<Value>,
    /// Whether there is no point in trying again if the result is an error.
    is_final: bool,
}

impl TestRun<'_, '_> {
    /// Writes one object, and returns it as the server has it. After an expected refusal, it
    /// returns the object that the Test tried to write.
    pub(super) async fn run_write(
        &mut self,
        operation: &Operation,
        template: &Value,
        is_dry_run: bool,
        subresource: Option<&str>,
        scope: &mut Scope,
    ) -> OperationResult<Value> {
        let mut object = self.fill_template(operation, template, scope).await?;
        if let Some(grace_period) = operation.settings.grace_period {
            set_grace_period(&mut object, grace_period);
        }
        self.context.record.secrets.record_object(&object);

        let request = WriteRequest {
            keyword: operation.keyword,
            object: &object,
            is_dry_run,
            subresource,
        };
        let deadline = Instant::now() + operation.timeout;
        self.context.mark_changed();
        loop {
            let attempt = self.attempt_write(operation, &request, scope).await;
            if attempt.result.is_ok() || attempt.is_final || Instant::now() >= deadline {
                return attempt.result;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Sends the write once, and judges the response.
    async fn attempt_write(
        &mut self,
        operation: &Operation,
        request: &WriteRequest<'_>,
        scope: &mut Scope,
    ) -> Attempt {
        match self.send_write(request).await {
            Ok(WriteResponse::Stored(stored)) => {
                let verdict = self.check_response(operation, &stored, None, scope).await;
                Attempt {
                    result: verdict.map(|()| stored),
                    // A second `create` would only conflict with the first.
                    is_final: request.keyword == "create",
                }
            }
            Ok(WriteResponse::Failed(error)) => {
                let is_invalid = matches!(
                    error,
                    ApiError::Status {
                        code: 400 | 422,
                        ..
                    }
                );
                let verdict = self
                    .check_response(operation, request.object, Some(error), scope)
                    .await;
                Attempt {
                    result: verdict.map(|()| request.object.clone()),
                    is_final: is_invalid,
                }
            }
            Err(error) => Attempt {
                is_final: error.is_conflict(),
                result: Err(OperationError::from_change(request.object, error)),
            },
        }
    }

    /// Creates or changes the object, depending on the keyword and on whether it exists.
    ///
    /// An `Err` is something other than the refusal that an `expect` is about: an unknown kind, an
    /// object to change that is missing, or an object to `create` that exists already.
    async fn send_write(&mut self, request: &WriteRequest<'_>) -> ApiResult<WriteResponse> {
        let mut lookup = Lookup {
            namespace: request.text_at("/metadata/namespace").into(),
            ..Lookup::for_kind(request.text_at("/apiVersion"), request.text_at("/kind"))
        };
        let resource = self.resolve_lookup(&mut lookup).await?;
        let collection = resource.collection_path(&lookup.namespace);

        let mut body = request.object.clone();
        if resource.namespaced {
            set_field(&mut body, "metadata.namespace", lookup.namespace.into());
        }

        let api = self.context.api();
        let name = request.text_at("/metadata/name");
        let object_path = format!("{collection}/{}", escape_segment(name));
        let existing = match request.keyword {
            "create" => None,
            "apply" if name.is_empty() => None,
            "apply" => if_found(api.get::<Object>(&object_path).await)?,
            _ => Some(api.get::<Object>(&object_path).await?),
        };
        let Some(Object { metadata }) = existing else {
            return self.send_create(request, &collection, &body).await;
        };

        let query = request.query();
        let path = match request.subresource {
            Some(subresource) => format!("{object_path}/{}?{query}", escape_segment(subresource)),
            None => format!("{object_path}?{query}"),
        };
        let reply = if request.keyword == "update" {
            let version: Value = metadata.resource_version.into();
            set_field(&mut body, "metadata.resourceVersion", version);
            api.replace(&path, &body).await
        } else {
            api.merge_patch(&path, &body).await
        };
        match reply.and_then(|reply| reply.json::<Value>()) {
            Ok(stored) => Ok(WriteResponse::Stored(stored)),
            Err(error) => Ok(WriteResponse::Failed(error)),
        }
    }

    /// Creates an object in a collection, and remembers it for the step's cleanup.
    async fn send_create(
        &mut self,
        request: &WriteRequest<'_>,
        collection: &str,
        body: &Value,
    ) -> ApiResult<WriteResponse> {
        let path = format!("{collection}?{}", request.query());
        let created: Value = match self.context.api().create(&path, body).await {
            Ok(reply) => reply.json()?,
            Err(error) if error.is_conflict() && request.keyword == "create" => return Err(error),
            Err(error) => return Ok(WriteResponse::Failed(error)),
        };

        // An object without a UID, such as a TokenReview, was answered but not stored.
        let is_persisted = !request.is_dry_run && created["metadata"]["uid"].is_string();
        if is_persisted && let Some(name) = created["metadata"]["name"].as_str() {
            let object_path = format!("{collection}/{}", escape_segment(name));
            self.created_paths.push(object_path);
        }
        Ok(WriteResponse::Stored(created))
    }
}

/// Overrides the termination grace period of a pod, or of a workload's pod template. Other kinds
/// are left as they are.
fn set_grace_period(object: &mut Value, grace_period: Duration) {
    let pod_spec = match object["kind"].as_str() {
        Some("Pod") => "spec",
        Some("Deployment" | "StatefulSet" | "DaemonSet" | "Job") => "spec.template.spec",
        Some("CronJob") => "spec.jobTemplate.spec.template.spec",
        _ => return,
    };
    let path = format!("{pod_spec}.terminationGracePeriodSeconds");
    set_field(object, &path, grace_period.as_secs().into());
}

/// Sets the field at a dotted path, such as `metadata.namespace`.
fn set_field(object: &mut Value, path: &str, value: Value) {
    let keys: Vec<Key> = path
        .split('.')
        .map(|name| Key::Field(name.into()))
        .collect();
    set(object, &keys, value);
}
