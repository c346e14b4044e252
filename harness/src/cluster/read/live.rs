//! Lists a live cluster page by page, with kubectl's credentials and proxies.

use std::collections::BTreeSet;
use std::path::Path;

use super::{ADMISSION_KINDS, CommandError, Extent, Lookup, Reading};
use crate::cluster::client::kubeconfig::{broken, cause, connect};
use crate::k8s::objects::Kind;

const REFUSALS: &str = "/api/v1/events?fieldSelector=reason%3DFailedCreate";

pub async fn read(
    kubeconfig: Option<&Path>,
    context: Option<String>,
    extent: Extent,
    lookups: &BTreeSet<Lookup>,
) -> Result<Reading, CommandError> {
    let (api, name) = connect(kubeconfig, context).await?;

    let mut reading = Reading {
        form: "live",
        ..Reading::default()
    };
    // Owners come before what they own, so that no pod is missing which its owner has counted.
    let kinds = Kind::all()
        .filter(|kind| extent != Extent::Nodes || *kind == Kind::Node)
        .map(|kind| (kind.name(), kind.collection("")));
    let admission = ADMISSION_KINDS
        .iter()
        .filter(|_| extent == Extent::Replay)
        .map(|(kind, path)| (*kind, (*path).to_owned()));
    for (kind, path) in kinds.chain(admission) {
        api.list(&path, |item| reading.add(kind, item, extent))
            .await
            .map_err(|error| broken(&name, &cause(kind, &error)))?;
        reading.kinds.insert(kind.into());
    }
    let found = crate::cluster::client::discovery::Discovery::default()
        .gather(&api, lookups)
        .await;
    reading.found = found.map_err(|error| broken(&name, &cause("object", &error)))?;
    if extent != Extent::Nodes {
        // Where they can't be listed, a DRA driver is known by its pod.
        if api
            .list(&Kind::ResourceSlice.collection(""), |item| {
                reading.add("ResourceSlice", item, extent)
            })
            .await
            .is_ok()
        {
            reading.objects.slices.get_or_insert_default();
        }
        let _events_only_explain = api
            .list(REFUSALS, |item| reading.add("Event", item, extent))
            .await;
    }
    Ok(reading)
}
