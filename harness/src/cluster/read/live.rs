//! Reads a live cluster by listing it page by page, with kubectl's credentials and proxies.

use std::collections::BTreeSet;
use std::path::Path;

use super::{ADMISSION_KINDS, Extent, Reading};
use crate::cluster::client::api::{Api, ApiError, ApiResult};
use crate::cluster::client::discovery::Discovery;
use crate::cluster::client::kubeconfig::{connect, list_error};
use crate::k8s::lookup::Lookup;
use crate::k8s::objects::Kind;
use crate::util::error::CommandError;

const FAILED_CREATE_EVENTS_PATH: &str = "/api/v1/events?fieldSelector=reason%3DFailedCreate";

pub async fn read(
    kubeconfig: Option<&Path>,
    context: Option<String>,
    extent: Extent,
    lookups: &BTreeSet<Lookup>,
) -> Result<Reading, CommandError> {
    let (api, context) = connect(kubeconfig, context).await?;
    let mut reading = Reading {
        source_type: "live",
        ..Reading::default()
    };

    for (kind, path) in required_lists(extent) {
        let optional = Kind::all().find(|known| known.name() == kind && known.may_be_hidden());
        match (
            list_into(&mut reading, &api, kind, &path, extent).await,
            optional,
        ) {
            (Ok(()), _) => {}
            (Err(ApiError::Status { code: 403, .. }), Some(kind)) => reading.objects.hide(kind),
            (Err(error), _) => return Err(list_error(&context, kind, &error)),
        }
        reading.kinds.insert(kind.into());
    }

    reading.lookup_results = Discovery::default()
        .list_matching(&api, lookups)
        .await
        .map_err(|error| list_error(&context, "object", &error))?;

    if extent != Extent::Nodes {
        // Where ResourceSlices can't be listed, a DRA driver is recognised by its pod.
        let path = Kind::ResourceSlice.collection_path("");
        let listed = list_into(&mut reading, &api, "ResourceSlice", &path, extent).await;
        if listed.is_ok() {
            reading.objects.slices.get_or_insert_default();
        }

        // Events only explain why pods are missing, so the reading is usable without them.
        let _ = list_into(
            &mut reading,
            &api,
            "Event",
            FAILED_CREATE_EVENTS_PATH,
            extent,
        )
        .await;
    }
    Ok(reading)
}

/// Returns the kinds that have to be listed, each with its API path. Owners come before what they
/// own, so that no pod is missing which its owner has counted.
fn required_lists(extent: Extent) -> Vec<(&'static str, String)> {
    let mut lists = vec![];
    for kind in Kind::all() {
        if extent != Extent::Nodes || kind == Kind::Node {
            lists.push((kind.name(), kind.collection_path("")));
        }
    }
    if extent == Extent::Replay {
        for (kind, path) in ADMISSION_KINDS {
            lists.push((kind, path.to_owned()));
        }
    }
    lists
}

async fn list_into(
    reading: &mut Reading,
    api: &Api,
    kind: &str,
    path: &str,
    extent: Extent,
) -> ApiResult<()> {
    api.list(path, |item| reading.add_object(kind, item, extent))
        .await?;
    Ok(())
}
