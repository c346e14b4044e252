//! The `apply` step. New objects are created directly; kubectl merges into those that exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::StepContext;
use super::kinds::is_served;
use super::prepare::{Tier, with_last_applied, without_server_fields};
use crate::cluster::client::api::if_found;
use crate::cluster::client::discovery::Resource;
use crate::k8s::manifest::Manifest;
use crate::k8s::objects::Kind;
use crate::k8s::paths::escape_segment;
use crate::model::judge::Finding;
use crate::model::observation::{PrunedField, Workload};
use crate::model::plan::{Manifests, Reason};
use crate::util::error::{Context, Result};

/// An object, and where the API server keeps it.
pub struct Located<'m> {
    pub manifest: &'m Manifest,
    pub resource: Resource,
    pub namespace: &'m str,
}

impl Located<'_> {
    pub fn path(&self) -> String {
        format!(
            "{}/{}",
            self.resource.collection(self.namespace),
            escape_segment(self.manifest.name())
        )
    }
}

impl StepContext<'_> {
    pub(super) async fn apply(&mut self, manifests: &Manifests) -> Result<Vec<Finding>> {
        let objects = match self.objects_of(manifests).await? {
            Ok(objects) => objects,
            Err(findings) => return Ok(findings),
        };
        let mut tiers: BTreeMap<Tier, Vec<Arc<Manifest>>> =
            BTreeMap::from([(Tier::Namespaces, vec![])]);
        for object in objects {
            tiers.entry(Tier::of(&object)).or_default().push(object);
        }
        let (namespace, mut findings) = (manifests.namespace.as_deref(), vec![]);
        for (tier, objects) in &tiers {
            let mut applied = vec![];
            for object in objects {
                // A bare pod is refused for good if its surroundings are not ready, and a webhook may stop pods.
                if *tier == Tier::Webhooks
                    || (object.workload_kind() == Some(Kind::Pod) && applied.is_empty())
                {
                    self.wait_for_earlier_changes().await;
                }
                match self.apply_one(object, namespace).await? {
                    Ok(located) => applied.push(located),
                    Err(refusal) => findings.push(rejected(object, namespace, &refusal)),
                }
                self.needs_settle |= *tier == Tier::Workloads;
            }
            for object in &applied {
                self.until_in_force(object).await?;
            }
            match (tier, namespace) {
                (Tier::Namespaces, Some(namespace)) => {
                    findings.extend(self.ensure_namespace(namespace).await?)
                }
                (Tier::Policies, _) => {
                    let loading = self.cluster.until_policies_are_in_force();
                    self.within("the API server to load the admission policies", loading)
                        .await?;
                }
                _ => {}
            }
        }
        Ok(findings)
    }

    pub(super) async fn locate<'m>(
        &mut self,
        manifest: &'m Manifest,
        default: Option<&'m str>,
    ) -> Result<Result<Located<'m>, String>> {
        let (api_version, kind) = (manifest.api_version(), manifest.kind());
        let Some(resource) = self
            .discovery
            .find(&self.cluster.cache.api, api_version, kind)
            .await?
        else {
            return Ok(Err(format!(
                "the cluster has no kind {kind} in {api_version}; is its CustomResourceDefinition applied?"
            )));
        };
        Ok(Ok(Located {
            manifest,
            resource,
            namespace: manifest.namespace().or(default).unwrap_or("default"),
        }))
    }

    /// The inner error is the API server's refusal.
    async fn apply_one<'m>(
        &mut self,
        manifest: &'m Manifest,
        default: Option<&'m str>,
    ) -> Result<Result<Located<'m>, String>> {
        let object = match self.locate(manifest, default).await? {
            Ok(object) => object,
            refusal => return Ok(refusal),
        };
        let mut body = without_server_fields(manifest);
        if object.resource.namespaced {
            body["metadata"]["namespace"] = object.namespace.into();
        }
        self.drop_missing_owners(&mut body, object.namespace)
            .await?;
        let marked = with_last_applied(&body);
        let path = format!(
            "{}?fieldValidation=Warn&fieldManager=kubectl-client-side-apply",
            object.resource.collection(object.namespace)
        );
        let api = &self.cluster.cache.api;
        let outcome = match api.create(&path, marked.as_ref().unwrap_or(&body)).await {
            Ok(reply) => Ok(reply.warnings),
            Err(error) => match error.refusal() {
                // A quota or a policy can refuse a creation before the server sees that the object exists.
                Some(_) if error.is_conflict() || api.read(&object.path()).await.is_ok() => {
                    self.merge(&body, marked.is_none()).await?
                }
                Some(refusal) => Err(refusal.into()),
                None => return Err(error.into()),
            },
        };
        let pruned = outcome
            .iter()
            .flatten()
            .filter_map(|warning| PrunedField::of(manifest, object.namespace, warning));
        self.pruned.insert(object.path(), pruned.collect());
        let located =
            |warning: &String| format!("{}: {}: {warning}", manifest.origin, manifest.title());
        Ok(outcome
            .map(|warnings| self.record.warnings.extend(warnings.iter().map(located)))
            .map(|()| object))
    }

    /// Updates an object with kubectl's own three-way merge. Returns its warnings, or its refusal.
    async fn merge(&self, body: &Value, is_oversized: bool) -> Result<Result<Vec<String>, String>> {
        let mut arguments = vec![
            "apply",
            "--validate=warn",
            "--request-timeout=45s",
            "--filename=-",
        ];
        arguments.extend(
            is_oversized
                .then_some(["--server-side", "--force-conflicts"])
                .into_iter()
                .flatten(),
        );
        let kubectl =
            duct::cmd(self.cluster.tools.path("kubectl"), arguments).stdin_bytes(body.to_string());
        let kubectl = kubectl.full_env(self.cluster.environment()?);
        let output = crate::util::process::output(kubectl)
            .await
            .context("running kubectl")?;
        let said = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            let warnings = said
                .lines()
                .filter_map(|line| line.strip_prefix("Warning: "));
            return Ok(Ok(warnings
                .filter(|warning| !warning.contains("last-applied-configuration"))
                .map(String::from)
                .collect()));
        }
        // Only a server that still answers can have refused.
        self.cluster.cache.api.read("/livez").await?;
        // kubectl quotes the whole patch before the cause.
        let cause = said
            .rsplit_once("\"STDIN\": ")
            .map_or(&*said, |(_, cause)| cause);
        Ok(Err(cause.trim().into()))
    }

    /// The garbage collector would delete an object whose owners are in another cluster.
    async fn drop_missing_owners(&mut self, body: &mut Value, namespace: &str) -> Result<()> {
        let Some(owners) = body
            .pointer_mut("/metadata/ownerReferences")
            .and_then(Value::as_array_mut)
        else {
            return Ok(());
        };
        let api = &self.cluster.cache.api;
        for owner in std::mem::take(owners) {
            let field = |name: &str| owner[name].as_str().unwrap_or_default();
            let Some(resource) = self
                .discovery
                .find(api, field("apiVersion"), field("kind"))
                .await?
            else {
                continue;
            };
            let found: Option<Value> = if_found(
                api.get(&format!(
                    "{}/{}",
                    resource.collection(namespace),
                    escape_segment(field("name"))
                ))
                .await,
            )?;
            if found.is_some_and(|found| found["metadata"]["uid"] == field("uid")) {
                owners.push(owner);
            }
        }
        Ok(())
    }

    pub(super) async fn ensure_namespace(&self, name: &str) -> Result<Option<Finding>> {
        match self
            .cluster
            .cache
            .api
            .create("/api/v1/namespaces", &json!({"metadata": {"name": name}}))
            .await
        {
            // An account that may not create namespaces may still use one.
            Err(error)
                if !error.is_conflict()
                    && self
                        .cluster
                        .cache
                        .api
                        .read(&format!("/api/v1/namespaces/{name}"))
                        .await
                        .is_err() =>
            {
                match error.refusal() {
                    Some(refusal) => Ok(Some(Finding::new(
                        Reason::ApplyRejected,
                        format!("namespace/{name}: {refusal}"),
                    ))),
                    None => Err(error.into()),
                }
            }
            _ => self.until_usable(name).await.map(|()| None),
        }
    }

    pub(super) async fn until_usable(&self, namespace: &str) -> Result<()> {
        let (api, path) = (
            &self.cluster.cache.api,
            format!(
                "/api/v1/namespaces/{}/serviceaccounts/default",
                escape_segment(namespace)
            ),
        );
        let awaited =
            format!("the controller manager to give the namespace {namespace} its ServiceAccount");
        self.poll(&awaited, async || {
            Ok(if_found(api.read(&path).await)?.is_some())
        })
        .await
    }

    /// Waits for the kinds that do nothing until a controller has seen them.
    async fn until_in_force(&self, object: &Located<'_>) -> Result<()> {
        let (api, manifest) = (&self.cluster.cache.api, object.manifest);
        let awaited = format!("{} to come into force", manifest.title());
        match (manifest.api_version(), manifest.kind()) {
            ("v1", "Namespace") => self.until_usable(manifest.name()).await,
            ("v1", "ResourceQuota") => {
                let is_counted = |quota: Value| quota["spec"]["hard"] == quota["status"]["hard"];
                self.poll(&awaited, async || {
                    Ok(is_counted(api.get(&object.path()).await?))
                })
                .await
            }
            (_, "CustomResourceDefinition") => {
                self.poll(&awaited, async || is_served(api, &object.path()).await)
                    .await
            }
            _ => Ok(()),
        }
    }
}

fn rejected(object: &Manifest, default: Option<&str>, refusal: &str) -> Finding {
    let namespace = object.namespace().or(default).unwrap_or("default");
    match object.workload_kind() {
        Some(kind) => Finding::new(
            Reason::ApplyRejected,
            format!("{refusal} ({})", object.origin),
        )
        .of(&Workload::id_of(namespace, kind, object.name())),
        None => Finding::new(
            Reason::ApplyRejected,
            format!("{}: {refusal} ({})", object.title(), object.origin),
        ),
    }
}
