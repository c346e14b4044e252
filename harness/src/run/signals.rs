//! Turns the signals that would end the process into a request to stop, so that a run can still
//! report its results and remove its clusters.

use std::cell::Cell;

use futures::future::select_all;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio_util::sync::CancellationToken;

use crate::util::error::{Context, Result};

/// The bit that stands for SIGHUP in the signal masks of `/proc/self/status`.
const SIGHUP_BIT: u64 = 1;

/// Runs `work` to its end, and cancels the token that it is given on SIGINT, SIGTERM or SIGHUP.
///
/// Returns the output of `work`, and the signal that interrupted it, if one did.
pub async fn with_signal_handling<T>(
    work: impl AsyncFnOnce(&CancellationToken) -> T,
) -> Result<(T, Option<Signal>)> {
    let mut signals = vec![Signal::SIGINT, Signal::SIGTERM];
    // Listening for SIGHUP would undo `nohup`.
    if !is_sighup_ignored() {
        signals.push(Signal::SIGHUP);
    }
    let mut listeners = Vec::new();
    for signal in signals {
        listeners.push(Box::pin(listen_for(signal)?));
    }

    let interrupt = CancellationToken::new();
    let received = Cell::new(None);
    let cancel_on_signal = async {
        let (signal, _, _) = select_all(listeners).await;
        received.set(signal);
        interrupt.cancel();
        // This future must never end, because that would drop `work` before it has cleaned up.
        std::future::pending().await
    };

    let output = tokio::select! {
        biased;
        never = cancel_on_signal => never,
        output = work(&interrupt) => output,
    };
    Ok((output, received.get()))
}

/// Installs a handler for `signal` at once, and returns a future that waits for the signal.
fn listen_for(signal: Signal) -> Result<impl Future<Output = Option<Signal>>> {
    let kind = SignalKind::from_raw(signal as i32);
    let mut stream = unix::signal(kind).context("listening for signals")?;
    Ok(async move { stream.recv().await.map(|()| signal) })
}

/// Whether the process ignores SIGHUP, as it does under `nohup`.
fn is_sighup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored_mask = status.lines().find_map(|line| {
        let hex = line.strip_prefix("SigIgn:")?.trim();
        u64::from_str_radix(hex, 16).ok()
    });
    ignored_mask.is_some_and(|mask| mask & SIGHUP_BIT != 0)
}
