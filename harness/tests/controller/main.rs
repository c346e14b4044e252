//! A small but real controller, for the tests of the `controller` step.
//!
//! It adds the label `served=yes` to each node that has a `pool` label, after waiting for as many
//! milliseconds as the environment variable `DELAY` says. Its optional argument names a pool: the
//! controller exits with an error when it sees a node of that pool.
//!
//! With the argument `webhook` it is [a webhook's server](webhook) instead.

mod webhook;

use std::env;
use std::error::Error;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::Client;
use kube::api::{Api, Patch, PatchParams, ResourceExt, WatchEvent, WatchParams};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    if env::args().nth(1).as_deref() == Some("webhook") {
        return webhook::serve().await;
    }

    let fatal_pool = env::args().nth(1);
    let delay = Duration::from_millis(env::var("DELAY")?.parse()?);

    let nodes: Api<Node> = Api::all(Client::try_default().await?);
    let unserved = WatchParams::default().labels("pool,!served");
    let mut events = nodes.watch(&unserved, "0").await?.boxed();

    while let Some(event) = events.try_next().await? {
        let WatchEvent::Added(node) = event else {
            continue;
        };
        let name = node.name_any();
        if node.labels().get("pool") == fatal_pool.as_ref() {
            return Err(format!("can't serve {name}").into());
        }

        tokio::time::sleep(delay).await;
        let patch = Patch::Merge(json!({"metadata": {"labels": {"served": "yes"}}}));
        nodes.patch(&name, &PatchParams::default(), &patch).await?;
        println!("served {name}");
    }
    Ok(())
}
