//! Writes [Landfall's amendments](crate::k8s::admission) into the webhook configurations, admission
//! policies and CustomResourceDefinitions that a scenario has stored.
//!
//! Landfall must not become the manager of any field of those objects.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admission, real_servers};
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::admission::{amend, ca_bundle, contains_certificate};
use crate::k8s::objects::{Meta, Object};
use crate::k8s::paths::escape_segment;
use crate::util::error::{Error, Result};
use crate::util::runtime::poll_until;

const CRD_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A category that no CRD asks for, so the API server removes it from a CRD's accepted names.
const MARKER_CATEGORY: &str = "landfall-disturbed";

/// A CustomResourceDefinition without its schemas, which can take up megabytes.
#[derive(Deserialize)]
struct Definition {
    metadata: Meta,
    spec: DefinitionSpec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    #[serde(default)]
    conversion: Value,
}

/// Amends every webhook configuration or policy in `collection`.
///
/// The whole collection is checked because a write does not always name its object.
pub async fn amend_collection(admission: &Admission, collection: &str) -> Result<()> {
    let mut paths = vec![];
    let collect_path = |item: &str| {
        let Object { metadata } = serde_json::from_str(item)?;
        paths.push(format!("{collection}/{}", escape_segment(&metadata.name)));
        Ok(())
    };
    admission
        .cache
        .exempt_api
        .list(collection, collect_path)
        .await?;

    for path in paths {
        amend_object(admission, &path).await?;
    }
    Ok(())
}

/// Makes the conversion webhook of the CRD at `path` trust Landfall, and waits until the API server
/// has seen that change.
pub async fn amend_crd(admission: &Admission, path: &str) -> Result<()> {
    let api = &admission.cache.exempt_api;
    let Some(crd) = if_found(api.get::<Definition>(path).await)? else {
        return Ok(());
    };
    let Some(bundle) = ca_bundle(&crd.spec.conversion["webhook"]["clientConfig"]) else {
        return Ok(());
    };

    let was_amended = amend_object(admission, path).await?;
    if !was_amended {
        return Ok(());
    }

    if !contains_certificate(&bundle) {
        let name = &crd.metadata.name;
        admission.record_assumption(format!(
            "something replaces the caBundle of the CRD {name}, which holds no certificate"
        ));
    }
    wait_until_crd_reloaded(api, path).await
}

/// Waits until the API server serves requests from the latest version of the CRD at `path`.
///
/// This writes a marker into the CRD's accepted names, which the API server's naming controller
/// removes again. That controller reads the same cache of CRDs that requests are served from, so
/// the cache is up to date once the marker is gone.
async fn wait_until_crd_reloaded(api: &Api, path: &str) -> Result<()> {
    let marker = json!({"status": {"acceptedNames": {"categories": [MARKER_CATEGORY]}}});
    if_found(api.merge_patch(&format!("{path}/status"), &marker).await)?;
    poll_until(CRD_POLL_INTERVAL, || is_marker_gone(api, path)).await
}

/// A CRD that is deleted, or is being deleted, counts as having no marker.
async fn is_marker_gone(api: &Api, path: &str) -> Result<bool> {
    let Some(crd) = if_found(api.get::<Definition>(path).await)? else {
        return Ok(true);
    };
    Ok(crd.metadata.is_being_deleted() || !crd.status.to_string().contains(MARKER_CATEGORY))
}

/// Amends the object at `path`, retrying on conflicts. Returns whether the object had to change.
async fn amend_object(admission: &Admission, path: &str) -> Result<bool> {
    let api = &admission.cache.exempt_api;
    loop {
        let Some(original) = if_found(api.get::<Value>(path).await)? else {
            return Ok(false);
        };
        if original["spec"]["paramKind"].is_object() {
            admission.case().has_policy_parameters = true;
        }

        let mut amended = original.clone();
        // A real server may keep its own `caBundle` in order, and would undo each amendment.
        let real = real_servers::find_called(admission, &mut amended).await?;
        let authority = admission.authority.certificate_pem();
        amend(&mut amended, &authority, |config| {
            real.contains(&config["service"])
        });
        if amended == original {
            return Ok(false);
        }

        match api.replace(path, &amended).await {
            Ok(_) => {}
            Err(error) if error.is_conflict() || error.is_not_found() => continue,
            Err(error) => {
                return Err(Error::new(format!(
                    "Landfall can't exempt its own writes: {error}"
                )));
            }
        }

        // Restore the field managers. If Landfall owned a field, a later server-side apply by the
        // scenario would conflict with it.
        let managed_fields = &original["metadata"]["managedFields"];
        let patch = json!({"metadata": {"managedFields": managed_fields}});
        if_found(api.merge_patch(path, &patch).await)?;
        return Ok(true);
    }
}
