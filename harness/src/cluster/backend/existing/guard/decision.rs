//! Decides whether a write is the case's own business. It fails closed: what it can't read or look up, it refuses.
//!
//! It never decodes an object from a request. The API server does, in a dry run, so every encoding and every kind of
//! patch is judged as the object that would be stored.

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;

use super::adoption::{self, Relation};
use super::request::{Target, orphans};
use crate::cluster::backend::existing::ledger::Ledger;
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::objects::{Kind, Meta, Object};
use crate::util::error::{Context, Result};

const RULE: &str = "on an existing cluster, Landfall changes only what the scenario made";

#[derive(Debug)]
pub enum Decision {
    Allow,
    Refuse(String),
    /// The API server refused the dry run, and would refuse the write alike. This is its answer.
    PassOnRefusal(Response<Bytes>),
}

pub struct WritePolicy<'a> {
    /// Leads past the guard.
    pub api: &'a Api,
    pub ledger: &'a Ledger,
}

impl WritePolicy<'_> {
    pub async fn decide(&self, request: &Request<Bytes>, target: &Target) -> Result<Decision> {
        if target.is("", "nodes") {
            return Ok(Decision::Refuse(
                "on an existing cluster, Landfall never changes a node".into(),
            ));
        } else if !self.ledger.is_open() {
            return Ok(Decision::Refuse("the scenario has ended".into()));
        }
        let is_in_own_namespace = target
            .namespace
            .as_ref()
            .is_some_and(|name| self.ledger.has_namespace(name));
        let stored: Option<Value> = match target.path() {
            Some(path) => if_found(self.api.get(&path).await)?,
            None => None,
        };
        if !is_in_own_namespace
            && let Some(objection) = self
                .why_not_its_own(request, target, stored.as_ref())
                .await?
        {
            return Ok(Decision::Refuse(objection));
        }
        if request.method() == Method::DELETE || !adoption::can_have_ties(target) {
            return Ok(Decision::Allow);
        }
        let answer = self.dry_run(request).await?;
        if !answer.status().is_success() {
            return Ok(Decision::PassOnRefusal(answer));
        }
        let ties = match new_ties(target, answer.body(), stored.as_ref()) {
            Ok(ties) => ties,
            Err(error) => {
                return Ok(Decision::Refuse(format!(
                    "Landfall can't tell what it would adopt: {error}; {RULE}"
                )));
            }
        };
        // All that is in the case's namespace is its own, and of what can be tied to it only a volume is in none.
        for tie in ties
            .into_iter()
            .filter(|tie| !is_in_own_namespace || matches!(tie, Relation::BindsVolume { .. }))
        {
            if let Some(other) = self
                .foreign_end(&tie, target.namespace.as_deref().unwrap_or_default())
                .await?
            {
                return Ok(Decision::Refuse(format!(
                    "it would {} {other}; {RULE}",
                    tie.verb()
                )));
            }
        }
        Ok(Decision::Allow)
    }

    /// For a write outside the namespaces that the case made.
    async fn why_not_its_own(
        &self,
        request: &Request<Bytes>,
        target: &Target,
        stored: Option<&Value>,
    ) -> Result<Option<String>> {
        if let Some(stored) = stored {
            let Object { metadata } =
                Object::deserialize(stored).context("reading the object that is to be changed")?;
            if !self.is_own(&metadata, &target.plural).await? {
                return Ok(Some(format!(
                    "{}/{} was there before; {RULE}",
                    target.plural, metadata.name
                )));
            }
        }
        Ok(if target.is("", "bindings") {
            Some(format!(
                "Landfall can't tell which pod it binds, so use the pod's `binding` subresource; {RULE}"
            ))
        } else if target.name.is_none() && request.method() != Method::POST {
            Some(format!(
                "some of these {} may have been there before; {RULE}",
                target.plural
            ))
        } else if request.method() == Method::DELETE && stored.is_some() {
            match orphans(request, target) {
                Some(false) => None,
                Some(true) => Some(
                    "what it orphans would outlast the scenario; do that in a namespace that the scenario makes".into(),
                ),
                None => Some(format!("Landfall can't read the options of this deletion; {RULE}")),
            }
        } else {
            None
        })
    }

    /// Whether the case made it, or the controller of something that the case made did.
    async fn is_own(&self, meta: &Meta, plural: &str) -> Result<bool> {
        if self.ledger.owns(meta)
            || (plural == "persistentvolumeclaims" && self.ledger.expects_claim(meta))
        {
            return Ok(true);
        }
        let Some(owner) = meta.controller() else {
            return Ok(false);
        };
        let Some(kind) = Kind::of_workload(&owner.api_version, &owner.kind) else {
            return Ok(false);
        };
        let path = kind.path(&Meta {
            name: owner.name.clone(),
            ..meta.clone()
        });
        let found = if_found(self.api.get::<Object>(&path).await)?;
        Ok(found.is_some_and(|found| {
            found.metadata.uid == owner.uid && self.ledger.owns(&found.metadata)
        }))
    }

    async fn dry_run(&self, request: &Request<Bytes>) -> Result<Response<Bytes>> {
        let mut trial = request.clone();
        let uri = format!(
            "{}?dryRun=All&{}",
            request.uri().path(),
            request.uri().query().unwrap_or_default()
        );
        *trial.uri_mut() = uri.parse().context("reading a request")?;
        send(self.api, trial).await
    }

    /// `kind/name` of an object with which the tie holds, and that is not the case's.
    async fn foreign_end(&self, tie: &Relation, namespace: &str) -> Result<Option<String>> {
        let default_classes = match tie {
            Relation::BindsVolume {
                name: None,
                class: None,
                ..
            } => self.default_storage_classes().await?,
            _ => vec![],
        };
        let mut ends = vec![];
        let take = |item: &str| {
            let item: Value = serde_json::from_str(item)?;
            if tie.holds_with(&item, &default_classes)? {
                ends.push(Object::deserialize(&item)?.metadata);
            }
            Ok(())
        };
        self.api.list(&tie.list_path(namespace), take).await?;
        let plural = tie.resource().plural;
        for end in ends {
            if !self.is_own(&end, plural).await? {
                let kind = if plural == "endpoints" {
                    plural
                } else {
                    plural.trim_end_matches('s')
                };
                return Ok(Some(format!("{kind}/{}", end.name)));
            }
        }
        Ok(None)
    }

    async fn default_storage_classes(&self) -> Result<Vec<String>> {
        let mut names = vec![];
        let take = |item: &str| {
            let class: Value = serde_json::from_str(item)?;
            if adoption::is_default_class(&class) {
                names.push(Object::deserialize(&class)?.metadata.name);
            }
            Ok(())
        };
        self.api
            .list("/apis/storage.k8s.io/v1/storageclasses", take)
            .await?;
        Ok(names)
    }
}

/// Those that the object would have, and does not have yet. What it has were judged when it got them.
fn new_ties(
    target: &Target,
    would_be: &[u8],
    stored: Option<&Value>,
) -> serde_json::Result<Vec<Relation>> {
    let earlier = stored
        .map(|stored| adoption::ties(target, stored))
        .transpose()?
        .unwrap_or_default();
    let mut ties = adoption::ties(target, &serde_json::from_slice(would_be)?)?;
    ties.retain(|tie| !earlier.contains(tie));
    Ok(ties)
}

/// Sends a write, and returns the whole answer in JSON, which every client reads.
pub async fn send(api: &Api, mut request: Request<Bytes>) -> Result<Response<Bytes>> {
    request.headers_mut().insert(
        header::ACCEPT,
        header::HeaderValue::from_static("application/json"),
    );
    let (head, body) = api
        .forward(request.map(kube::client::Body::from))
        .await?
        .into_parts();
    Ok(Response::from_parts(
        head,
        body.collect()
            .await
            .context("reading the API server's answer")?
            .to_bytes(),
    ))
}
