//! Waits until the API server serves the kinds that CustomResourceDefinitions (CRDs) add, which it
//! does some time after they are stored.

use std::time::{Duration, SystemTime};

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery::resources;
use crate::k8s::objects::Meta;
use crate::run::steps::StepContext;
use crate::util::error::Result;

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// While a CRD has been established for less than this, the API server sleeps two seconds before it
/// creates an object of it. That gives other API servers time to catch up.
const NEW_DEFINITION_AGE: Duration = Duration::from_secs(5);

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
    conditions: Option<Vec<Value>>,
}

impl Definition {
    /// A CRD that is being deleted, or whose names are taken, will never be served.
    fn is_awaited(&self) -> bool {
        let is_refused = |condition: &Value| {
            condition["type"] == "NamesAccepted" && condition["status"] == "False"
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

    /// Whether the CRD is served, and so ready for its first object.
    async fn is_ready(&self, cluster: &Cluster) -> Result<bool> {
        if !self.is_served(&cluster.cache.api).await? {
            return Ok(false);
        }
        // A cluster that Landfall made has only one API server, so its sleep serves no purpose.
        // A CRD with no served version has nothing to wait for, and may not be established yet.
        let has_version = self.spec.versions.iter().any(|version| version.served);
        if !cluster.capabilities().allows_barriers || !has_version {
            return Ok(true);
        }
        let Some(conditions) = self.backdated_conditions(SystemTime::now()) else {
            return Ok(true);
        };

        let path = format!("{DEFINITIONS}/{}/status", self.metadata.name);
        let patch = json!({
            "metadata": {"resourceVersion": self.metadata.resource_version},
            "status": {"conditions": conditions},
        });
        match if_found(cluster.cache.exempt_api.merge_patch(&path, &patch).await) {
            Err(error) if error.is_conflict() => Ok(false),
            reply => Ok(reply.map(|_| true)?),
        }
    }

    /// Returns the conditions of a new CRD as they would be if it had been established earlier.
    /// Returns `None` if it is old enough.
    fn backdated_conditions(&self, now: SystemTime) -> Option<Vec<Value>> {
        let mut conditions = self.status.conditions.clone().unwrap_or_default();
        let earlier = now - NEW_DEFINITION_AGE;
        let established = conditions
            .iter_mut()
            .find(|own| own["type"] == "Established" && own["status"] == "True");
        // If the condition came after the CRD was read, the patch conflicts, and it is read again.
        if let Some(condition) = established {
            let time = &mut condition["lastTransitionTime"];
            humantime::parse_rfc3339(time.as_str()?)
                .ok()
                .filter(|since| *since > earlier)?;
            *time = humantime::format_rfc3339_seconds(earlier)
                .to_string()
                .into();
        }
        Some(conditions)
    }
}

/// Whether the API server serves every version of the CRD at `path`.
pub async fn is_served(cluster: &Cluster, path: &str) -> Result<bool> {
    let definition: Definition = cluster.cache.api.get(path).await?;
    definition.is_ready(cluster).await
}

/// Waits for the CRDs that Helm or a script may have created.
pub async fn wait_until_all_served(context: &StepContext<'_>) -> Result<()> {
    let are_served = async || {
        let definitions = definitions_of_case(context).await?;
        let awaited = definitions.iter().filter(|own| own.is_awaited());
        let answers = try_join_all(awaited.map(|own| own.is_ready(context.cluster))).await?;
        Ok(!answers.contains(&false))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_definition_is_backdated_and_only_its_established_condition() {
        let time = "2030-01-01T00:00:10Z";
        let condition = |name| json!({"type": name, "status": "True", "lastTransitionTime": time});
        let definition: Definition = serde_json::from_value(json!({
            "metadata": {},
            "spec": {"group": "example.com", "names": {"plural": "things"}, "versions": []},
            "status": {"conditions": [condition("NamesAccepted"), condition("Established")]},
        }))
        .unwrap();
        let after =
            |seconds| humantime::parse_rfc3339(time).unwrap() + Duration::from_secs(seconds);

        let conditions = definition.backdated_conditions(after(1)).unwrap();
        assert_eq!(conditions[0], condition("NamesAccepted"));
        assert_eq!(conditions[1]["lastTransitionTime"], "2030-01-01T00:00:06Z");
        assert_eq!(definition.backdated_conditions(after(6)), None);
    }
}
