//! A fake device plugin that speaks the real protocol to a real kubelet.
//!
//! Like a real plugin, it refuses to allocate a device that it did not advertise.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::{self, OpenOptions};
use std::future::ready;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::uri::{PathAndQuery, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::handshake;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::protocol::{
    self, AllocateRequest, AllocateResponse, ContainerAllocateResponse, Device,
    ListAndWatchResponse, RegisterRequest,
};
use super::{JOURNAL, NODE_FOLDER};
use crate::k8s::PLUGIN_FOLDER;
use crate::model::hardware::Offer;
use crate::model::hardware::dra::device_uuid;
use crate::util::error::{Context, Result};
use crate::util::hex::random_hex;
use crate::util::runtime::poll_until;

const REGISTER_RETRY_INTERVAL: Duration = Duration::from_millis(25);
const CHECKPOINT_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How often a registered plugin looks for a refresh request, and checks that its socket exists.
const REFRESH_POLL_INTERVAL: Duration = Duration::from_millis(100);

type GrpcRequest = http::Request<Incoming>;
/// A plugin as it is now. Each change, even to the same value, makes it list its devices again.
type PluginState = watch::Sender<FakePlugin>;
type GrpcResponse = http::Response<tonic::body::Body>;

/// A fake plugin for one resource on one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FakePlugin {
    offer: Offer,
    /// The form of its devices' IDs, with the placeholders `{index}`, `{bus}` or `{uuid}`.
    id_pattern: String,
    node: String,
    /// The UID of the pod that it runs in. `None` means that it is a service on the host.
    pod: Option<String>,
}

/// A line of the [`JOURNAL`], which records that a fake plugin has registered with the kubelet.
#[derive(Debug, Serialize, Deserialize)]
pub struct Registration {
    /// The file name of the plugin's socket, which is different for each registration.
    pub socket: String,
    pub resource: String,
    /// The UID of the plugin's pod. `None` means that it is a service on the host.
    pub pod: Option<String>,
}

/// Returns the path of the file whose creation asks a pod's plugins to send their devices again.
/// A plugin removes the file once the kubelet has the devices.
pub fn refresh_request_path(pod_uid: &str) -> String {
    format!("{NODE_FOLDER}/refresh-{pod_uid}")
}

impl FakePlugin {
    pub fn new(offer: Offer, id_pattern: &str, node: &str, pod_uid: Option<&str>) -> Self {
        Self {
            offer,
            id_pattern: id_pattern.into(),
            node: node.into(),
            pod: pod_uid.map(String::from),
        }
    }

    pub fn resource(&self) -> &str {
        &self.offer.resource
    }

    fn ids(&self) -> Vec<String> {
        let indices = 0..self.offer.devices;
        indices
            .map(|index| device_id(&self.id_pattern, &self.node, index))
            .collect()
    }

    fn list_devices(&self) -> ListAndWatchResponse {
        let devices = self.ids().into_iter().map(|id| Device {
            id,
            health: "Healthy".into(),
        });
        ListAndWatchResponse {
            devices: devices.collect(),
        }
    }

    /// Passes each container the IDs of its devices, in `LANDFALL_DEVICES`.
    fn allocate(&self, request: &AllocateRequest) -> Result<AllocateResponse, Status> {
        let ids = self.ids();
        let mut container_responses = vec![];
        for container in &request.container_requests {
            let requested = &container.device_ids;
            if let Some(refusal) = self.offer.refuse(requested.len()) {
                return Err(Status::unknown(refusal));
            }
            if let Some(id) = requested.iter().find(|id| !ids.contains(id)) {
                let example = ids.first().map_or("", String::as_str);
                return Err(Status::unknown(format!(
                    "unknown device {id}; this plugin's IDs are like {example}"
                )));
            }
            container_responses.push(ContainerAllocateResponse {
                envs: [("LANDFALL_DEVICES".into(), requested.join(","))].into(),
            });
        }
        Ok(AllocateResponse {
            container_responses,
        })
    }

    /// Whether the kubelet's checkpoint holds exactly this plugin's devices, which shows that the
    /// kubelet has processed the plugin's last list.
    fn is_in_checkpoint(&self) -> bool {
        let path = Path::new(PLUGIN_FOLDER).join("kubelet_internal_checkpoint");
        let bytes = fs::read(path).unwrap_or_default();
        let checkpoint: Value = serde_json::from_slice(&bytes).unwrap_or_default();

        let devices_by_resource = &checkpoint["Data"]["RegisteredDevices"];
        let Some(stored_ids) = devices_by_resource[self.resource()].as_array() else {
            return false;
        };
        let stored_ids: BTreeSet<&str> = stored_ids.iter().filter_map(Value::as_str).collect();
        stored_ids == self.ids().iter().map(String::as_str).collect()
    }
}

/// Fills in an ID pattern. The UUID depends only on the node and the index, so that a GPU has the
/// same UUID in every plugin.
fn device_id(pattern: &str, node: &str, index: u32) -> String {
    let uuid = device_uuid(node, &index.to_string());
    pattern
        .replace("{index}", &index.to_string())
        .replace("{bus}", &format!("{:02x}", index + 1))
        .replace("{uuid}", &uuid)
}

/// Serves the plugin and registers it with the kubelet.
///
/// A kubelet removes all plugin sockets when it starts. The plugin then starts over with a new one.
pub async fn run(plugin: PluginState) -> Result<Infallible> {
    loop {
        let socket_name = format!("landfall-{}.sock", random_hex::<4>());
        let socket_path = Path::new(PLUGIN_FOLDER).join(&socket_name);
        fs::create_dir_all(PLUGIN_FOLDER).context("making the plugin folder")?;
        let listener = UnixListener::bind(&socket_path).context("listening for the kubelet")?;
        let server = serve(listener, plugin.clone());
        let _server_task = AbortOnDropHandle::new(tokio::spawn(server));

        register_with_retries(&plugin, &socket_name, &socket_path).await?;
        handle_refresh_requests(&plugin, &socket_path).await?;
    }
}

/// Registers the plugin and records that in the journal. Gives up if the socket is removed first.
async fn register_with_retries(
    plugin: &PluginState,
    socket_name: &str,
    socket_path: &Path,
) -> Result<()> {
    let FakePlugin { offer, pod, .. } = plugin.borrow().clone();
    while socket_path.exists() {
        let mut journal = OpenOptions::new()
            .create(true)
            .append(true)
            .open(JOURNAL)
            .context("opening the journal")?;

        // The lock lets one plugin register at a time, so that the journal has the kubelet's order.
        if journal.try_lock().is_ok() && register(socket_name, &offer.resource).await.is_ok() {
            wait_for_checkpoint(plugin, socket_path).await?;
            let registration = Registration {
                socket: socket_name.into(),
                resource: offer.resource,
                pod,
            };
            let line = format!("{}\n", json!(registration));
            return journal
                .write_all(line.as_bytes())
                .context("writing the journal");
        }

        // Closing the file releases the lock for other plugins.
        drop(journal);
        sleep(REGISTER_RETRY_INTERVAL).await;
    }
    Ok(())
}

/// Sends the devices again on each [`refresh_request`], until the socket is removed.
async fn handle_refresh_requests(plugin: &PluginState, socket_path: &Path) -> Result<()> {
    let request_file = plugin.borrow().pod.as_deref().map(refresh_request_path);
    while socket_path.exists() {
        if let Some(request_file) = &request_file
            && Path::new(request_file).exists()
        {
            plugin.send_modify(|_| {});
            wait_for_checkpoint(plugin, socket_path).await?;
            // Another plugin of the same pod may have removed the file already.
            let _ = fs::remove_file(request_file);
        }
        sleep(REFRESH_POLL_INTERVAL).await;
    }
    Ok(())
}

/// Waits until the kubelet has processed the plugin's devices, or has removed the plugin's socket.
async fn wait_for_checkpoint(plugin: &PluginState, socket_path: &Path) -> Result<()> {
    poll_until(CHECKPOINT_POLL_INTERVAL, || {
        ready(Ok(
            !socket_path.exists() || plugin.borrow().is_in_checkpoint()
        ))
    })
    .await
}

/// Calls the kubelet's `Register` method once.
async fn register(socket_name: &str, resource: &str) -> Result<()> {
    let context = "registering with the kubelet";
    let kubelet_socket = Path::new(PLUGIN_FOLDER).join("kubelet.sock");
    let stream = UnixStream::connect(kubelet_socket).await.context(context)?;
    let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream))
        .await
        .context(context)?;
    let _connection_task = AbortOnDropHandle::new(tokio::spawn(connection));

    let transport = service_fn(move |request| sender.clone().send_request(request));
    let origin = Uri::from_static("http://localhost");
    let mut client = tonic::client::Grpc::with_origin(transport, origin);

    let request = RegisterRequest {
        version: protocol::VERSION.into(),
        endpoint: socket_name.into(),
        resource_name: resource.into(),
    };
    let path = PathAndQuery::from_static(protocol::REGISTER_PATH);
    client
        .unary(Request::new(request), path, ProstCodec::<_, ()>::default())
        .await
        .context(context)?;
    Ok(())
}

/// Serves the `DevicePlugin` gRPC service. Dropping the future closes all connections.
async fn serve(listener: UnixListener, plugin: PluginState) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let plugin = plugin.clone();
        let service = hyper::service::service_fn(move |call| handle_call(call, plugin.subscribe()));
        connections.spawn(
            http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn handle_call(
    call: GrpcRequest,
    plugin: watch::Receiver<FakePlugin>,
) -> Result<GrpcResponse, Infallible> {
    let response = match call.uri().path() {
        protocol::LIST_AND_WATCH_PATH => handle_list_and_watch(call, plugin).await,
        protocol::ALLOCATE_PATH => handle_allocate(call, plugin).await,
        _ => handle_get_options(call).await,
    };
    Ok(response)
}

/// Streams the list of devices: once at the start, and again on each change or refresh.
async fn handle_list_and_watch(
    call: GrpcRequest,
    plugin: watch::Receiver<FakePlugin>,
) -> GrpcResponse {
    let service = service_fn(move |_: Request<()>| {
        let mut plugin = plugin.clone();
        plugin.mark_changed();
        let responses = stream::unfold(plugin, async |mut plugin| {
            plugin.changed().await.ok()?;
            let devices = plugin.borrow_and_update().list_devices();
            Some((Ok(devices), plugin))
        });
        ready(Ok(Response::new(responses.boxed())))
    });
    Grpc::new(ProstCodec::default())
        .server_streaming(service, call)
        .await
}

async fn handle_allocate(call: GrpcRequest, plugin: watch::Receiver<FakePlugin>) -> GrpcResponse {
    let service = service_fn(move |request: Request<AllocateRequest>| {
        ready(
            plugin
                .borrow()
                .allocate(request.get_ref())
                .map(Response::new),
        )
    });
    Grpc::new(ProstCodec::default()).unary(service, call).await
}

/// Answers `GetDevicePluginOptions`. The empty answer tells the kubelet not to call any of the
/// optional methods.
async fn handle_get_options(call: GrpcRequest) -> GrpcResponse {
    let service = service_fn(|_: Request<()>| ready(Ok(Response::new(()))));
    Grpc::new(ProstCodec::default()).unary(service, call).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request_for(device_id: &str) -> AllocateRequest {
        AllocateRequest {
            container_requests: vec![protocol::ContainerAllocateRequest {
                device_ids: vec![device_id.into()],
            }],
        }
    }

    #[test]
    fn plugin_allocates_only_the_devices_that_it_advertises() {
        let plugin = FakePlugin::new(Offer::new("nvidia.com/gpu", 2), "GPU-{uuid}", "node", None);
        assert_eq!(plugin.ids()[1].len(), 40);
        assert_ne!(plugin.ids()[0], plugin.ids()[1]);

        let response = plugin.allocate(&request_for(&plugin.ids()[1])).unwrap();
        let envs = &response.container_responses[0].envs;
        assert_eq!(envs["LANDFALL_DEVICES"], plugin.ids()[1]);

        let status = plugin.allocate(&request_for("nvidia0")).unwrap_err();
        assert!(status.message().starts_with("unknown device nvidia0"));
    }
}
