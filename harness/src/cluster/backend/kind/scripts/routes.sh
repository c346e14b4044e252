#!/bin/sh
# Routes each worker's subnet of pods to that worker.
#
# The arguments are this container's own address, and then every worker's.
set -eu
own=$1
shift
number=0
for address; do
    [ "$address" = "$own" ] || ip route replace "10.245.$((number * 4)).0/22" via "$address"
    number=$((number + 1))
done
