//! The part of Landfall that runs inside kind's nodes. It is this same program, started with [`MARKER`].
//!
//! It shows each kubelet its pods with stand-ins in the place of their containers, and it is the
//! fake device plugin that some of those stand-ins run. Beside the API server, it relays calls to the nodes.

mod config;
mod egress;
mod launcher;
mod plugin;
mod protocol;
mod proxy;
mod stand_in;

use std::process::ExitCode;

use futures::future::try_join_all;
use tokio::signal::unix::{SignalKind, signal};

pub use config::AgentConfig;
pub use egress::Routes;
pub use launcher::Launcher;
pub use plugin::{Registration, refresh_request};

use crate::util::error::{Context, Error, Result};

const MARKER: &str = "--landfall-node-agent";
/// Where a node, and each stand-in that needs them, has the agent's files.
pub const HOME: &str = "/var/lib/landfall";
/// The files of the node that a worker now plays.
pub const NODE_FOLDER: &str = "/var/lib/landfall/node";
/// A line for each registration of a fake plugin.
pub const JOURNAL: &str = "/var/lib/landfall/node/registrations";
/// In the node's own network namespace, which the host does not share.
pub const PROXY_ADDRESS: &str = "127.0.0.1:6440";
/// In the control plane's container: a folder that the API server mounts, and the agent's socket in it.
pub const CLUSTER_SOCKET_FOLDER: &str = "/run/landfall";
pub const CLUSTER_SOCKET: &str = "/run/landfall/cluster.sock";

/// Plays the agent if the process was started as one. Every `main` asks this first.
pub fn run_if_agent() -> Option<ExitCode> {
    let mut arguments = std::env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned());
    arguments.next().filter(|first| first == MARKER)?;
    let (role, detail) = (
        arguments.next().unwrap_or_default(),
        arguments.next().unwrap_or_default(),
    );
    let outcome =
        crate::util::runtime::runtime().and_then(|runtime| runtime.block_on(play(&role, &detail)));
    Some(outcome.map_or_else(
        |fault| {
            eprintln!("{fault}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

async fn play(role: &str, detail: &str) -> Result<()> {
    // As a container's first process, it gets no default action for a signal.
    let mut terminate = signal(SignalKind::terminate()).context("listening for signals")?;
    let work = async {
        match role {
            "serve" => {
                let brief = AgentConfig::read()?;
                let services =
                    try_join_all(brief.host_services().into_iter().map(plugin::advertise));
                tokio::try_join!(proxy::serve(brief), services).map(drop)
            }
            "advertise" => {
                let offers: Vec<plugin::Offer> =
                    serde_json::from_str(detail).context("reading what to advertise")?;
                try_join_all(offers.into_iter().map(plugin::advertise))
                    .await
                    .map(drop)
            }
            "egress" => egress::serve(serde_json::from_str(detail).context("reading the routes")?)
                .await
                .map(drop),
            "fail" => Err(Error::new("the scenario has this stand-in fail")),
            _ => Ok(()),
        }
    };
    tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => Ok(()),
    }
}
