//! Runs beside kind's API server, and takes its calls to the cluster.
//!
//! It dials a node itself, so that `kubectl logs` and `exec` work even on a kept cluster. It leaves every other
//! address to Landfall, which dials none.

use std::convert::Infallible;

use tokio::net::{TcpStream, UnixListener, UnixStream};

use super::CLUSTER_SOCKET;
use crate::cluster::backend::tunnel::Tunnel;
use crate::util::error::{Context, Result};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Routes {
    pub node_addresses: Vec<String>,
    pub landfall_socket: String,
}

pub async fn serve(routes: Routes) -> Result<Infallible> {
    let listener = UnixListener::bind(CLUSTER_SOCKET).context("listening for the API server")?;
    loop {
        let (stream, _) = listener
            .accept()
            .await
            .context("listening for the API server")?;
        tokio::spawn(connect(stream, routes.clone()));
    }
}

async fn connect(stream: UnixStream, routes: Routes) -> Result<()> {
    let tunnel = Tunnel::request(stream).await?;
    if routes.node_addresses.contains(&tunnel.host) {
        let node = TcpStream::connect((tunnel.host.as_str(), tunnel.port)).await;
        return tunnel.join(node).await;
    }
    tunnel
        .pass_to(
            UnixStream::connect(&routes.landfall_socket)
                .await
                .context("reaching Landfall")?,
        )
        .await
}
