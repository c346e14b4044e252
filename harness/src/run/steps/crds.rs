//! Waits until the API server serves the kinds that CustomResourceDefinitions (CRDs) add, which it
//! does some time after they are stored.

use serde::Deserialize;

use super::StepContext;
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery::resources;
use crate::k8s::objects::{Condition, Meta};
use crate::util::error::Result;

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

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
    /// A CRD that is being deleted, or whose names are taken, will never be served.
    fn is_awaited(&self) -> bool {
        let is_refused = |condition: &Condition| {
            condition.name == "NamesAccepted" && condition.status == "False"
        };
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

/// Whether the API server serves every version of the CRD at `path`.
pub async fn is_served(api: &Api, path: &str) -> Result<bool> {
    api.get::<Definition>(path).await?.is_served(api).await
}

/// Waits for the CRDs that Helm or a script may have created.
pub async fn wait_until_all_served(context: &StepContext<'_>) -> Result<()> {
    let are_served = async || {
        for definition in definitions_of_case(context).await? {
            if definition.is_awaited() && !definition.is_served(context.api()).await? {
                return Ok(false);
            }
        }
        Ok(true)
    };
    context
        .poll(
            "the API server to serve the new CustomResourceDefinitions",
            are_served,
        )
        .await
}

/// Lists the CRDs that belong to the case. Other users' CRDs are not its concern.
async fn definitions_of_case(context: &StepContext<'_>) -> Result<Vec<Definition>> {
    let api = context.api();
    let mut definitions = Vec::new();
    let Some(paths) = context.cluster.backend().created_paths() else {
        let add =
            |item: &str| serde_json::from_str(item).map(|definition| definitions.push(definition));
        api.list(DEFINITIONS, add).await?;
        return Ok(definitions);
    };
    for path in paths.iter().filter(|path| path.starts_with(DEFINITIONS)) {
        definitions.extend(if_found(api.get(path).await)?);
    }
    Ok(definitions)
}
