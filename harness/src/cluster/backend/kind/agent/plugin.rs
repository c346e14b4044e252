//! A fake device plugin. Like a real one, it refuses a device that is not its own.

use std::convert::Infallible;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::protocol::{
    self, AllocateRequest, AllocateResponse, Device, DeviceList, Grant, RegisterRequest,
};
use super::{JOURNAL, NODE_FOLDER};
use crate::k8s::PLUGIN_FOLDER;
use crate::util::error::{Context, Result};
use crate::util::hex::{hex, random_hex};

const PULSE: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    resource: String,
    ids: Vec<String>,
    /// The UID of the pod that it runs in; none for a service on the host.
    pod: Option<String>,
}

/// A line of the journal.
#[derive(Debug, Serialize, Deserialize)]
pub struct Registration {
    pub socket: String,
    pub resource: String,
    pub pod: Option<String>,
}

/// The file whose creation asks a pod's plugins to send their devices again. It goes when the kubelet has them.
pub fn refresh_request(pod_uid: &str) -> String {
    format!("{NODE_FOLDER}/refresh-{pod_uid}")
}

impl Offer {
    /// `style` is a pattern with `{index}`, `{bus}` or `{uuid}`. One GPU has one UUID, whichever plugin names it.
    pub fn new(resource: &str, style: &str, node: &str, count: u32, pod: Option<&str>) -> Self {
        let id = |index: u32| {
            let digest = Sha256::digest(format!("{node}/{index}"));
            let uuid = [0..4, 4..6, 6..8, 8..10, 10..16]
                .map(|part| hex(&digest[part]))
                .join("-");
            style
                .replace("{index}", &index.to_string())
                .replace("{bus}", &format!("{:02x}", index + 1))
                .replace("{uuid}", &uuid)
        };
        Self {
            resource: resource.into(),
            ids: (0..count).map(id).collect(),
            pod: pod.map(String::from),
        }
    }

    fn list(&self) -> DeviceList {
        DeviceList {
            devices: self
                .ids
                .iter()
                .map(|id| Device {
                    id: id.clone(),
                    health: "Healthy".into(),
                })
                .collect(),
        }
    }

    fn allocate(&self, request: &AllocateRequest) -> Result<AllocateResponse, Status> {
        if let Some(id) = request
            .containers
            .iter()
            .flat_map(|wanted| &wanted.ids)
            .find(|id| !self.ids.contains(id))
        {
            let own = self.ids.first().map_or("", String::as_str);
            return Err(Status::unknown(format!(
                "unknown device {id}; this plugin's IDs are like {own}"
            )));
        }
        let grant = |wanted: &protocol::WantedDevices| Grant {
            environment: [("LANDFALL_DEVICES".into(), wanted.ids.join(","))].into(),
        };
        Ok(AllocateResponse {
            containers: request.containers.iter().map(grant).collect(),
        })
    }

    /// Whether the kubelet's checkpoint holds this plugin's devices, and so has taken in its last list.
    fn is_in_checkpoint(&self) -> bool {
        let text = fs::read(Path::new(PLUGIN_FOLDER).join("kubelet_internal_checkpoint"))
            .unwrap_or_default();
        let checkpoint: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        let held = checkpoint["Data"]["RegisteredDevices"][&self.resource].as_array();
        held.is_some_and(|held| {
            held.len() == self.ids.len()
                && self.ids.iter().all(|id| held.contains(&id.as_str().into()))
        })
    }
}

/// Serves and registers, and does both anew whenever a kubelet that starts removes the socket.
pub async fn advertise(offer: Offer) -> Result<Infallible> {
    let (offer, refresh) = (Arc::new(offer), watch::Sender::new(()));
    let request = offer.pod.as_deref().map(refresh_request);
    loop {
        let socket = format!("landfall-{}.sock", random_hex::<4>());
        let path = Path::new(PLUGIN_FOLDER).join(&socket);
        fs::create_dir_all(PLUGIN_FOLDER).context("making the plugin folder")?;
        let listener = UnixListener::bind(&path).context("listening for the kubelet")?;
        let _server = AbortOnDropHandle::new(tokio::spawn(serve(
            listener,
            offer.clone(),
            refresh.clone(),
        )));
        let until_taken_in = async || {
            while path.exists() && !offer.is_in_checkpoint() {
                tokio::time::sleep(PULSE).await;
            }
        };
        while path.exists() {
            // One plugin at a time, so that the journal has the kubelet's order.
            let mut journal = OpenOptions::new()
                .create(true)
                .append(true)
                .open(JOURNAL)
                .context("opening the journal")?;
            if journal.try_lock().is_ok() && register(&socket, &offer.resource).await.is_ok() {
                until_taken_in().await;
                let entry = serde_json::json!(Registration {
                    socket,
                    resource: offer.resource.clone(),
                    pod: offer.pod.clone()
                });
                journal
                    .write_all(format!("{entry}\n").as_bytes())
                    .context("writing the journal")?;
                break;
            }
            drop(journal);
            tokio::time::sleep(PULSE).await;
        }
        while path.exists() {
            if let Some(request) = request
                .as_ref()
                .filter(|request| Path::new(request).exists())
            {
                refresh.send_replace(());
                until_taken_in().await;
                let _another_offer_was_quicker = fs::remove_file(request);
            }
            tokio::time::sleep(PULSE * 4).await;
        }
    }
}

async fn register(socket: &str, resource: &str) -> Result<()> {
    let registering = "registering with the kubelet";
    let stream = UnixStream::connect(Path::new(PLUGIN_FOLDER).join("kubelet.sock"))
        .await
        .context(registering)?;
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
            .await
            .context(registering)?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let transport = service_fn(move |request| sender.clone().send_request(request));
    let mut client =
        tonic::client::Grpc::with_origin(transport, http::Uri::from_static("http://localhost"));
    let request = RegisterRequest {
        version: protocol::VERSION.into(),
        endpoint: socket.into(),
        resource_name: resource.into(),
    };
    let path = http::uri::PathAndQuery::from_static(protocol::REGISTER);
    client
        .unary(Request::new(request), path, ProstCodec::<_, ()>::default())
        .await
        .map(drop)
        .context(registering)
}

async fn serve(listener: UnixListener, offer: Arc<Offer>, refresh: watch::Sender<()>) {
    let mut connections = tokio::task::JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (offer, refresh) = (offer.clone(), refresh.clone());
        let service = hyper::service::service_fn(move |call| {
            answer(call, offer.clone(), refresh.subscribe())
        });
        connections.spawn(
            hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn answer(
    call: http::Request<Incoming>,
    offer: Arc<Offer>,
    refresh: watch::Receiver<()>,
) -> Result<http::Response<tonic::body::Body>, Infallible> {
    use tonic::server::Grpc;
    Ok(match call.uri().path() {
        protocol::LIST_AND_WATCH => {
            let lists = service_fn(move |_: Request<()>| {
                let list = offer.list();
                let later = futures::stream::unfold(refresh.clone(), async |mut refresh| {
                    refresh.changed().await.ok().map(|()| ((), refresh))
                });
                let lists = futures::stream::iter([()])
                    .chain(later)
                    .map(move |()| Ok(list.clone()));
                std::future::ready(Ok(Response::new(lists.boxed())))
            });
            Grpc::new(ProstCodec::default())
                .server_streaming(lists, call)
                .await
        }
        protocol::ALLOCATE => {
            let allocate = service_fn(move |request: Request<AllocateRequest>| {
                std::future::ready(offer.allocate(request.get_ref()).map(Response::new))
            });
            Grpc::new(ProstCodec::default()).unary(allocate, call).await
        }
        // The options call; an empty answer switches the remaining ones off.
        _ => {
            Grpc::new(ProstCodec::default())
                .unary(
                    service_fn(|_: Request<()>| std::future::ready(Ok(Response::new(())))),
                    call,
                )
                .await
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_grants_its_own_devices_and_no_others() {
        let offer = Offer::new("nvidia.com/gpu", "GPU-{uuid}", "node", 2, None);
        let wanting = |id: &str| AllocateRequest {
            containers: vec![protocol::WantedDevices {
                ids: vec![id.into()],
            }],
        };
        assert_eq!(
            (offer.ids[1].len(), offer.ids[0] != offer.ids[1]),
            (40, true)
        );
        assert_eq!(
            offer.allocate(&wanting(&offer.ids[1])).unwrap().containers[0].environment["LANDFALL_DEVICES"],
            offer.ids[1]
        );
        assert!(
            offer
                .allocate(&wanting("nvidia0"))
                .unwrap_err()
                .message()
                .starts_with("unknown device nvidia0")
        );
    }
}
