#!/bin/sh
# Checks whether the agent or the kubelet has stopped since the node was started. If so, it prints
# the name of the service, and then the last lines that the service logged before it exited.
set -eu
settings=/var/lib/landfall/node/settings
[ -e $settings ] || exit 0
for unit in landfall-agent kubelet; do
    if systemctl is-active --quiet $unit && [ "$(systemctl show --value --property NRestarts $unit)" = 0 ]; then
        continue
    fi
    echo $unit
    journalctl --unit $unit --output cat --since "@$(stat -c %Y $settings)" | tac |
        sed -n '/Main process exited/,$p' | head -n 12 | tac
    break
done
