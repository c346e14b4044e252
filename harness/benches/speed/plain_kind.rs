//! The baseline for the kind backend: the same nodes and DaemonSets, by kind and kubectl alone.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::{NODES, SETS, daemon_set};

/// kind runs through Landfall's shim here too, so that it leaves the host's kernel settings alone.
const SCRIPT: &str = r#"
export LANDFALL_DOCKER="$(command -v docker)" LANDFALL_LABEL=landfall.workspace="$PWD" KUBECONFIG="$PWD/kubeconfig"
export LANDFALL_BOOT="$(cat boot.sh; echo "exec $(docker inspect --format '{{join .Config.Entrypoint " "}}' "$IMAGE")")"
export LANDFALL_REDUCED="$(docker run --rm --privileged --entrypoint true "$IMAGE" 2>/dev/null || echo yes)"
export PATH="$PWD:$PATH" KUBECACHEDIR="$PWD/cache" KIND_EXPERIMENTAL_DOCKER_NETWORK="$NAME"
trap 'kind delete cluster --name "$NAME"; docker network rm "$NAME"' EXIT
docker network create "$NAME"
kind create cluster --name "$NAME" --image "$IMAGE" --config kind.json
pause=$(docker exec "$NAME-worker" ctr --namespace k8s.io images list --quiet | grep -m 1 /pause:)
kubectl wait nodes --all --for condition=Ready --timeout 5m
sed "s|example.com/operand:1|$pause|g" sets.json | kubectl apply --filename -
kubectl rollout status daemonsets --timeout 5m
"#;

pub fn seconds(search_path: &str, image: &str) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let write =
        |name: &str, content: &str| std::fs::write(folder.path().join(name), content).unwrap();
    let taint = json!({"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"});
    let join = json!({"kind": "JoinConfiguration", "nodeRegistration": {"taints": [taint]}});
    let mounts = json!([{"hostPath": folder.path().join("cni.json"), "containerPath": "/etc/cni/net.d/00.conflist"}]);
    let worker = json!({"role": "worker", "labels": {"pool": "gpu"}, "kubeadmConfigPatches": [join.to_string()], "extraMounts": mounts});
    let nodes: Value = [json!({"role": "control-plane", "extraMounts": mounts})]
        .into_iter()
        .chain(std::iter::repeat_n(worker, NODES))
        .collect();
    let networking = json!({"disableDefaultCNI": true, "kubeProxyMode": "none"});
    write(
        "kind.json",
        &json!({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "networking": networking, "nodes": nodes})
            .to_string(),
    );
    let network = json!({"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.245.0.0/24"}});
    write(
        "cni.json",
        &json!({"cniVersion": "0.4.0", "name": "plain", "plugins": [network]}).to_string(),
    );
    write(
        "sets.json",
        &(0..SETS)
            .map(|index| daemon_set("gpu", index).to_string())
            .collect::<Vec<_>>()
            .join("\n"),
    );
    write(
        "boot.sh",
        include_str!("../../src/provision/kind/scripts/boot.sh"),
    );
    write(
        "docker",
        include_str!("../../src/provision/kind/scripts/docker.sh"),
    );
    std::fs::set_permissions(
        folder.path().join("docker"),
        PermissionsExt::from_mode(0o700),
    )
    .unwrap();

    let (name, started) = (format!("plain-{:08x}", fastrand::u32(..)), Instant::now());
    let mut shell = Command::new("/bin/sh");
    let output = shell
        .args(["-ec", SCRIPT])
        .current_dir(&folder)
        .envs([("PATH", search_path), ("IMAGE", image), ("NAME", &name)])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    started.elapsed().as_secs_f64()
}
