//! Finds what is somebody else's, and Kubernetes would hand to a new object and later delete with it.

use serde_json::Value;

use super::ledger::Ledger;
use super::target::Target;
use crate::kubernetes::api::{Api, ApiResult, collection_path, escaped};
use crate::kubernetes::objects::{Kind, Object};
use crate::text::joined;

pub struct Neighbours<'a> {
    pub api: &'a Api,
    pub ledger: &'a Ledger,
}

impl Neighbours<'_> {
    pub async fn taken_over_by(&self, target: &Target<'_>, object: &Value) -> ApiResult<Option<String>> {
        let (namespace, spec) = (target.namespace.unwrap_or_default(), &object["spec"]);
        match target.plural {
            "deployments" => self.orphan(Kind::ReplicaSet, namespace, &spec["selector"]).await,
            "daemonsets" | "replicasets" | "jobs" => self.orphan(Kind::Pod, namespace, &spec["selector"]).await,
            "replicationcontrollers" => {
                let labels = spec.get("selector").unwrap_or(&spec["template"]["metadata"]["labels"]);
                self.orphan(Kind::Pod, namespace, &serde_json::json!({"matchLabels": labels})).await
            }
            "statefulsets" => {
                let templates = spec["volumeClaimTemplates"].as_array().map_or(&[][..], Vec::as_slice);
                let claim = self.claim(namespace, &claim_prefixes(object)).await?;
                Ok(self
                    .orphan(Kind::Pod, namespace, &spec["selector"])
                    .await?
                    .or(claim)
                    .or(self.volume(templates).await?))
            }
            "persistentvolumeclaims" => self.volume(std::slice::from_ref(object)).await,
            "services" => {
                let name = escaped(object["metadata"]["name"].as_str().unwrap_or_default());
                let path =
                    format!("{}?fieldSelector=metadata.name%3D{name}", collection_path("v1", "endpoints", namespace));
                self.foreign(&path, "Endpoints", |_| true).await
            }
            _ => Ok(None),
        }
    }

    async fn orphan(&self, kind: Kind, namespace: &str, selector: &Value) -> ApiResult<Option<String>> {
        let Some(selector) = selector_text(selector) else { return Ok(None) };
        let has_no_controller = |own: &Value| {
            own["metadata"]["ownerReferences"].as_array().into_iter().flatten().all(|owner| owner["controller"] != true)
        };
        let path = format!("{}?labelSelector={}", kind.collection(namespace), escaped(&selector));
        self.foreign(&path, kind.name(), has_no_controller).await
    }

    async fn claim(&self, namespace: &str, prefixes: &[String]) -> ApiResult<Option<String>> {
        if prefixes.is_empty() {
            return Ok(None);
        }
        let fits = |own: &Value| is_numbered(own["metadata"]["name"].as_str().unwrap_or_default(), prefixes);
        self.foreign(&collection_path("v1", "persistentvolumeclaims", namespace), "PersistentVolumeClaim", fits).await
    }

    /// A free volume that one of the claims could bind, and so use up.
    async fn volume(&self, claims: &[Value]) -> ApiResult<Option<String>> {
        if claims.is_empty() {
            return Ok(None);
        }
        let classes: Value = self.api.get("/apis/storage.k8s.io/v1/storageclasses").await?;
        let is_default =
            |own: &&Value| own["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true";
        let default = classes["items"]
            .as_array()
            .into_iter()
            .flatten()
            .find(is_default)
            .and_then(|own| own["metadata"]["name"].as_str());
        let could_bind = |volume: &Value, claim: &Value| match claim["spec"]["volumeName"].as_str() {
            Some(name) => volume["metadata"]["name"] == name,
            None => {
                let class = claim["spec"]["storageClassName"].as_str().or(default);
                class.unwrap_or_default() == volume["spec"]["storageClassName"].as_str().unwrap_or_default()
            }
        };
        let fits =
            |own: &Value| own["spec"]["claimRef"]["uid"].is_null() && claims.iter().any(|claim| could_bind(own, claim));
        self.foreign("/api/v1/persistentvolumes", "PersistentVolume", fits).await
    }

    /// `kind/name` of an object in that list which fits and is not the case's.
    async fn foreign(&self, list: &str, kind: &str, fits: impl Fn(&Value) -> bool) -> ApiResult<Option<String>> {
        let mut found = None;
        let take = |item: &str| {
            let Object { metadata } = serde_json::from_str(item)?;
            if !self.ledger.owns(&metadata) && fits(&serde_json::from_str(item)?) {
                found = Some(format!("{}/{}", kind.to_lowercase(), metadata.name));
            }
            Ok(())
        };
        self.api.list(list, take).await?;
        Ok(found)
    }
}

/// How the names of a StatefulSet's claims begin. A number ends them.
pub fn claim_prefixes(set: &Value) -> Vec<String> {
    let name = |own: &Value| own["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let templates = set["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten();
    templates.map(|template| format!("{}-{}-", name(template), name(set))).collect()
}

pub fn is_numbered(name: &str, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| name.strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok()))
}

/// A workload's selector as a query spells it.
fn selector_text(selector: &Value) -> Option<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let expressions = selector["matchExpressions"].as_array().into_iter().flatten().map(|own| {
        let (key, values) = (text(&own["key"]), joined(own["values"].as_array().into_iter().flatten().map(text), ","));
        match own["operator"].as_str() {
            Some("In") => format!("{key} in ({values})"),
            Some("NotIn") => format!("{key} notin ({values})"),
            Some("DoesNotExist") => format!("!{key}"),
            _ => key,
        }
    });
    let all = joined(labels.map(|(key, value)| format!("{key}={}", text(value))).chain(expressions), ",");
    Some(all).filter(|all| !all.is_empty())
}
