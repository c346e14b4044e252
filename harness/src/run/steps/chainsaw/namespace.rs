//! Creates and deletes a Test's namespace.
//!
//! A namespace that exists already is used as it is, and is not marked for deletion.

use serde_json::{Value, json};

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::if_found;
use crate::k8s::paths::escape_segment;
use crate::model::assertion::{Scope, fill};
use crate::model::plan::Reason;
use crate::run::steps::objects::namespaces::wait_until_usable;
use crate::util::json::merge;

impl TestRun<'_, '_> {
    /// Applies the Test's namespace template, binds `$namespace`, and makes the namespace usable.
    pub(super) async fn set_up_namespace(&mut self, scope: &mut Scope) -> OperationResult {
        let mut object = json!({"metadata": {"name": self.namespace}});
        scope.bind("namespace", self.namespace.as_str());
        if let Some(template) = &self.test.namespace_template {
            let overrides = self
                .evaluate(scope, |scope| fill(template, &object, scope))
                .await?;
            merge(&mut object, &overrides);
        }

        // The template may have changed the name.
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        self.namespace = name.to_owned();
        scope.bind("namespace", name);

        self.create_namespace_if_missing(&object).await?;
        wait_until_usable(self.context, &self.namespace).await?;
        Ok(())
    }

    async fn create_namespace_if_missing(&mut self, object: &Value) -> OperationResult {
        let api = self.context.api();
        let path = format!("/api/v1/namespaces/{}", escape_segment(&self.namespace));
        if if_found(api.read(&path).await)?.is_some() {
            return Ok(());
        }

        api.create("/api/v1/namespaces", object)
            .await
            .map_err(|error| OperationError::from_request(Reason::ApplyRejected, error))?;
        self.created_paths.push(path);
        Ok(())
    }

    /// Deletes the Test's namespace, whose API path is `path`. An empty one is dropped directly
    /// where the cluster allows that, because Kubernetes takes seconds to delete it.
    pub(super) async fn delete_namespace(&mut self, path: &str) -> OperationResult {
        let cluster = self.context.cluster;
        if cluster.drop_namespace_if_empty(&self.namespace).await? {
            return Ok(());
        }

        let test = self.test;
        self.delete_created(path, &test.settings).await
    }
}
