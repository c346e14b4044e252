//! The `delete` operation, and the deletion of what a Test has created.
//!
//! Both wait until the objects are gone. A `delete` must never select more objects than its author
//! meant, so it fails if a name, namespace or label in it does not evaluate to text.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::{ApiResult, if_found};
use crate::k8s::manifest::object_id;
use crate::k8s::paths::escape_segment;
use crate::model::assertion::{Lookup, Scope};
use crate::model::plan::chainsaw::{Operation, Settings};

/// The pause between checks for a deleted object grows from this interval to the next.
const MIN_DELETION_POLL_INTERVAL: Duration = Duration::from_millis(4);
const MAX_DELETION_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// An object whose deletion the server has accepted, but which may not be gone yet.
struct PendingDeletion {
    path: String,
    uid: Value,
}

impl TestRun<'_, '_> {
    /// Deletes the objects that `template` selects, and waits until they are gone.
    pub(super) async fn run_delete(
        &mut self,
        operation: &Operation,
        template: &Value,
        scope: &mut Scope,
    ) -> OperationResult {
        let target = self.fill_template(operation, template, scope).await?;
        let mut lookup = self.deletion_lookup(template, &target, scope).await?;
        let resource = self
            .resolve_lookup(&mut lookup)
            .await
            .map_err(|error| OperationError::from_change(&target, error))?;
        let collection = resource.collection_path(&lookup.namespace);

        self.context.mark_changed();
        let (objects, _) = resource.list(self.context.api(), &lookup).await?;
        let mut pending = Vec::new();
        for object in objects {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let path = format!("{collection}/{}", escape_segment(name));
            let error = self.send_delete(&path, &operation.settings).await.err();
            if error.is_none() {
                let uid = object["metadata"]["uid"].clone();
                pending.push(PendingDeletion { path, uid });
            }
            self.check_response(operation, &object, error, scope)
                .await?;
        }

        let deadline = Instant::now() + operation.timeout;
        for PendingDeletion { path, uid } in pending {
            self.wait_until_gone(&path, &uid, deadline).await?;
        }
        Ok(())
    }

    /// Deletes an object that the Test created, if it still exists, and waits until it is gone.
    pub(super) async fn delete_created(
        &mut self,
        path: &str,
        settings: &Settings,
    ) -> OperationResult {
        let api = self.context.api();
        let Some(object) = if_found(api.get::<Value>(path).await)? else {
            return Ok(());
        };

        self.context.mark_changed();
        self.send_delete(path, settings)
            .await
            .map_err(|error| OperationError::from_change(&object, error))?;

        let deadline = Instant::now() + settings.timeouts.cleanup;
        self.wait_until_gone(path, &object["metadata"]["uid"], deadline)
            .await
    }

    /// Returns the lookup for the objects to delete. `target` is `template` once it is filled in.
    async fn deletion_lookup(
        &self,
        template: &Value,
        target: &Value,
        scope: &Scope,
    ) -> OperationResult<Lookup> {
        let lookup = self
            .evaluate(scope, |scope| Lookup::for_tree(target, scope))
            .await?;
        let Some(lookup) = lookup else {
            return Err(OperationError::rejected(
                "what is to be deleted needs `apiVersion` and `kind`",
            ));
        };

        if let Some(field) = find_dropped_field(&template["metadata"], &lookup) {
            return Err(OperationError::rejected(format!(
                "the {field} of what is to be deleted must come to text; without it, more would go"
            )));
        }
        Ok(lookup)
    }

    /// Asks the server to delete an object. One that is gone already counts as deleted.
    async fn send_delete(&self, path: &str, settings: &Settings) -> ApiResult<()> {
        let options = json!({"propagationPolicy": settings.propagation});
        if_found(self.context.api().delete(path, &options).await)?;
        Ok(())
    }

    /// Waits until nothing is at `path`, or another object than the one with this UID.
    async fn wait_until_gone(&self, path: &str, uid: &Value, deadline: Instant) -> OperationResult {
        let api = self.context.api();
        let started = Instant::now();
        while let Some(object) = if_found(api.get::<Value>(path).await)?
            && object["metadata"]["uid"] == *uid
        {
            if Instant::now() >= deadline {
                return Err(OperationError::mismatch(describe_stuck_deletion(&object)));
            }
            let backoff = started.elapsed() / 10;
            sleep(backoff.clamp(MIN_DELETION_POLL_INTERVAL, MAX_DELETION_POLL_INTERVAL)).await;
        }
        Ok(())
    }
}

fn describe_stuck_deletion(object: &Value) -> String {
    let description = format!("{} is deleted, but still there", object_id(object));
    match object["metadata"].get("finalizers") {
        Some(finalizers) => format!("{description}; its finalizers are {finalizers}"),
        None => description,
    }
}

/// Names a field that the user wrote in `metadata` to narrow the lookup, and that the lookup lacks.
fn find_dropped_field(metadata: &Value, lookup: &Lookup) -> Option<&'static str> {
    let is_written = |field: &str| !metadata[field].is_null() && metadata[field] != "";
    if is_written("name") && lookup.name.is_empty() {
        return Some("name");
    }
    if is_written("namespace") && lookup.namespace.is_empty() {
        return Some("namespace");
    }

    let written_label_count = match &metadata["labels"] {
        Value::Null => 0,
        Value::Object(labels) => labels.len(),
        // An expression that stands for the whole map has to give at least one label.
        _ => 1,
    };
    if lookup.labels.len() < written_label_count {
        return Some("labels");
    }
    None
}
