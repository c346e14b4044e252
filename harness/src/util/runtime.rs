//! The async runtime, and the one way to poll for a condition.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep};

use super::error::{Context, Result};

/// Polling backs off up to this interval, unless it starts with a longer one.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Makes a single-threaded runtime. The control plane does the real work, and needs the other
/// cores.
pub fn runtime() -> Result<Runtime> {
    Builder::new_current_thread()
        .enable_all()
        .build()
        .context("starting the runtime")
}

/// Calls `condition` until it returns `true` or an error. Use it only for what no watch shows.
///
/// The pause between calls starts at `interval` and grows with the time waited. There is no
/// timeout, so the caller has to set one.
pub async fn poll_until<F: Future<Output = Result<bool>>>(
    interval: Duration,
    mut condition: impl FnMut() -> F,
) -> Result<()> {
    let started = Instant::now();
    while !condition().await? {
        let backoff = (started.elapsed() / 20).min(MAX_POLL_INTERVAL);
        sleep(interval.max(backoff)).await;
    }
    Ok(())
}
