#!/bin/sh
# Prepares a node container. It runs before the entrypoint of the node image.
set -eu

# systemd and the kubelet write kernel settings that the whole host shares. To protect the host,
# they get a read-only view, with private copies of the settings that the kubelet insists on.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 \
    kernel/keys/root_maxbytes=25000000 vm/overcommit_memory=1 vm/panic_on_oom=0; do
    copy=$(mktemp -p /run)
    echo "${setting#*=}" >"$copy"
    [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$copy" "/proc/sys/${setting%=*}"
done

# A container that runs without --privileged (see docker.sh) has read-only cgroups, and can't lower
# OOM scores.
if [ -n "${LANDFALL_REDUCED:-}" ]; then
    for hierarchy in $(findmnt --noheadings --raw --types cgroup,cgroup2 --output TARGET); do
        mount -o remount,bind,rw "$hierarchy"
    done
    sed -i 's/restrict_oom_score_adj = false/restrict_oom_score_adj = true/' /etc/containerd/config.toml
fi
