//! Turns the signals that would end the process into a request to stop.

use std::cell::Cell;

use futures::future::select_all;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::util::error::{Context, Result};

/// Returns what the work came to, and the signal that cut it short.
pub async fn with_signal_handling<T>(
    work: impl AsyncFnOnce(&CancellationToken) -> T,
) -> Result<(T, Option<Signal>)> {
    let heeded = [Signal::SIGINT, Signal::SIGTERM]
        .into_iter()
        .chain((!is_under_nohup()).then_some(Signal::SIGHUP));
    let listen = |own: Signal| {
        let mut stream =
            signal(SignalKind::from_raw(own as i32)).context("listening for signals")?;
        Ok(Box::pin(async move { stream.recv().await.map(|()| own) }))
    };
    let listeners = heeded.map(listen).collect::<Result<Vec<_>>>()?;
    let (stop, caught) = (CancellationToken::new(), Cell::new(None));
    let stop_on_signal = async {
        caught.set(select_all(listeners).await.0);
        stop.cancel();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        never = stop_on_signal => never,
        outcome = work(&stop) => outcome,
    };
    Ok((outcome, caught.get()))
}

/// SIGHUP is the lowest bit of the mask of ignored signals.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}
