#!/bin/sh
# Stops the node that a worker container acts as. It stops the kubelet and the agent, kills all
# containers, and deletes the kubelet's state, including what it knows of devices.
set -eu
systemctl stop kubelet landfall-agent
while true; do
    tasks=$(ctr --namespace k8s.io tasks list)
    running=$(echo "$tasks" | sed -En 's/^\S+ +([0-9]+) +(RUNNING|CREATED|PAUSED).*/\1/p')
    [ -n "$running" ] || break
    for process in $running; do kill -s KILL "$process" 2>/dev/null || true; done
done
rm -rf /var/lib/landfall/node /var/lib/kubelet/device-plugins/* /var/lib/kubelet/pki/kubelet.* /var/lib/kubelet/*_state
