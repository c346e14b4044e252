//! Waits for the API server to serve the kinds that CustomResourceDefinitions add, which it does in its own time.

use serde::Deserialize;

use super::StepContext;
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery::resources;
use crate::k8s::objects::{Condition, Meta};
use crate::util::error::Result;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[derive(Deserialize)]
struct Definition {
    metadata: Meta,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: Names,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Names {
    plural: String,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
}

#[derive(Default, Deserialize)]
struct Status {
    conditions: Option<Vec<Condition>>,
}

impl Definition {
    /// One whose names are taken is never served.
    fn is_awaited(&self) -> bool {
        let is_refused = |own: &Condition| own.name == "NamesAccepted" && own.status == "False";
        !self.metadata.is_being_deleted()
            && !self.status.conditions.iter().flatten().any(is_refused)
    }

    async fn is_served(&self, api: &Api) -> Result<bool> {
        let Spec {
            group,
            names,
            versions,
        } = &self.spec;
        for version in versions.iter().filter(|version| version.served) {
            let served = resources(api, &format!("{group}/{}", version.name)).await?;
            if !served
                .iter()
                .any(|resource| resource.plural == names.plural)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether the definition at `path` is in force.
pub async fn is_served(api: &Api, path: &str) -> Result<bool> {
    api.get::<Definition>(path).await?.is_served(api).await
}

impl StepContext<'_> {
    /// For the definitions that Helm or a script has made.
    pub(super) async fn until_kinds_are_served(&self) -> Result<()> {
        let are_served = async || {
            for definition in self
                .own_definitions()
                .await?
                .iter()
                .filter(|own| own.is_awaited())
            {
                if !definition.is_served(&self.cluster.cache.api).await? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        self.poll(
            "the API server to serve the new CustomResourceDefinitions",
            are_served,
        )
        .await
    }

    async fn own_definitions(&self) -> Result<Vec<Definition>> {
        let (api, mut definitions) = (&self.cluster.cache.api, vec![]);
        let Some(existing) = self.cluster.existing() else {
            api.list(DEFINITIONS, |item| {
                serde_json::from_str(item).map(|own| definitions.push(own))
            })
            .await?;
            return Ok(definitions);
        };
        for path in existing
            .created_paths()
            .iter()
            .filter(|path| path.starts_with(DEFINITIONS))
        {
            definitions.extend(if_found(api.get(path).await)?);
        }
        Ok(definitions)
    }
}
