apiVersion: landfall/v1
kind: Scenario
name: nfd-restart-drops-labels
description: >
  A node loses its NFD labels for as long as the worker's pod is gone, which restarts the pods that select
  them and leaves no trace in the final state.
bug: https://github.com/kubernetes-sigs/node-feature-discovery/issues/1752
tags: [library]

cluster:
  nodes:
    - {name: pool, gpus: 1}

steps:
  - apply: {files: ../../manifests/library/device-plugin.yaml, namespace: nvidia}
  - apply: &nfd {files: ../../manifests/library/nfd-worker.yaml, namespace: nfd}
  - expect:
      - scheduled: {workloads: ds/device-plugin, nodes: pool, ready: true}
  # The restart is in two halves, so that the gap between them is certain.
  - delete: {workloads: ds/nfd-worker}
  # NFD's master does not run here. This is what it does when the node's NodeFeature goes with the worker's pod.
  - node: {nodes: pool, label: feature.node.kubernetes.io/pci-10de.present-}
    when: "${{ labelsGoWithThePod }}"
  - apply: *nfd
  - expect:
      - scheduled: {workloads: ds/device-plugin, nodes: pool, ready: true}
      - undisturbed: {workloads: ds/device-plugin}

variants:
  - name: broken
    vars: {labelsGoWithThePod: true}
    reproduces: {reason: Disrupted, workload: ds/device-plugin, node: pool}
  - name: fixed
    vars: {labelsGoWithThePod: false}
