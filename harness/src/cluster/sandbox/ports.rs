//! Connects to the ports of a sandboxed program from outside.

use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::sleep;

/// How long a closed port is waited for after the program was last seen starting. In a real cluster
/// the old pod would serve meanwhile, and the new one would get its probe's initial delay.
const START_GRACE: Duration = Duration::from_secs(3);
/// The API server gives up on any webhook after this long.
const MAX_WAIT: Duration = Duration::from_secs(30);
const CONNECT_POLL_INTERVAL: Duration = Duration::from_millis(25);

pub struct Ports {
    /// The agent's socket. It reads a port's number, and answers with one byte once it is connected.
    socket: PathBuf,
    last_seen_starting: Mutex<Instant>,
}

impl Ports {
    pub(super) fn new(socket: PathBuf) -> Self {
        Self {
            socket,
            last_seen_starting: Instant::now().into(),
        }
    }

    /// Makes connections wait for a port that is not open yet.
    pub fn mark_starting(&self) {
        *self
            .last_seen_starting
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub async fn connect(&self, port: u16) -> io::Result<UnixStream> {
        let started = Instant::now();
        loop {
            let connection = self.try_connect(port).await;
            if connection.is_ok() || !self.is_starting() || started.elapsed() > MAX_WAIT {
                return connection;
            }
            sleep(CONNECT_POLL_INTERVAL).await;
        }
    }

    fn is_starting(&self) -> bool {
        let last_seen = self.last_seen_starting.lock();
        last_seen.unwrap_or_else(PoisonError::into_inner).elapsed() < START_GRACE
    }

    async fn try_connect(&self, port: u16) -> io::Result<UnixStream> {
        let mut stream = UnixStream::connect(&self.socket).await?;
        stream.write_u16(port).await?;
        stream.read_u8().await?;
        Ok(stream)
    }
}
