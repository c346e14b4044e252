//! Writes [Landfall's amendments](crate::k8s::admission) into the cluster's objects.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Admission;
use crate::cluster::client::api::if_found;
use crate::k8s::admission::{amend, ca_bundle, holds_a_certificate};
use crate::k8s::objects::Object;
use crate::k8s::paths::escape_segment;
use crate::util::error::{Error, Result};

const DEFINITION_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// An accepted name that no definition asks for.
const DISTURBED_NAME: &str = "landfall-disturbed";

/// Amends every webhook configuration or policy of a collection. The write may not have named its object.
pub async fn amend_all(admission: &Admission, collection: &str) -> Result<()> {
    let mut paths = vec![];
    let take = |item: &str| {
        let Object { metadata } = serde_json::from_str(item)?;
        paths.push(format!("{collection}/{}", escape_segment(&metadata.name)));
        Ok(())
    };
    admission.cache.exempt_api.list(collection, take).await?;
    for path in paths {
        amend_one(admission, &path).await?;
    }
    Ok(())
}

/// Makes a definition's conversion webhook trust Landfall, and returns once the API server has seen that.
pub async fn amend_definition(admission: &Admission, path: &str) -> Result<()> {
    let api = &admission.cache.exempt_api;
    let Some(definition) = if_found(api.get::<Definition>(path).await)? else {
        return Ok(());
    };
    let Some(bundle) = ca_bundle(&definition.spec.conversion["webhook"]["clientConfig"]) else {
        return Ok(());
    };
    if !amend_one(admission, path).await? {
        return Ok(());
    }
    if !holds_a_certificate(&bundle) {
        let name = &definition.metadata.name;
        admission.assume(format!(
            "something replaces the caBundle of the CRD {name}, which holds no certificate"
        ));
    }
    // The naming controller shares the copy of the definitions that requests are served from, and restores this.
    let disturbance = json!({"status": {"acceptedNames": {"categories": [DISTURBED_NAME]}}});
    if_found(api.merge(&format!("{path}/status"), &disturbance).await)?;
    let is_disturbed = |definition: Definition| {
        definition.metadata.deletion_timestamp.is_none()
            && definition.status.to_string().contains(DISTURBED_NAME)
    };
    while if_found(api.get(path).await)?.is_some_and(is_disturbed) {
        tokio::time::sleep(DEFINITION_POLL_INTERVAL).await;
    }
    Ok(())
}

/// A CustomResourceDefinition without its schemas, which can be megabytes.
#[derive(Deserialize)]
struct Definition {
    metadata: crate::k8s::objects::Meta,
    spec: DefinitionSpec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    #[serde(default)]
    conversion: Value,
}

/// Returns whether the object needed it.
async fn amend_one(admission: &Admission, path: &str) -> Result<bool> {
    let api = &admission.cache.exempt_api;
    while let Some(original) = if_found(api.get::<Value>(path).await)? {
        admission.case().has_policy_parameters |= original["spec"]["paramKind"].is_object();
        let mut amended = original.clone();
        amend(&mut amended, &admission.authority.pem());
        if amended == original {
            break;
        }
        match api.replace(path, &amended).await {
            Err(error) if error.is_conflict() || error.is_not_found() => continue,
            Err(error) => {
                return Err(Error::new(format!(
                    "Landfall can't exempt its own writes: {error}"
                )));
            }
            Ok(_) => {}
        }
        // Landfall must own no field, or a later server-side apply of the scenario's would conflict with it.
        let managers =
            json!({"metadata": {"managedFields": original["metadata"]["managedFields"]}});
        if_found(api.merge(path, &managers).await)?;
        return Ok(true);
    }
    Ok(false)
}
