//! The main baseline: a control plane that binds the pods of DaemonSets, with no Landfall and no
//! kubelets.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, iter};

use reqwest::{Certificate, Client, Method};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::landfall::daemon_set;

const NODES_PATH: &str = "/api/v1/nodes";
const DAEMON_SETS_PATH: &str = "/apis/apps/v1/namespaces/default/daemonsets";
const PODS_PATH: &str = "/api/v1/namespaces/default/pods";

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const READYZ_POLL_INTERVAL: Duration = Duration::from_millis(20);
const LARGE_CLUSTER_POLL_INTERVAL: Duration = Duration::from_millis(250);
const WAIT_TIMEOUT: Duration = Duration::from_secs(600);

/// A running etcd, API server, controller manager and scheduler. They are killed on drop.
pub struct BareControlPlane {
    /// The components' working directory, which holds their credentials and etcd's data.
    folder: TempDir,
    search_path: String,
    components: Vec<Child>,
    client: Client,
    server_url: String,
    token: String,
}

impl BareControlPlane {
    /// Starts the components, and returns once the API server is ready. `search_path` is a `PATH`
    /// that has etcd and the Kubernetes servers.
    pub async fn start(search_path: &str) -> Self {
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificate = Certificate::from_der(certified.cert.der()).unwrap();
        let [api_port, etcd_port, etcd_peer_port] = find_free_ports();

        let mut control_plane = Self {
            folder: tempfile::tempdir().unwrap(),
            search_path: search_path.to_owned(),
            components: Vec::new(),
            client: Client::builder()
                .tls_certs_only([certificate])
                .no_proxy()
                .build()
                .unwrap(),
            server_url: format!("https://127.0.0.1:{api_port}"),
            token: iter::repeat_with(fastrand::alphanumeric).take(32).collect(),
        };
        control_plane.write_credentials(
            &certified.cert.pem(),
            &certified.signing_key.serialize_pem(),
        );

        let etcd_url = control_plane.start_etcd(etcd_port, etcd_peer_port).await;
        control_plane.start_api_server(api_port, &etcd_url).await;
        control_plane.start_controller_manager_and_scheduler();
        control_plane
    }

    /// Writes the files that the components' flags name.
    fn write_credentials(&self, certificate_pem: &str, key_pem: &str) {
        let write = |name: &str, content: &str| {
            fs::write(self.folder.path().join(name), content).unwrap();
        };
        let kubeconfig = json!({
            "clusters": [{
                "name": "c",
                "cluster": {"server": self.server_url, "certificate-authority": "cert"},
            }],
            "users": [{"name": "c", "user": {"token": self.token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "current-context": "c",
        });

        write("cert", certificate_pem);
        write("key", key_pem);
        write(
            "tokens",
            &format!("{},floor,floor,system:masters", self.token),
        );
        write("kubeconfig", &kubeconfig.to_string());
    }

    /// Starts etcd, waits until it accepts connections, and returns its client URL.
    async fn start_etcd(&mut self, port: u16, peer_port: u16) -> String {
        let url = format!("http://127.0.0.1:{port}");
        self.spawn(&format!(
            "etcd --listen-client-urls={url} --advertise-client-urls={url}
             --listen-peer-urls=http://127.0.0.1:{peer_port}
             --unsafe-no-fsync --heartbeat-interval=10 --election-timeout=50"
        ));

        let is_listening = async || TcpStream::connect(("127.0.0.1", port)).is_ok();
        poll_until(POLL_INTERVAL, is_listening).await;
        url
    }

    /// Starts the API server, and waits until it is ready.
    async fn start_api_server(&mut self, port: u16, etcd_url: &str) {
        self.spawn(&format!(
            "kube-apiserver --etcd-servers={etcd_url} --secure-port={port}
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --tls-cert-file=cert --tls-private-key-file=key
             --service-account-key-file=cert --service-account-signing-key-file=key
             --service-account-issuer=https://127.0.0.1
             --token-auth-file=tokens --authorization-mode=RBAC
             --service-cluster-ip-range=10.96.0.0/24 --endpoint-reconciler-type=none
             --enable-priority-and-fairness=false"
        ));

        let is_ready = async || {
            let response = self.send(Method::GET, "/readyz", Value::Null).await;
            response.is_some()
        };
        poll_until(READYZ_POLL_INTERVAL, is_ready).await;
    }

    fn start_controller_manager_and_scheduler(&mut self) {
        let shared_flags = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false \
            --kube-api-qps=5000 --kube-api-burst=5000";
        let controllers = "daemonset,deployment,replicaset,job,serviceaccount,namespace,\
            garbagecollector,resourcequota,taint-eviction-controller";
        self.spawn(&format!(
            "kube-controller-manager {shared_flags} --controllers={controllers}"
        ));
        self.spawn(&format!("kube-scheduler {shared_flags}"));
    }

    /// Adds a pool of tainted nodes and DaemonSets for it, and waits until every pod is bound.
    pub async fn place_pods(&self, pool: &str, node_count: usize, daemon_set_count: usize) {
        for index in 0..node_count {
            self.add_tainted_node(pool, index).await;
        }
        for index in 0..daemon_set_count {
            self.send(Method::POST, DAEMON_SETS_PATH, daemon_set(pool, index))
                .await
                .unwrap();
        }

        let interval = if node_count < 10 {
            POLL_INTERVAL
        } else {
            LARGE_CLUSTER_POLL_INTERVAL
        };
        for index in 0..daemon_set_count {
            let path = format!("{DAEMON_SETS_PATH}/{pool}-{index}");
            let has_all_pods = async || {
                let daemon_set = self.get(&path).await;
                daemon_set["status"]["currentNumberScheduled"] == node_count
            };
            poll_until(interval, has_all_pods).await;
        }

        let unbound_pods = format!("{PODS_PATH}?fieldSelector=spec.nodeName%3D&limit=1");
        poll_until(interval, async || self.is_list_empty(&unbound_pods).await).await;
    }

    async fn add_tainted_node(&self, pool: &str, index: usize) {
        let name = format!("{pool}-{index}");
        let capacity = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
        let node = json!({
            "metadata": {"name": name, "labels": {"pool": pool}},
            "status": {"capacity": capacity, "allocatable": capacity},
        });
        self.send(Method::POST, NODES_PATH, node).await.unwrap();

        // The patch also removes the not-ready taint that the API server gives to a new node.
        let taint = json!({"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"});
        let patch = json!({"spec": {"taints": [taint]}});
        let path = format!("{NODES_PATH}/{name}");
        self.send(Method::PATCH, &path, patch).await.unwrap();
    }

    /// Deletes every DaemonSet, node and pod, and waits until the pods are gone.
    pub async fn clear(&self) {
        self.send(Method::DELETE, DAEMON_SETS_PATH, json!({}))
            .await
            .unwrap();
        self.send(Method::DELETE, NODES_PATH, json!({}))
            .await
            .unwrap();

        poll_until(POLL_INTERVAL, async || {
            let immediately = json!({"gracePeriodSeconds": 0});
            self.send(Method::DELETE, PODS_PATH, immediately).await;
            self.is_list_empty(PODS_PATH).await
        })
        .await;
    }

    async fn is_list_empty(&self, path: &str) -> bool {
        self.get(path).await["items"][0].is_null()
    }

    async fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, Value::Null).await.unwrap()
    }

    /// Sends a request to the API server, with no body if `body` is null.
    ///
    /// Returns `None` if the request fails, and null if it succeeds with a body that is not JSON.
    async fn send(&self, method: Method, path: &str, body: Value) -> Option<Value> {
        let content_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let url = format!("{}{path}", self.server_url);
        let mut request = self.client.request(method, url).bearer_auth(&self.token);
        if !body.is_null() {
            request = request
                .header("content-type", content_type)
                .body(body.to_string());
        }

        let response = request.send().await.ok()?.error_for_status().ok()?;
        let bytes = response.bytes().await.ok()?;
        Some(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    /// Starts a component. `command_line` is split at whitespace.
    fn spawn(&mut self, command_line: &str) {
        let mut words = command_line.split_whitespace();
        let program = words.next().unwrap();
        let component = Command::new(program)
            .args(words)
            .env("PATH", &self.search_path)
            .current_dir(&self.folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        self.components.push(component);
    }
}

impl Drop for BareControlPlane {
    fn drop(&mut self) {
        for component in &mut self.components {
            let _ = component.kill();
            let _ = component.wait();
        }
    }
}

/// Returns three free ports on loopback. They differ, because all three are bound at the same time.
fn find_free_ports() -> [u16; 3] {
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners
        .each_ref()
        .map(|listener| listener.local_addr().unwrap().port())
}

/// Calls `condition` at a fixed interval until it is true. Panics after [`WAIT_TIMEOUT`].
async fn poll_until(interval: Duration, condition: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(
            started.elapsed() < WAIT_TIMEOUT,
            "the bare control plane made no progress"
        );
        tokio::time::sleep(interval).await;
    }
}
