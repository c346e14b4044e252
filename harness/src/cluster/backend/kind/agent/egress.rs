//! Runs next to kind's API server, and relays its connections to the cluster.
//!
//! The relay dials nodes itself, so that `kubectl logs` and `kubectl exec` work even on a kept
//! cluster. It passes every other address to Landfall, which dials none of them, but may name the
//! real pod behind a Service for the relay to dial.

use std::convert::Infallible;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use super::CLUSTER_SOCKET;
use crate::cluster::backend::tunnel::Tunnel;
use crate::util::error::{Context, Result};

/// Where the relay sends connections.
#[derive(Clone, Serialize, Deserialize)]
pub struct Routes {
    /// The IP addresses of the node containers. The relay dials only these and their pods.
    pub node_addresses: Vec<String>,
    /// The path of Landfall's egress socket, which gets all other connections.
    pub landfall_socket: String,
}

/// Relays connections until the listener fails.
pub async fn serve(routes: Routes) -> Result<Infallible> {
    let context = "listening for the API server";
    let listener = UnixListener::bind(CLUSTER_SOCKET).context(context)?;
    loop {
        let (stream, _) = listener.accept().await.context(context)?;
        tokio::spawn(relay_connection(stream, routes.clone()));
    }
}

async fn relay_connection(stream: UnixStream, routes: Routes) -> Result<()> {
    let tunnel = Tunnel::read_request(stream).await?;
    if routes.node_addresses.contains(&tunnel.host) {
        let node = TcpStream::connect((tunnel.host.as_str(), tunnel.port)).await;
        return tunnel.relay_to(node).await;
    }

    let landfall = UnixStream::connect(&routes.landfall_socket)
        .await
        .context("reaching Landfall")?;
    match tunnel.forward_to(landfall).await? {
        Some((tunnel, pod))
            if is_pod_address(pod.ip())
                || routes.node_addresses.contains(&pod.ip().to_string()) =>
        {
            tunnel.relay_to(TcpStream::connect(pod).await).await
        }
        Some((tunnel, address)) => {
            tunnel
                .refuse(&format!("{address} is not in the cluster"))
                .await
        }
        None => Ok(()),
    }
}

/// Whether `address` is in the network that `scripts/routes.sh` gives to pods.
fn is_pod_address(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if address.octets().starts_with(&[10, 245]))
}
