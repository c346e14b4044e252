//! Evaluates a Test's expressions, and answers those that ask the cluster.

use serde_json::{Value, json};

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::if_found;
use crate::cluster::client::discovery::Discovery;
use crate::k8s::paths::escape_segment;
use crate::model::assertion::{
    ClusterQuery, Difference, EvaluationError, Lookup, Scope, Tree, fill, fill_text,
};
use crate::model::plan::Reason;
use crate::model::plan::chainsaw::{Binding, Operation};

impl TestRun<'_, '_> {
    pub(super) async fn evaluate<T>(
        &self,
        scope: &Scope,
        work: impl Fn(&Scope) -> Result<T, EvaluationError>,
    ) -> OperationResult<T> {
        let mut scope = std::borrow::Cow::Borrowed(scope);
        loop {
            match work(&scope) {
                Ok(value) => return Ok(value),
                Err(EvaluationError::Invalid(cause)) => {
                    return Err(OperationError::of(Reason::Mismatch, cause));
                }
                Err(EvaluationError::NeedsCluster(question)) => scope
                    .to_mut()
                    .record_answer(&question, self.answer(&question).await?),
            }
        }
    }

    pub(super) async fn differences(
        &self,
        tree: &Value,
        value: &Value,
        scope: &Scope,
    ) -> OperationResult<Vec<Difference>> {
        let tree =
            Tree::parse(tree).map_err(|cause| OperationError::of(Reason::Mismatch, cause))?;
        self.evaluate(scope, |scope| {
            tree.differences(value, scope)
                .map_err(EvaluationError::NeedsCluster)
        })
        .await
    }

    pub(super) async fn bind(
        &self,
        bindings: &[Binding],
        data: &Value,
        scope: &mut Scope,
    ) -> OperationResult {
        for binding in bindings {
            self.binding(binding, data, scope)
                .await?
                .into_iter()
                .for_each(|(name, value)| scope.bind(&name, value));
        }
        Ok(())
    }

    pub(super) async fn binding(
        &self,
        binding: &Binding,
        data: &Value,
        scope: &Scope,
    ) -> OperationResult<Option<(String, Value)>> {
        if !self.is_for(binding.only_for.as_ref(), data, scope).await? {
            return Ok(None);
        }
        self.evaluate(scope, |scope| {
            Ok(Some((
                fill_text(&binding.name, scope)?,
                fill(&binding.value, data, scope)?,
            )))
        })
        .await
    }

    /// What the operation's checks find wrong. `None` if none of them is for this object.
    pub(super) async fn unmet(
        &self,
        operation: &Operation,
        object: &Value,
        scope: &Scope,
    ) -> OperationResult<Option<Vec<Difference>>> {
        let mut unmet: Option<Vec<Difference>> = None;
        for expectation in &operation.expectations {
            if self
                .is_for(expectation.only_for.as_ref(), object, scope)
                .await?
            {
                unmet
                    .get_or_insert_default()
                    .extend(self.differences(&expectation.check, object, scope).await?);
            }
        }
        Ok(unmet)
    }

    async fn is_for(
        &self,
        tree: Option<&Value>,
        object: &Value,
        scope: &Scope,
    ) -> OperationResult<bool> {
        let Some(tree) = tree else { return Ok(true) };
        match self.differences(tree, object, scope).await? {
            all if !all.is_empty() && all.iter().all(|own| own.is_undecided) => {
                Err(OperationError::of(
                    Reason::Mismatch,
                    format!("`match` can't be decided:{}", Difference::format_list(&all)),
                ))
            }
            differences => Ok(differences.is_empty()),
        }
    }

    pub(super) fn learn_secrets(&self, objects: &[Value]) {
        objects
            .iter()
            .for_each(|object| self.secrets.borrow_mut().record_object(object));
    }

    async fn answer(
        &self,
        ClusterQuery {
            function,
            arguments,
        }: &ClusterQuery,
    ) -> OperationResult<Value> {
        let api = self.context.api();
        if function == "x_k8s_server_version" {
            return Ok(api.get("/version").await?);
        }
        let [api_version, kind, namespace, name] =
            [0, 1, 2, 3].map(|index| arguments.get(index).map_or("", String::as_str));
        let resource = Discovery::default().find(api, api_version, kind).await?;
        let lacks = |what: String| {
            OperationError::of(
                Reason::Mismatch,
                format!("{function}(): the cluster has no {what}"),
            )
        };
        match (function.as_str(), resource) {
            ("x_k8s_resource_exists", resource) => Ok(resource.is_some().into()),
            (_, None) => Err(lacks(format!("kind {kind} in {api_version}"))),
            ("x_k8s_list", Some(resource)) => {
                let (items, _) = resource
                    .list(
                        api,
                        &Lookup {
                            namespace: namespace.into(),
                            ..Lookup::default()
                        },
                    )
                    .await?;
                self.learn_secrets(&items);
                Ok(
                    json!({"apiVersion": api_version, "kind": format!("{kind}List"), "items": items}),
                )
            }
            (_, Some(resource)) => {
                let path = format!(
                    "{}/{}",
                    resource.collection_path(namespace),
                    escape_segment(name)
                );
                let found: Option<Value> =
                    if_found(api.get(&path).await)?.filter(|_| !name.is_empty());
                self.learn_secrets(found.as_slice());
                if function == "x_k8s_exists" {
                    Ok(found.is_some().into())
                } else {
                    found.ok_or_else(|| lacks(format!("{kind} {name}")))
                }
            }
        }
    }
}
