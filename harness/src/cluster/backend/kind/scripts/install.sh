#!/bin/sh
# Prepares a worker container to act as any node, and prints the name of the pause image.
#
# The arguments are the worker's index and the API server's address.
# Standard input is the kubeconfig with which the agent reaches the API server.
set -eu
home=/var/lib/landfall
number=$1 server=$2
(umask 077 && cat >$home/upstream.kubeconfig)
systemctl stop kubelet

mkdir -p /etc/systemd/system/kubelet.service.d /etc/cni/net.d
printf '[Service]\nExecStart=\nExecStart=/bin/sh %s/kubelet.sh\n' $home >/etc/systemd/system/kubelet.service.d/zz-landfall.conf
printf '[Service]\nExecStart=/bin/sh %s/agent.sh\nKillSignal=SIGKILL\n' $home >/etc/systemd/system/landfall-agent.service
systemctl daemon-reload

# Set up a pod network that needs no CNI or kube-proxy pods: a subnet for each worker, which
# routes.sh connects, and the API server at its usual Service address.
cat >/etc/cni/net.d/00-landfall.conflist <<END
{"cniVersion": "0.4.0", "name": "landfall", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
 "dataDir": "/run/landfall-addresses", "subnet": "10.245.$((number * 4)).0/22", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
iptables -t nat -A POSTROUTING -s 10.245.0.0/16 ! -d 10.245.0.0/16 -j MASQUERADE
for chain in PREROUTING OUTPUT; do
    iptables -t nat -A $chain -p tcp -d 10.96.0.1 --dport 443 -j DNAT --to-destination "$server"
done

ctr --namespace k8s.io images list --quiet | grep -m 1 '/pause:'
