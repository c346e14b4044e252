//! Uses the API server's discovery endpoints to find and list the objects of any kind.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::api::{Api, ApiResult, if_found};
use crate::k8s::admission::strip_amendments;
use crate::k8s::lookup::Lookup;
use crate::k8s::manifest::object_id;
use crate::k8s::paths::{collection_path, group_path};

/// A resource that the API server serves, as discovery describes it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    /// The group and version. Discovery gives it once for all resources, so it is filled in later.
    #[serde(skip)]
    pub api_version: String,
    /// The name in API paths, such as `daemonsets`.
    #[serde(rename = "name")]
    pub plural: String,
    pub kind: String,
    pub namespaced: bool,
    pub verbs: Vec<String>,
}

impl Resource {
    /// Returns the API path of this resource's objects in a namespace, or in all if that is empty.
    /// A cluster-scoped resource ignores the namespace.
    pub fn collection_path(&self, namespace: &str) -> String {
        let namespace = if self.namespaced { namespace } else { "" };
        collection_path(&self.api_version, &self.plural, namespace)
    }

    /// Returns the objects that a lookup finds, and the resource version from which to watch them.
    pub async fn list(&self, api: &Api, lookup: &Lookup) -> ApiResult<(Vec<Value>, String)> {
        let path = format!(
            "{}?{}",
            self.collection_path(&lookup.namespace),
            lookup.query()
        );
        let mut objects = vec![];
        let resource_version = api
            .list(&path, |item| {
                objects.push(self.parse_item(item)?);
                Ok(())
            })
            .await?;
        Ok((objects, resource_version))
    }

    /// Parses an item of a list. It adds the `apiVersion` and `kind` that items lack, and removes
    /// what Landfall added to admission configurations.
    fn parse_item(&self, json: &str) -> serde_json::Result<Value> {
        let mut fields: Map<String, Value> = serde_json::from_str(json)?;
        fields.insert("apiVersion".into(), self.api_version.as_str().into());
        fields.insert("kind".into(), self.kind.as_str().into());

        let mut object = Value::Object(fields);
        strip_amendments(&mut object);
        Ok(object)
    }
}

/// Returns the resources of one `apiVersion`, without their subresources. A version that the server
/// does not serve has none.
pub async fn resources(api: &Api, api_version: &str) -> ApiResult<Vec<Resource>> {
    #[derive(Deserialize)]
    struct Listing {
        resources: Vec<Resource>,
    }

    let listing: Option<Listing> = if_found(api.get(&group_path(api_version)).await)?;
    let Some(Listing { mut resources }) = listing else {
        return Ok(vec![]);
    };

    // A subresource has a name such as `pods/status`.
    resources.retain(|resource| !resource.plural.contains('/'));
    for resource in &mut resources {
        resource.api_version = api_version.into();
    }
    Ok(resources)
}

/// Returns the resources of each group's preferred version. It skips a group whose APIService is
/// unavailable.
pub async fn preferred_resources(api: &Api) -> ApiResult<Vec<Resource>> {
    let APIGroupList { groups } = api.get("/apis").await?;

    // The core group is not listed under `/apis`.
    let mut all = resources(api, "v1").await?;
    for group in groups {
        let Some(preferred) = group.preferred_version else {
            continue;
        };
        match resources(api, &preferred.group_version).await {
            Ok(found) => all.extend(found),
            Err(error) if error.is_unavailable() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(all)
}

/// A cache of discovery. It asks the server again about a kind that it has not found, because a CRD
/// may have been installed since.
#[derive(Default)]
pub struct Discovery {
    by_api_version: RefCell<HashMap<String, Vec<Resource>>>,
}

impl Discovery {
    /// Returns the objects that the lookups find, each one once. A kind that the cluster lacks has
    /// no objects.
    pub async fn list_matching(
        &self,
        api: &Api,
        lookups: &BTreeSet<Lookup>,
    ) -> ApiResult<Vec<Value>> {
        let mut objects = BTreeMap::new();
        for lookup in lookups {
            let Some(resource) = self.find(api, &lookup.api_version, &lookup.kind).await? else {
                continue;
            };
            let (found, _) = resource.list(api, lookup).await?;
            for object in found {
                objects.insert((object_id(&object), &lookup.api_version), object);
            }
        }
        Ok(objects.into_values().collect())
    }

    /// Returns the resource of a kind, or `None` if the server does not serve it.
    pub async fn find(
        &self,
        api: &Api,
        api_version: &str,
        kind: &str,
    ) -> ApiResult<Option<Resource>> {
        if let Some(resource) = self.find_cached(api_version, kind) {
            return Ok(Some(resource));
        }

        let fresh = resources(api, api_version).await?;
        self.by_api_version
            .borrow_mut()
            .insert(api_version.into(), fresh);
        Ok(self.find_cached(api_version, kind))
    }

    fn find_cached(&self, api_version: &str, kind: &str) -> Option<Resource> {
        let cache = self.by_api_version.borrow();
        let cached = cache.get(api_version)?;
        cached
            .iter()
            .find(|resource| resource.kind == kind)
            .cloned()
    }
}
