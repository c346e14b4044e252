//! What the operations on objects have in common: filling in a template, finding the resource of
//! a kind, and judging the API server's response.

use serde_json::Value;

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::{ApiError, ApiResult};
use crate::cluster::client::discovery::Resource;
use crate::k8s::manifest::object_id;
use crate::model::assertion::{Difference, Lookup, Scope, fill};
use crate::model::plan::chainsaw::Operation;

impl TestRun<'_, '_> {
    /// Evaluates the expressions in an object, unless the operation has templating turned off.
    pub(super) async fn fill_template(
        &self,
        operation: &Operation,
        template: &Value,
        scope: &Scope,
    ) -> OperationResult<Value> {
        if !operation.settings.template {
            return Ok(template.clone());
        }
        self.evaluate(scope, |scope| fill(template, template, scope))
            .await
    }

    /// Returns the resource of the lookup's kind, or a 404 error if the cluster has no such kind.
    /// If the kind is namespaced and the lookup has no namespace, the lookup gets the Test's.
    pub(super) async fn resolve_lookup(&self, lookup: &mut Lookup) -> ApiResult<Resource> {
        let api = self.context.api();
        let discovery = &self.context.discovery;
        let found = discovery
            .find(api, &lookup.api_version, &lookup.kind)
            .await?;
        let Some(resource) = found else {
            return Err(ApiError::Status {
                request: "discovery".into(),
                code: 404,
                message: format!(
                    "no matches for kind \"{}\" in version \"{}\"",
                    lookup.kind, lookup.api_version
                ),
            });
        };

        if resource.namespaced && lookup.namespace.is_empty() {
            lookup.namespace.clone_from(&self.namespace);
        }
        Ok(resource)
    }

    /// Judges the response to a write or deletion of `object`, and binds `$error` to the server's
    /// refusal, or to null.
    ///
    /// If an `expect` applies to the object, it alone decides, so that a Test can expect a refusal.
    /// Otherwise a refusal fails the operation. An error that is not a refusal leaves no verdict.
    pub(super) async fn check_response(
        &self,
        operation: &Operation,
        object: &Value,
        error: Option<ApiError>,
        scope: &mut Scope,
    ) -> OperationResult {
        let refusal = match error {
            Some(error) => match error.refusal() {
                Some(refusal) => Some(refusal.to_owned()),
                None => return Err(error.into()),
            },
            None => None,
        };
        scope.bind("error", refusal.clone());

        if let Some(differences) = self.check_expectations(operation, object, scope).await? {
            if differences.is_empty() {
                return Ok(());
            }
            let list = Difference::format_list(&differences);
            let cause = format!("{}: `expect` is not met:{list}", object_id(object));
            return Err(OperationError::mismatch(cause));
        }

        if let Some(refusal) = refusal {
            let cause = format!("{}: {refusal}", object_id(object));
            return Err(OperationError::rejected(cause));
        }
        Ok(())
    }
}
