//! A real controller for the tests. It gives each node that has a `pool` the label `served=yes`, after
//! as many milliseconds as `DELAY` says, and exits if it meets the pool that its argument names.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch, PatchParams, ResourceExt, WatchEvent, WatchParams};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    #[allow(deprecated, reason = "it is the only provider that is built")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let (fatal, delay) = (
        std::env::args().nth(1),
        Duration::from_millis(std::env::var("DELAY")?.parse()?),
    );
    let nodes: Api<Node> = Api::all(kube::Client::try_default().await?);
    let mut events = nodes
        .watch(&WatchParams::default().labels("pool,!served"), "0")
        .await?
        .boxed();
    while let Some(event) = events.try_next().await? {
        let WatchEvent::Added(node) = event else {
            continue;
        };
        if node.labels().get("pool") == fatal.as_ref() {
            return Err(format!("can't serve {}", node.name_any()).into());
        }
        tokio::time::sleep(delay).await;
        let patch = Patch::Merge(serde_json::json!({"metadata": {"labels": {"served": "yes"}}}));
        nodes
            .patch(&node.name_any(), &PatchParams::default(), &patch)
            .await?;
        println!("served {}", node.name_any());
    }
    Ok(())
}
