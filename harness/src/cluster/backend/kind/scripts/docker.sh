#!/bin/sh
# A shim that kind finds on its PATH instead of docker. It rewrites the arguments, because kind's
# config can't set the labels, entrypoint or privileges of a node container. docker.rs sets the
# LANDFALL_ variables.
verb=$1
shift
count=$#
for word; do
    shift
    count=$((count - 1))
    if [ "$word" = --privileged ] && [ -n "$LANDFALL_REDUCED" ]; then
        # This daemon can't grant every capability, so ask for those that it has.
        [ "$verb" != run ] || set -- "$@" --cap-add ALL --cap-drop SYS_RESOURCE --security-opt systempaths=unconfined \
            --device-cgroup-rule 'a *:* rwm' --device /dev/kmsg --env LANDFALL_REDUCED
    elif [ "$verb" = run ] && [ "$count" = 0 ]; then
        # The last argument is the image, so more options go in before it. The proxy variables are
        # cleared, or the API server would ask its egress for the proxy instead of for a webhook.
        set -- "$@" --env HTTP_PROXY= --env HTTPS_PROXY= --env http_proxy= --env https_proxy=
        set -- "$@" --label "$LANDFALL_LABEL" --entrypoint /bin/sh "$word" -c "$LANDFALL_BOOT"
    else
        set -- "$@" "$word"
    fi
done
exec "$LANDFALL_DOCKER" "$verb" "$@"
