//! A TCP proxy in front of the API server, which shows whether a controller has connected yet.
//!
//! It listens on loopback and only copies bytes, so TLS stays end to end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::util::error::{Context, Result};

/// A running proxy. Dropping it closes its port and all of its connections.
pub struct Relay {
    has_been_used: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// Starts a relay to the server in `kubeconfig`. Also returns a copy of the kubeconfig that
    /// points at the relay.
    pub async fn start(kubeconfig: &str) -> Result<(Self, String)> {
        let server_address = parse_server_address(kubeconfig);
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .context("listening for the controller")?;
        let relay_address = listener
            .local_addr()
            .context("listening for the controller")?;
        let relay_kubeconfig = kubeconfig.replace(&server_address, &relay_address.to_string());

        let has_been_used = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(serve(listener, server_address, has_been_used.clone()));
        let relay = Self {
            has_been_used,
            _task: AbortOnDropHandle::new(task),
        };
        Ok((relay, relay_kubeconfig))
    }

    /// Whether any client has connected.
    pub fn has_been_used(&self) -> bool {
        self.has_been_used.load(Ordering::Relaxed)
    }
}

/// Returns the `address:port` of the first URL in a kubeconfig, which must have an IPv4 address.
fn parse_server_address(kubeconfig: &str) -> String {
    let after_scheme = kubeconfig.split("://").nth(1).unwrap_or_default();
    after_scheme
        .chars()
        .take_while(|c| c.is_ascii_digit() || matches!(c, '.' | ':'))
        .collect()
}

/// Accepts connections, and forwards each of them to the API server.
async fn serve(listener: TcpListener, server_address: String, has_been_used: Arc<AtomicBool>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        has_been_used.store(true, Ordering::Relaxed);
        // Connections that have ended stay in the set until they are joined.
        while connections.try_join_next().is_some() {}
        connections.spawn(forward(client, server_address.clone()));
    }
}

async fn forward(mut client: TcpStream, server_address: String) -> io::Result<()> {
    let mut server = TcpStream::connect(server_address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
