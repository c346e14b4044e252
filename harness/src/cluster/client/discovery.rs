//! Finds where the API server keeps the objects of any kind.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use serde::Deserialize;
use serde_json::Value;

use super::api::{Api, ApiResult, if_found};
use crate::k8s::admission::strip_amendments;
use crate::k8s::lookup::Lookup;
use crate::k8s::manifest::id_of;
use crate::k8s::paths::{collection_path, group_path};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    #[serde(skip)]
    pub api_version: String,
    #[serde(rename = "name")]
    pub plural: String,
    pub kind: String,
    pub namespaced: bool,
    pub verbs: Vec<String>,
}

impl Resource {
    pub fn collection(&self, namespace: &str) -> String {
        collection_path(
            &self.api_version,
            &self.plural,
            if self.namespaced { namespace } else { "" },
        )
    }

    /// The objects that a lookup finds, each with its type, and the version from which to watch them.
    pub async fn list(&self, api: &Api, lookup: &Lookup) -> ApiResult<(Vec<Value>, String)> {
        let mut objects = vec![];
        let take = |item: &str| {
            let mut object: serde_json::Map<String, Value> = serde_json::from_str(item)?;
            object.extend([
                ("apiVersion".into(), self.api_version.as_str().into()),
                ("kind".into(), self.kind.as_str().into()),
            ]);
            let mut object = object.into();
            strip_amendments(&mut object);
            objects.push(object);
            Ok(())
        };
        let version = api
            .list(
                &format!("{}?{}", self.collection(&lookup.namespace), lookup.query()),
                take,
            )
            .await?;
        Ok((objects, version))
    }
}

/// The resources of one `apiVersion`, without their subresources.
pub async fn resources(api: &Api, api_version: &str) -> ApiResult<Vec<Resource>> {
    #[derive(Deserialize)]
    struct Listing {
        resources: Vec<Resource>,
    }
    let listing: Option<Listing> = if_found(api.get(&group_path(api_version)).await)?;
    let whole = listing
        .into_iter()
        .flat_map(|listing| listing.resources)
        .filter(|found| !found.plural.contains('/'));
    Ok(whole
        .map(|resource| Resource {
            api_version: api_version.into(),
            ..resource
        })
        .collect())
}

/// The resources of each group's preferred version, less those of an APIService that nothing answers.
pub async fn preferred_resources(api: &Api) -> ApiResult<Vec<Resource>> {
    let APIGroupList { groups } = api.get("/apis").await?;
    let versions = groups
        .into_iter()
        .filter_map(|group| Some(group.preferred_version?.group_version));
    let mut all = resources(api, "v1").await?;
    for api_version in versions {
        match resources(api, &api_version).await {
            Err(error) if error.is_unavailable() => {}
            found => all.extend(found?),
        }
    }
    Ok(all)
}

/// Remembers what it has found, and asks again about what it has not.
#[derive(Default)]
pub struct Discovery {
    known: RefCell<HashMap<String, Vec<Resource>>>,
}

impl Discovery {
    /// What the lookups find, each object once. A kind that the cluster lacks has none.
    pub async fn gather(&self, api: &Api, lookups: &BTreeSet<Lookup>) -> ApiResult<Vec<Value>> {
        let mut objects = BTreeMap::new();
        for lookup in lookups {
            if let Some(resource) = self.find(api, &lookup.api_version, &lookup.kind).await? {
                let (found, _) = resource.list(api, lookup).await?;
                objects.extend(
                    found
                        .into_iter()
                        .map(|object| ((id_of(&object), &lookup.api_version), object)),
                );
            }
        }
        Ok(objects.into_values().collect())
    }

    pub async fn find(
        &self,
        api: &Api,
        api_version: &str,
        kind: &str,
    ) -> ApiResult<Option<Resource>> {
        let among = |resources: &Vec<Resource>| {
            resources
                .iter()
                .find(|resource| resource.kind == kind)
                .cloned()
        };
        if let Some(resource) = self.known.borrow().get(api_version).and_then(among) {
            return Ok(Some(resource));
        }
        let fresh = resources(api, api_version).await?;
        let found = among(&fresh);
        self.known.borrow_mut().insert(api_version.into(), fresh);
        Ok(found)
    }
}
