//! Evaluates a Test's expressions, bindings and checks.
//!
//! The evaluator itself never talks to a cluster. It stops at each call of an `x_k8s_` function,
//! and this module fetches the answer and evaluates the expression again.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::if_found;
use crate::cluster::client::discovery::{Discovery, Resource};
use crate::k8s::paths::escape_segment;
use crate::model::assertion::{
    ClusterQuery, Difference, EvaluationError, Lookup, Scope, Tree, fill, fill_text,
};
use crate::model::plan::chainsaw::{Binding, Operation};

impl TestRun<'_, '_> {
    /// Calls `evaluation` until it has all the answers that it needs from the cluster. They go into
    /// a copy of the scope, so that a later evaluation asks again.
    pub(super) async fn evaluate<T>(
        &self,
        scope: &Scope,
        evaluation: impl Fn(&Scope) -> Result<T, EvaluationError>,
    ) -> OperationResult<T> {
        let mut scope = Cow::Borrowed(scope);
        loop {
            match evaluation(&scope) {
                Ok(value) => return Ok(value),
                Err(EvaluationError::Invalid(cause)) => {
                    return Err(OperationError::mismatch(cause));
                }
                Err(EvaluationError::NeedsCluster(query)) => {
                    let answer = self.answer_query(&query).await?;
                    scope.to_mut().record_answer(&query, answer);
                }
            }
        }
    }

    /// Adds bindings to the scope one by one, so that each can use those before it.
    pub(super) async fn bind_all(
        &self,
        bindings: &[Binding],
        scope: &mut Scope,
    ) -> OperationResult {
        for binding in bindings {
            if let Some((name, value)) = self.evaluate_binding(binding, &Value::Null, scope).await?
            {
                scope.bind(&name, value);
            }
        }
        Ok(())
    }

    /// Returns a binding's name and value, with `data` as the input of its expressions. `None`
    /// means that the binding has a `match` which `data` does not satisfy.
    pub(super) async fn evaluate_binding(
        &self,
        binding: &Binding,
        data: &Value,
        scope: &Scope,
    ) -> OperationResult<Option<(String, Value)>> {
        let selector = binding.match_tree.as_ref();
        if !self.is_selected(selector, data, scope).await? {
            return Ok(None);
        }

        self.evaluate(scope, |scope| {
            let name = fill_text(&binding.name, scope)?;
            let value = fill(&binding.value, data, scope)?;
            Ok(Some((name, value)))
        })
        .await
    }

    /// Returns the places where `object` differs from the operation's `expect` or `check` trees.
    /// `None` means that none of them applies to it, while an empty list means that it meets them.
    pub(super) async fn check_expectations(
        &self,
        operation: &Operation,
        object: &Value,
        scope: &Scope,
    ) -> OperationResult<Option<Vec<Difference>>> {
        let mut all_differences: Option<Vec<Difference>> = None;
        for expectation in &operation.expectations {
            let selector = expectation.match_tree.as_ref();
            if self.is_selected(selector, object, scope).await? {
                let differences = self.compare(&expectation.check, object, scope).await?;
                all_differences.get_or_insert_default().extend(differences);
            }
        }
        Ok(all_differences)
    }

    /// Whether `object` satisfies `selector`, which is the tree in a `match` field. Without one,
    /// every object is selected.
    async fn is_selected(
        &self,
        selector: Option<&Value>,
        object: &Value,
        scope: &Scope,
    ) -> OperationResult<bool> {
        let Some(tree) = selector else {
            return Ok(true);
        };

        let differences = self.compare(tree, object, scope).await?;
        if differences.is_empty() {
            return Ok(true);
        }
        if differences.iter().all(|difference| difference.is_undecided) {
            let list = Difference::format_list(&differences);
            let cause = format!("`match` can't be decided:{list}");
            return Err(OperationError::mismatch(cause));
        }
        Ok(false)
    }

    /// Returns the places where `value` differs from an assertion tree.
    async fn compare(
        &self,
        tree: &Value,
        value: &Value,
        scope: &Scope,
    ) -> OperationResult<Vec<Difference>> {
        let tree = Tree::parse(tree).map_err(OperationError::mismatch)?;
        self.evaluate(scope, |scope| {
            tree.differences(value, scope)
                .map_err(EvaluationError::NeedsCluster)
        })
        .await
    }

    /// Returns the result of a call of one of the `x_k8s_` functions.
    async fn answer_query(&self, query: &ClusterQuery) -> OperationResult<Value> {
        let api = self.context.api();
        let function = query.function.as_str();
        if function == "x_k8s_server_version" {
            return Ok(api.get("/version").await?);
        }

        let argument = |index: usize| query.arguments.get(index).map_or("", String::as_str);
        let api_version = argument(0);
        let kind = argument(1);
        let namespace = argument(2);
        let name = argument(3);
        let not_found = |missing: String| {
            OperationError::mismatch(format!("{function}(): the cluster has no {missing}"))
        };

        // The case's discovery cache would still have a kind whose CRD has been deleted.
        let resource = Discovery::default().find(api, api_version, kind).await?;
        if function == "x_k8s_resource_exists" {
            return Ok(resource.is_some().into());
        }
        let Some(resource) = resource else {
            return Err(not_found(format!("kind {kind} in {api_version}")));
        };

        if function == "x_k8s_list" {
            let items = self.list_objects(&resource, namespace).await?;
            return Ok(json!({
                "apiVersion": api_version,
                "kind": format!("{kind}List"),
                "items": items,
            }));
        }

        let object = self.get_object(&resource, namespace, name).await?;
        if function == "x_k8s_exists" {
            return Ok(object.is_some().into());
        }
        object.ok_or_else(|| not_found(format!("{kind} {name}")))
    }

    /// Lists the objects in a namespace for an expression, and records their secret values.
    async fn list_objects(
        &self,
        resource: &Resource,
        namespace: &str,
    ) -> OperationResult<Vec<Value>> {
        let lookup = Lookup {
            namespace: namespace.into(),
            ..Lookup::default()
        };
        let (objects, _) = resource.list(self.context.api(), &lookup).await?;
        self.record_secrets(&objects);
        Ok(objects)
    }

    /// Gets an object for an expression, and records its secret values.
    async fn get_object(
        &self,
        resource: &Resource,
        namespace: &str,
        name: &str,
    ) -> OperationResult<Option<Value>> {
        let collection = resource.collection_path(namespace);
        let path = format!("{collection}/{}", escape_segment(name));
        let object: Option<Value> = if_found(self.context.api().get(&path).await)?;

        // Without a name, the server has answered with the whole collection.
        if name.is_empty() {
            return Ok(None);
        }
        self.record_secrets(object.as_slice());
        Ok(object)
    }
}
