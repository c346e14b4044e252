//! The baseline for the kind backend. It sets up the same nodes and DaemonSets as the default
//! scenario, using only kind and kubectl.

use std::fs::{self, Permissions};
use std::iter;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::landfall::{DAEMON_SET_COUNT, NODE_COUNT, daemon_set};

const BOOT_SCRIPT: &str = include_str!("../../src/cluster/backend/kind/scripts/boot.sh");
const DOCKER_SHIM: &str = include_str!("../../src/cluster/backend/kind/scripts/docker.sh");

/// Creates a cluster, waits until the DaemonSets have rolled out, and deletes the cluster.
///
/// kind runs through Landfall's Docker shim here too, so that it leaves the host's kernel settings
/// alone.
const BASELINE_SCRIPT: &str = "
export LANDFALL_DOCKER=\"$(command -v docker)\" LANDFALL_LABEL=landfall.workspace=\"$PWD\" \
    KUBECONFIG=\"$PWD/kubeconfig\"
export LANDFALL_BOOT=\"$(cat boot.sh; \
    echo \"exec $(docker inspect --format '{{join .Config.Entrypoint \" \"}}' \"$IMAGE\")\")\"
export LANDFALL_REDUCED=\"$(docker run --rm --privileged --entrypoint true \"$IMAGE\" \
    2>/dev/null || echo yes)\"
export PATH=\"$PWD:$PATH\" KUBECACHEDIR=\"$PWD/cache\" KIND_EXPERIMENTAL_DOCKER_NETWORK=\"$NAME\"
trap 'kind delete cluster --name \"$NAME\"; docker network rm \"$NAME\"' EXIT
docker network create \"$NAME\"
kind create cluster --name \"$NAME\" --image \"$IMAGE\" --config kind.json
pause=$(docker exec \"$NAME-worker\" ctr --namespace k8s.io images list --quiet | grep -m 1 /pause:)
kubectl wait nodes --all --for condition=Ready --timeout 5m
sed \"s|example.com/operand:1|$pause|g\" sets.json | kubectl apply --filename -
kubectl rollout status daemonsets --timeout 5m
";

/// Returns the configuration of a kind cluster with tainted workers, whose nodes all mount the CNI
/// configuration at `cni_path`.
fn kind_config(cni_path: &Path) -> Value {
    let mounts = json!([{"hostPath": cni_path, "containerPath": "/etc/cni/net.d/00.conflist"}]);
    let taint = json!({"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"});
    let join_config = json!({"kind": "JoinConfiguration", "nodeRegistration": {"taints": [taint]}});
    let worker = json!({
        "role": "worker",
        "labels": {"pool": "gpu"},
        "kubeadmConfigPatches": [join_config.to_string()],
        "extraMounts": mounts,
    });

    let mut nodes = vec![json!({"role": "control-plane", "extraMounts": mounts})];
    nodes.extend(iter::repeat_n(worker, NODE_COUNT));

    json!({
        "kind": "Cluster",
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "networking": {"disableDefaultCNI": true, "kubeProxyMode": "none"},
        "nodes": nodes,
    })
}

/// Writes the files that [`BASELINE_SCRIPT`] reads.
fn write_inputs(folder: &Path) {
    let write = |name: &str, content: &str| fs::write(folder.join(name), content).unwrap();

    write(
        "kind.json",
        &kind_config(&folder.join("cni.json")).to_string(),
    );

    let cni_config = json!({
        "cniVersion": "0.4.0",
        "name": "plain",
        "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.245.0.0/24"}}],
    });
    write("cni.json", &cni_config.to_string());

    let daemon_sets: Vec<String> = (0..DAEMON_SET_COUNT)
        .map(|index| daemon_set("gpu", index).to_string())
        .collect();
    write("sets.json", &daemon_sets.join("\n"));

    write("boot.sh", BOOT_SCRIPT);
    write("docker", DOCKER_SHIM);
    fs::set_permissions(folder.join("docker"), Permissions::from_mode(0o700)).unwrap();
}

/// Runs the baseline once with the node image `image`, and returns the seconds that it took.
/// `search_path` is a `PATH` that has kind, kubectl and Docker.
pub fn measure_seconds(search_path: &str, image: &str) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    write_inputs(folder.path());
    let cluster_name = format!("plain-{:08x}", fastrand::u32(..));

    let started = Instant::now();
    let output = Command::new("/bin/sh")
        .args(["-ec", BASELINE_SCRIPT])
        .current_dir(&folder)
        .env("PATH", search_path)
        .env("IMAGE", image)
        .env("NAME", cluster_name)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    started.elapsed().as_secs_f64()
}
