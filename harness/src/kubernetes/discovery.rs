//! Finds where the API server keeps the objects of any kind.

use std::collections::HashMap;

use serde::Deserialize;

use super::api::{Api, ApiResult, collection_path, group_path, if_found};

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
        collection_path(&self.api_version, &self.plural, if self.namespaced { namespace } else { "" })
    }
}

/// The resources of one `apiVersion`, without their subresources.
pub async fn resources(api: &Api, api_version: &str) -> ApiResult<Vec<Resource>> {
    #[derive(Deserialize)]
    struct Listing {
        resources: Vec<Resource>,
    }
    let listing: Option<Listing> = if_found(api.get(&group_path(api_version)).await)?;
    let whole = listing.into_iter().flat_map(|listing| listing.resources).filter(|found| !found.plural.contains('/'));
    Ok(whole.map(|resource| Resource { api_version: api_version.into(), ..resource }).collect())
}

/// Remembers what it has found, and asks again about what it has not.
#[derive(Default)]
pub struct Discovery {
    known: HashMap<String, Vec<Resource>>,
}

impl Discovery {
    pub async fn find(&mut self, api: &Api, api_version: &str, kind: &str) -> ApiResult<Option<Resource>> {
        let among = |resources: &Vec<Resource>| resources.iter().find(|resource| resource.kind == kind).cloned();
        if let Some(resource) = self.known.get(api_version).and_then(among) {
            return Ok(Some(resource));
        }
        let fresh = resources(api, api_version).await?;
        let found = among(&fresh);
        self.known.insert(api_version.into(), fresh);
        Ok(found)
    }
}
