#!/bin/sh
# Starts the agent in the control plane's container, and waits until its socket exists.
#
# The arguments are the path of the socket, and then the agent's command.
set -eu
socket=$1
shift
systemd-run --quiet --unit landfall-relay -- "$@"
until [ -S "$socket" ]; do
    systemctl is-active --quiet landfall-relay || { journalctl --unit landfall-relay >&2; exit 1; }
    sleep 0.02
done
