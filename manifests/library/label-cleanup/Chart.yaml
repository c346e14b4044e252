apiVersion: v2
name: label-cleanup
description: A ClusterPolicy, and a hook that can take the operator's labels off the nodes after an uninstall.
version: 0.1.0
