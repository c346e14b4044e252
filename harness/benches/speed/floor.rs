//! The baseline: a bare control plane that binds DaemonSets' pods, with no harness and no kubelets.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

const SETS: &str = "/apis/apps/v1/namespaces/default/daemonsets";
const PODS: &str = "/api/v1/namespaces/default/pods";

pub struct Floor {
    home: tempfile::TempDir,
    search_path: String,
    children: Vec<Child>,
    client: reqwest::Client,
    server: String,
    token: String,
}

impl Floor {
    /// `search_path` leads to etcd and the Kubernetes servers.
    pub async fn start(search_path: &str) -> Self {
        let keys = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let trusted = reqwest::Certificate::from_der(keys.cert.der()).unwrap();
        let [port, store, peer] = free_ports();
        let mut floor = Self {
            home: tempfile::tempdir().unwrap(),
            search_path: search_path.into(),
            children: vec![],
            client: reqwest::Client::builder()
                .tls_certs_only([trusted])
                .no_proxy()
                .build()
                .unwrap(),
            server: format!("https://127.0.0.1:{port}"),
            token: std::iter::repeat_with(fastrand::alphanumeric)
                .take(32)
                .collect(),
        };
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": {"server": floor.server, "certificate-authority": "cert"}}],
            "users": [{"name": "c", "user": {"token": floor.token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "current-context": "c",
        });
        let write = |home: &Path, name: &str, content: String| {
            std::fs::write(home.join(name), content).unwrap()
        };
        write(floor.home.path(), "cert", keys.cert.pem());
        write(floor.home.path(), "key", keys.signing_key.serialize_pem());
        write(
            floor.home.path(),
            "tokens",
            format!("{},floor,floor,system:masters", floor.token),
        );
        write(floor.home.path(), "kubeconfig", kubeconfig.to_string());

        let etcd = format!("http://127.0.0.1:{store}");
        floor.spawn(&format!(
            "etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls=http://127.0.0.1:{peer}
             --unsafe-no-fsync --heartbeat-interval=10 --election-timeout=50"
        ));
        until(10, async || {
            TcpStream::connect(("127.0.0.1", store)).is_ok()
        })
        .await;
        floor.spawn(&format!(
            "kube-apiserver --etcd-servers={etcd} --secure-port={port} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --tls-cert-file=cert --tls-private-key-file=key --service-account-key-file=cert --service-account-signing-key-file=key
             --service-account-issuer=https://127.0.0.1 --token-auth-file=tokens --authorization-mode=RBAC
             --service-cluster-ip-range=10.96.0.0/24 --endpoint-reconciler-type=none --enable-priority-and-fairness=false"
        ));
        until(20, async || {
            floor
                .send(Method::GET, "/readyz", Value::Null)
                .await
                .is_some()
        })
        .await;
        let client = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=5000 --kube-api-burst=5000";
        let controllers = "daemonset,deployment,replicaset,job,serviceaccount,namespace,garbagecollector,resourcequota,taint-eviction-controller";
        floor.spawn(&format!(
            "kube-controller-manager {client} --controllers={controllers}"
        ));
        floor.spawn(&format!("kube-scheduler {client}"));
        floor
    }

    /// Adds tainted nodes and DaemonSets for them, and returns when every pod is bound.
    pub async fn place(&self, pool: &str, nodes: usize, sets: usize) {
        for index in 0..nodes {
            let (name, room) = (
                format!("{pool}-{index}"),
                json!({"cpu": "16", "memory": "64Gi", "pods": "110"}),
            );
            let node = json!({"metadata": {"name": name, "labels": {"pool": pool}}, "status": {"capacity": room, "allocatable": room}});
            self.send(Method::POST, "/api/v1/nodes", node)
                .await
                .unwrap();
            let taints = json!({"spec": {"taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]}});
            self.send(Method::PATCH, &format!("/api/v1/nodes/{name}"), taints)
                .await
                .unwrap();
        }
        for index in 0..sets {
            self.send(Method::POST, SETS, crate::daemon_set(pool, index))
                .await
                .unwrap();
        }
        let pause = if nodes < 10 { 10 } else { 250 };
        for index in 0..sets {
            let path = format!("{SETS}/{pool}-{index}");
            until(pause, async || {
                self.get(&path).await["status"]["currentNumberScheduled"] == nodes
            })
            .await;
        }
        until(pause, async || {
            self.get(&format!("{PODS}?fieldSelector=spec.nodeName%3D&limit=1"))
                .await["items"][0]
                .is_null()
        })
        .await;
    }

    pub async fn clear(&self) {
        self.send(Method::DELETE, SETS, json!({})).await.unwrap();
        self.send(Method::DELETE, "/api/v1/nodes", json!({}))
            .await
            .unwrap();
        let is_empty = async || {
            self.send(Method::DELETE, PODS, json!({"gracePeriodSeconds": 0}))
                .await;
            self.get(PODS).await["items"][0].is_null()
        };
        until(10, is_empty).await;
    }

    async fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, Value::Null).await.unwrap()
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Option<Value> {
        let format = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self
            .client
            .request(method, format!("{}{path}", self.server))
            .bearer_auth(&self.token);
        let request = if body.is_null() {
            request
        } else {
            request
                .header("content-type", format)
                .body(body.to_string())
        };
        let reply = request
            .send()
            .await
            .ok()?
            .error_for_status()
            .ok()?
            .bytes()
            .await
            .ok()?;
        Some(serde_json::from_slice(&reply).unwrap_or_default())
    }

    fn spawn(&mut self, line: &str) {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .env("PATH", &self.search_path)
            .current_dir(&self.home);
        self.children.push(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn free_ports() -> [u16; 3] {
    [(); 3]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .each_ref()
        .map(|held| held.local_addr().unwrap().port())
}

async fn until(pause_millis: u64, holds: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(
            started.elapsed() < Duration::from_secs(600),
            "the bare control plane made no progress"
        );
        tokio::time::sleep(Duration::from_millis(pause_millis)).await;
    }
}
