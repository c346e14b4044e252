//! The agent: the part of Landfall that runs inside kind's containers. It is this same program,
//! started with [`AGENT_FLAG`] and a role.
//!
//! In a node, the agent shows the kubelet its pods with stand-ins instead of their containers, and
//! does the work of kube-proxy and the cluster's DNS. In some of those stand-ins, it is a fake device
//! plugin. Next to the API server, it relays connections to the nodes.

mod config;
mod dns;
mod egress;
mod launcher;
mod plugin;
mod protocol;
mod proxy;
mod services;
mod stand_in;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use futures::future::try_join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

pub use config::AgentConfig;
pub use egress::Routes;
pub use launcher::Launcher;
pub use plugin::{Registration, refresh_request_path};

use crate::util::error::{Context, Error, Result};
use crate::util::runtime::runtime;
use plugin::FakePlugin;

/// The first argument of a process that is to run as the agent.
const AGENT_FLAG: &str = "--landfall-node-agent";
/// The folder with the agent's files, in a node and in each stand-in that needs them.
pub const HOME: &str = "/var/lib/landfall";
/// The folder with the files of the node that the container currently acts as.
pub const NODE_FOLDER: &str = "/var/lib/landfall/node";
/// The file that gets one line of JSON for each [`Registration`] of a fake plugin.
pub const JOURNAL: &str = "/var/lib/landfall/node/registrations";
/// The address of the kubelet's API proxy. It is in the node's network namespace, so it is not the
/// host's loopback address.
pub const PROXY_ADDRESS: &str = "127.0.0.1:6440";
/// A folder in the control plane's container that the API server mounts.
pub const CLUSTER_SOCKET_FOLDER: &str = "/run/landfall";
/// The socket on which the agent accepts the API server's connections to the cluster.
pub const CLUSTER_SOCKET: &str = "/run/landfall/cluster.sock";

const PLUGINS_FILE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Runs the agent and returns its exit code, if the process was started as the agent.
pub fn run_if_agent() -> Option<ExitCode> {
    let mut arguments = env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned());
    if arguments.next()? != AGENT_FLAG {
        return None;
    }
    let role = arguments.next().unwrap_or_default();
    let payload = arguments.next().unwrap_or_default();

    let result = runtime().and_then(|runtime| runtime.block_on(run_until_sigterm(&role, &payload)));
    if let Err(error) = result {
        eprintln!("{error}");
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}

async fn run_until_sigterm(role: &str, payload: &str) -> Result<()> {
    // The first process of a container ignores any signal for which it has no handler.
    let mut sigterm = signal(SignalKind::terminate()).context("listening for signals")?;
    tokio::select! {
        result = run_role(role, payload) => result,
        _ = sigterm.recv() => Ok(()),
    }
}

/// Does the work of one role. `payload` is the argument of the roles that take one.
async fn run_role(role: &str, payload: &str) -> Result<()> {
    match role {
        // The service on a node runs the kubelet's proxy, the host's device plugins and Services.
        "serve" => {
            let config = AgentConfig::read()?;
            let host_plugins = run_plugins(config.host_plugins());
            // Stand-ins call nothing, so only real images need Services.
            let address = config.address.clone();
            let needs_services = !config.inventory().real_images.is_empty();
            let services = async {
                if needs_services {
                    services::serve(&address).await?;
                }
                Ok(())
            };
            tokio::try_join!(proxy::serve(config), host_plugins, services)?;
        }
        // A stand-in runs its pod's device plugins.
        "advertise" => follow_plugins_file(payload).await?,
        // The service next to the API server relays its connections.
        "egress" => {
            let routes = serde_json::from_str(payload).context("reading the routes")?;
            egress::serve(routes).await?;
        }
        "fail" => return Err(Error::new("the scenario has this stand-in fail")),
        // The remaining role, "succeed", exits at once.
        _ => {}
    }
    Ok(())
}

/// Runs all plugins until one fails. With no plugins, it returns at once.
async fn run_plugins(plugins: Vec<FakePlugin>) -> Result<()> {
    let states = plugins.into_iter().map(watch::Sender::new);
    try_join_all(states.map(plugin::run)).await?;
    Ok(())
}

/// Runs the plugins that a file lists, and follows the changes of that file. A plugin that stays
/// keeps its connection to the kubelet, and only sends its new devices.
async fn follow_plugins_file(path: &str) -> Result<()> {
    let context = "reading what to advertise";
    let mut running: BTreeMap<String, (watch::Sender<FakePlugin>, AbortHandle)> = BTreeMap::new();
    let mut tasks = JoinSet::new();
    loop {
        let text = fs::read_to_string(path).context(context)?;
        let wanted: Vec<FakePlugin> = serde_json::from_str(&text).context(context)?;
        let is_dropped = |resource: &String| wanted.iter().all(|own| own.resource() != resource);
        for (_, (_, task)) in running.extract_if(.., |resource, _| is_dropped(resource)) {
            task.abort();
        }
        for plugin in wanted {
            let (state, _) = running.entry(plugin.resource().into()).or_insert_with(|| {
                let state = watch::Sender::new(plugin.clone());
                (state.clone(), tasks.spawn(plugin::run(state)))
            });
            if *state.borrow() != plugin {
                state.send_replace(plugin);
            }
        }

        tokio::select! {
            Some(Ok(Err(error))) = tasks.join_next() => return Err(error),
            () = sleep(PLUGINS_FILE_POLL_INTERVAL) => {}
        }
    }
}
