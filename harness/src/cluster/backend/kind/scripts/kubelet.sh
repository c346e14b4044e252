#!/bin/sh
# shellcheck disable=SC2154  # The variables come from the node's `settings`.
# Starts the kubelet in a mount namespace that shows the CPUs and memory of the scenario's node.
set -eu
home=/var/lib/landfall
[ $# = 1 ] || exec unshare --mount --propagation unchanged /bin/sh "$0" unshared
# shellcheck disable=SC1091
. $home/node/settings

# Only these two trees become private, so that volumes mounted by the kubelet reach containerd.
mount --make-rprivate /sys
mount --make-rprivate /proc
sed "s/^MemTotal:.*/MemTotal: $memory_kib kB/" /proc/meminfo >$home/node/meminfo
mount --bind $home/node/meminfo /proc/meminfo
[ ! -d /sys/devices/system/node ] || mount -t tmpfs none /sys/devices/system/node
mount -t tmpfs none /sys/devices/system/cpu
cd /sys/devices/system/cpu
echo "0-$((cores - 1))" >online
seq -f 'cpu%g/topology' 0 $((cores - 1)) | xargs mkdir -p
for core in $(seq 0 $((cores - 1))); do
    echo "$core" >"cpu$core/topology/core_id"
    echo 0 >"cpu$core/topology/physical_package_id"
done
cd /

exec kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=$home/kubelet.kubeconfig --rotate-certificates=false \
    --container-runtime-endpoint=unix:///run/containerd/containerd.sock --hostname-override="$name" --node-ip="$address" \
    --max-pods="$pods" --system-reserved="cpu=${spare_millicores}m" --node-status-update-frequency=300ms \
    --kube-api-qps=1000 --kube-api-burst=1000
