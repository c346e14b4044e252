//! Decides whether a write affects only the case's own objects. The decision fails closed: if
//! something can't be read or looked up, the write is not sent.
//!
//! This module never decodes an object from a request. It has the API server do that in a dry run,
//! so that every encoding and every kind of patch is judged by the object that would be stored.

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::Value;

use super::adoption::{can_have_relations, find_relations, is_default_storage_class};
use super::relation::Relation;
use super::request::orphans_dependents;
use crate::cluster::backend::existing::ledger::Ledger;
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::objects::{Kind, Meta, Object};
use crate::k8s::target::Target;
use crate::util::error::{Context, Result};

/// The rule that most refusals end with.
const OWNERSHIP_RULE: &str = "on an existing cluster, Landfall changes only what the scenario made";

/// What the guard does with a write.
#[derive(Debug)]
pub enum Decision {
    /// Send the write to the API server.
    Allow,
    /// Refuse the write, and give the client this reason.
    Refuse(String),
    /// The API server refused the dry run, and would refuse the write in the same way. Give the
    /// client this response of the API server.
    DryRunFailed(Response<Bytes>),
}

/// Judges writes against the ledger and the current state of the cluster.
pub struct WritePolicy<'a> {
    /// Talks to the API server directly, bypassing the write guard.
    pub api: &'a Api,
    pub ledger: &'a Ledger,
}

impl WritePolicy<'_> {
    /// Decides on `request`, a write to `target`. After an error, the write must not be sent.
    pub async fn decide(&self, request: &Request<Bytes>, target: &Target) -> Result<Decision> {
        if target.is_resource("", "nodes") {
            return Ok(Decision::Refuse(
                "on an existing cluster, Landfall never changes a node".into(),
            ));
        }
        if !self.ledger.is_open() {
            return Ok(Decision::Refuse("the scenario has ended".into()));
        }

        let in_case_namespace = target
            .namespace
            .as_ref()
            .is_some_and(|namespace| self.ledger.owns_namespace(namespace));
        let stored: Option<Value> = match target.object_path() {
            Some(path) => if_found(self.api.get(&path).await)?,
            None => None,
        };

        if !in_case_namespace
            && let Some(reason) = self.check_target(request, target, stored.as_ref()).await?
        {
            return Ok(Decision::Refuse(reason));
        }
        if request.method() == Method::DELETE || !can_have_relations(target) {
            return Ok(Decision::Allow);
        }
        self.decide_by_relations(request, target, stored.as_ref(), in_case_namespace)
            .await
    }

    /// Checks the direct target of a write outside the namespaces that the case created. Returns
    /// the reason to refuse the write, if there is one.
    ///
    /// `stored` is the target as the cluster has it, if it exists.
    async fn check_target(
        &self,
        request: &Request<Bytes>,
        target: &Target,
        stored: Option<&Value>,
    ) -> Result<Option<String>> {
        let plural = &target.plural;

        if let Some(stored) = stored {
            let Object { metadata } =
                Object::deserialize(stored).context("reading the object that is to be changed")?;
            if !self.belongs_to_case(&metadata, plural).await? {
                let name = metadata.name;
                return Ok(Some(format!(
                    "{plural}/{name} was there before; {OWNERSHIP_RULE}"
                )));
            }
        }

        if target.is_resource("", "bindings") {
            return Ok(Some(format!(
                "Landfall can't tell which pod it binds, so use the pod's `binding` subresource; \
                 {OWNERSHIP_RULE}"
            )));
        }
        if target.name.is_none() && request.method() != Method::POST {
            return Ok(Some(format!(
                "some of these {plural} may have been there before; {OWNERSHIP_RULE}"
            )));
        }
        if request.method() == Method::DELETE && stored.is_some() {
            return Ok(check_delete_options(request, target));
        }
        Ok(None)
    }

    /// Dry-runs the write, and refuses it if the resulting object would gain a relation to an
    /// object that does not belong to the case.
    async fn decide_by_relations(
        &self,
        request: &Request<Bytes>,
        target: &Target,
        stored: Option<&Value>,
        in_case_namespace: bool,
    ) -> Result<Decision> {
        let response = self.dry_run(request).await?;
        if !response.status().is_success() {
            return Ok(Decision::DryRunFailed(response));
        }

        let relations = match find_new_relations(target, response.body(), stored) {
            Ok(relations) => relations,
            Err(error) => {
                return Ok(Decision::Refuse(format!(
                    "Landfall can't tell what it would adopt: {error}; {OWNERSHIP_RULE}"
                )));
            }
        };

        let namespace = target.namespace.as_deref().unwrap_or_default();
        for relation in relations {
            // Everything in a namespace that the case created belongs to the case. The only
            // relation that reaches outside a namespace is that to a PersistentVolume.
            if in_case_namespace && !matches!(relation, Relation::BindsVolume(_)) {
                continue;
            }
            if let Some(object) = self.find_unowned_match(&relation, namespace).await? {
                let verb = relation.verb();
                return Ok(Decision::Refuse(format!(
                    "it would {verb} {object}; {OWNERSHIP_RULE}"
                )));
            }
        }
        Ok(Decision::Allow)
    }

    /// Whether the case created this object of the resource `plural`, or a controller created it
    /// for one of the case's objects.
    async fn belongs_to_case(&self, meta: &Meta, plural: &str) -> Result<bool> {
        if self.ledger.owns(meta) {
            return Ok(true);
        }
        if plural == "persistentvolumeclaims" && self.ledger.expects_claim(meta) {
            return Ok(true);
        }

        // The ledger follows one owner reference. A Deployment's pod is two away from it.
        let Some(owner_ref) = meta.controller() else {
            return Ok(false);
        };
        let Some(kind) = Kind::parse_workload(&owner_ref.api_version, &owner_ref.kind) else {
            return Ok(false);
        };
        let owner_path = kind.path(&Meta {
            name: owner_ref.name.clone(),
            ..meta.clone()
        });
        let Some(owner) = if_found(self.api.get::<Object>(&owner_path).await)? else {
            return Ok(false);
        };
        Ok(owner.metadata.uid == owner_ref.uid && self.ledger.owns(&owner.metadata))
    }

    async fn dry_run(&self, request: &Request<Bytes>) -> Result<Response<Bytes>> {
        let path = request.uri().path();
        let query = request.uri().query().unwrap_or_default();
        let uri = format!("{path}?dryRun=All&{query}");

        let mut dry_run = request.clone();
        *dry_run.uri_mut() = uri.parse().context("reading a request")?;
        send_write(self.api, dry_run).await
    }

    /// Returns the `kind/name` of an object that `relation` matches and that does not belong to the
    /// case, if there is one.
    async fn find_unowned_match(
        &self,
        relation: &Relation,
        namespace: &str,
    ) -> Result<Option<String>> {
        let default_classes = if relation.needs_default_classes() {
            self.list_default_storage_classes().await?
        } else {
            vec![]
        };

        let mut matches = vec![];
        let collect_match = |item: &str| {
            let item: Value = serde_json::from_str(item)?;
            if relation.matches(&item, &default_classes)? {
                matches.push(Object::deserialize(&item)?.metadata);
            }
            Ok(())
        };
        self.api
            .list(&relation.list_path(namespace), collect_match)
            .await?;

        let resource = relation.resource();
        for meta in matches {
            if !self.belongs_to_case(&meta, resource.plural).await? {
                return Ok(Some(format!("{}/{}", resource.singular(), meta.name)));
            }
        }
        Ok(None)
    }

    async fn list_default_storage_classes(&self) -> Result<Vec<String>> {
        let mut names = vec![];
        let collect_name = |item: &str| {
            let class: Value = serde_json::from_str(item)?;
            if is_default_storage_class(&class) {
                names.push(Object::deserialize(&class)?.metadata.name);
            }
            Ok(())
        };
        self.api
            .list("/apis/storage.k8s.io/v1/storageclasses", collect_name)
            .await?;
        Ok(names)
    }
}

/// Returns the reason to refuse a deletion that would, or might, orphan the object's dependents.
fn check_delete_options(request: &Request<Bytes>, target: &Target) -> Option<String> {
    let Some(orphans) = orphans_dependents(request, target) else {
        return Some(format!(
            "Landfall can't read the options of this deletion; {OWNERSHIP_RULE}"
        ));
    };
    if orphans {
        let reason = "what it orphans would outlast the scenario; \
                      do that in a namespace that the scenario makes";
        return Some(reason.into());
    }
    None
}

/// Returns the relations that the object in `dry_run_body` has and the `stored` object does not.
///
/// The relations of the stored object were judged when it gained them.
fn find_new_relations(
    target: &Target,
    dry_run_body: &[u8],
    stored: Option<&Value>,
) -> serde_json::Result<Vec<Relation>> {
    let existing = match stored {
        Some(stored) => find_relations(target, stored)?,
        None => vec![],
    };

    let proposed: Value = serde_json::from_slice(dry_run_body)?;
    let mut relations = find_relations(target, &proposed)?;
    relations.retain(|relation| !existing.contains(relation));
    Ok(relations)
}

/// Sends a write to the API server, and returns the complete response.
///
/// The response is requested in JSON, which both the guard and every client can read.
pub async fn send_write(api: &Api, mut request: Request<Bytes>) -> Result<Response<Bytes>> {
    request
        .headers_mut()
        .insert(header::ACCEPT, HeaderValue::from_static("application/json"));

    let (head, body) = api.forward(request.map(Body::from)).await?.into_parts();
    let body = body
        .collect()
        .await
        .context("reading the API server's answer")?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
