//! A port on loopback that leads to the API server, and shows whether a controller has come that far.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::util::error::{Context, Result};

pub struct Relay {
    has_been_used: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// Returns a kubeconfig that leads through it. It passes on bytes, so TLS stays end to end.
    pub async fn to(kubeconfig: &str) -> Result<(Self, String)> {
        let server: String = kubeconfig
            .split("://")
            .nth(1)
            .unwrap_or_default()
            .chars()
            .take_while(|c| c.is_ascii_digit() || ".:".contains(*c))
            .collect();
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .context("listening for the controller")?;
        let redirected = kubeconfig.replace(
            &server,
            &listener
                .local_addr()
                .context("listening for the controller")?
                .to_string(),
        );
        let has_been_used = Arc::new(AtomicBool::new(false));
        let flag = has_been_used.clone();
        let task = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                flag.store(true, Ordering::Relaxed);
                while connections.try_join_next().is_some() {}
                let far = TcpStream::connect(server.clone());
                connections.spawn(async move {
                    let mut far = far.await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut near, &mut far).await
                });
            }
        });
        Ok((
            Self {
                has_been_used,
                _task: AbortOnDropHandle::new(task),
            },
            redirected,
        ))
    }

    pub fn has_been_used(&self) -> bool {
        self.has_been_used.load(Ordering::Relaxed)
    }
}
