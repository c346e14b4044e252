//! The first process in a sandbox. It is this same program, started with [`FLAG`].
//!
//! It starts the user's program and exits with it. Meanwhile it joins the sandbox's network to the
//! two sockets, and runs the container's probes.

use std::convert::Infallible;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::time::Duration;
use std::{env, fs, io};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::{API_HOST, API_PORT, API_SERVICE_HOST, POD_ADDRESS, SHARED_PATH, files};
use crate::cluster::client::api::install_tls;
use crate::k8s::kubelet::container::Variables;
use crate::k8s::kubelet::probe::Probe;
use crate::util::error::{Context, Error, Result};
use crate::util::process::output;
use crate::util::runtime::runtime;

/// The only argument of a process that is to run as the agent.
pub const FLAG: &str = "--landfall-sandbox-agent";

// The entries of the shared folder.
pub(super) const CONFIG_FILE: &str = "agent.json";
pub(super) const READINESS_FILE: &str = "readiness.json";
pub(super) const API_SOCKET: &str = "api.sock";
pub(super) const PORTS_SOCKET: &str = "ports.sock";

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The state of a listening socket in `/proc/net/tcp`.
const TCP_LISTEN: &str = "0A";

#[derive(Serialize, Deserialize)]
pub(super) struct AgentConfig {
    pub command: Vec<String>,
    /// What to add to the agent's own variables.
    pub variables: Variables,
    pub probes: Vec<Probe>,
    pub serves_api_by_name: bool,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Readiness {
    #[default]
    Unknown,
    /// Holds the cause for which a probe last failed.
    Failing(String),
    /// The program has passed its probes or, if it has none, has opened a port.
    Ready,
}

/// Runs the agent, if the process was started as one. It returns only if the agent fails.
pub fn run_if_agent() -> Option<ExitCode> {
    if env::args_os().nth(1)? != FLAG {
        return None;
    }
    let Err(error) = runtime().and_then(|runtime| runtime.block_on(run()));
    eprintln!("{error}");
    Some(ExitCode::FAILURE)
}

async fn run() -> Result<Infallible> {
    let reading = "reading what to run";
    let text = fs::read_to_string(shared_file(CONFIG_FILE)).context(reading)?;
    let config: AgentConfig = serde_json::from_str(&text).context(reading)?;

    let listening = "setting up the sandbox's network";
    let api = TcpListener::bind((API_HOST, API_PORT)).await;
    tokio::spawn(relay_to_api(api.context(listening)?));
    // Few programs use the API server's name, so a sandbox that may not have this port does without.
    if config.serves_api_by_name
        && let Ok(listener) = TcpListener::bind((API_SERVICE_HOST, 443)).await
    {
        tokio::spawn(relay_to_api(listener));
    }
    let ports = UnixListener::bind(shared_file(PORTS_SOCKET)).context(listening)?;
    files::set_mode(&shared_file(PORTS_SOCKET), 0o777).context(listening)?;
    tokio::spawn(relay_to_ports(ports));

    let own_listeners = count_listeners();
    let Some((program, arguments)) = config.command.split_first() else {
        return Err(Error::new(
            "there is no command, and the image has no entrypoint",
        ));
    };
    let mut child = Command::new(program)
        .args(arguments)
        .envs(&config.variables)
        .spawn()
        .context(format_args!("starting {program}"))?;
    tokio::spawn(probe_until_ready(config, own_listeners));

    let waiting = "waiting for the program";
    let status = tokio::task::spawn_blocking(move || child.wait()).await;
    let status = status.context(waiting)?.context(waiting)?;
    // Exiting at once leaves no time for a probe that hangs to hold up the runtime's end.
    process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

fn shared_file(name: &str) -> PathBuf {
    Path::new(SHARED_PATH).join(name)
}

async fn relay_to_api(listener: TcpListener) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            client.set_nodelay(true)?;
            let mut server = UnixStream::connect(shared_file(API_SOCKET)).await?;
            copy_bidirectional(&mut client, &mut server).await
        });
    }
}

/// Serves the other end of [`Ports`](super::Ports).
async fn relay_to_ports(listener: UnixListener) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            let port = client.read_u16().await?;
            let mut server = TcpStream::connect((POD_ADDRESS, port)).await?;
            server.set_nodelay(true)?;
            client.write_u8(0).await?;
            copy_bidirectional(&mut client, &mut server).await
        });
    }
}

async fn probe_until_ready(config: AgentConfig, own_listeners: usize) -> io::Result<()> {
    for probe in &config.probes {
        loop {
            let cause = match timeout(PROBE_TIMEOUT, run_probe(probe, &config.variables)).await {
                Ok(Ok(())) => break,
                Ok(Err(error)) if error.message.contains("Connection refused") => format!(
                    "{}; that is its pod's address, so it has to listen on all addresses",
                    error.message
                ),
                Ok(Err(error)) => error.message,
                Err(_) => "it got no answer".into(),
            };
            report(&Readiness::Failing(cause))?;
            sleep(PROBE_INTERVAL).await;
        }
    }
    while config.probes.is_empty() && count_listeners() <= own_listeners {
        sleep(PROBE_INTERVAL).await;
    }
    report(&Readiness::Ready)
}

fn report(readiness: &Readiness) -> io::Result<()> {
    let unfinished = shared_file("readiness.tmp");
    fs::write(&unfinished, json!(readiness).to_string())?;
    files::set_mode(&unfinished, 0o644)?;
    fs::rename(unfinished, shared_file(READINESS_FILE))
}

async fn run_probe(probe: &Probe, variables: &Variables) -> Result<()> {
    match probe {
        Probe::Tcp(address) => {
            let connection = TcpStream::connect(address).await;
            connection
                .map(drop)
                .context(format_args!("connecting to {address}"))
        }
        Probe::Http { url, headers } => {
            install_tls();
            // A kubelet does not verify the certificate either.
            let client = reqwest::Client::builder()
                .tls_danger_accept_invalid_certs(true)
                .redirect(reqwest::redirect::Policy::none())
                .no_proxy()
                .build();
            let mut request = client.context("making a client")?.get(url);
            for (name, value) in headers {
                request = request.header(name, value);
            }
            let response = request
                .send()
                .await
                .and_then(reqwest::Response::error_for_status);
            let response = response.map_err(reqwest::Error::without_url);
            response.map(drop).context(format_args!("GET {url}"))
        }
        Probe::Exec(words) => {
            let program = words.first().cloned().unwrap_or_default();
            let mut command = duct::cmd(&program, words.iter().skip(1));
            for (name, value) in variables {
                command = command.env(name, value);
            }
            let status = output(command)
                .await
                .context(format_args!("running {program}"))?
                .status;
            if status.success() {
                return Ok(());
            }
            Err(Error::new(format!(
                "`{}` failed ({status})",
                words.join(" ")
            )))
        }
    }
}

/// Counts the listening TCP sockets in the sandbox's network.
fn count_listeners() -> usize {
    let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].map(fs::read_to_string);
    let lines = tables.iter().flatten().flat_map(|table| table.lines());
    lines
        .filter(|line| line.split_whitespace().nth(3) == Some(TCP_LISTEN))
        .count()
}
