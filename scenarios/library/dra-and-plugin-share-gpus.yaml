apiVersion: landfall/v1
kind: Scenario
name: dra-and-plugin-share-gpus
description: >
  The DRA driver and the device plugin each offer every GPU of a node, so the scheduler can hand one GPU out
  twice.
bug: https://github.com/NVIDIA/aicr/issues/1327
tags: [library]

vars:
  computeDomains: {name: compute-domains, image: registry.example.com/dra-driver-nvidia-gpu}
  # The driver's chart adds this container if `resources.gpus.enabled` is set.
  gpus: {name: gpus, image: registry.example.com/dra-driver-nvidia-gpu}
  containers: ["${{ computeDomains }}", "${{ gpus }}"]
  devicePlugin: true
  owner: ds/device-plugin

cluster:
  kubernetes: "1.34"
  nodes:
    - {name: pool, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}

steps:
  - apply: {files: ../../manifests/library/device-plugin.yaml, namespace: gpu-operator}
    when: "${{ devicePlugin }}"
  - apply:
      namespace: dra
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: dra-kubelet-plugin}
          spec:
            selector: {matchLabels: {app: dra-kubelet-plugin}}
            template:
              metadata: {labels: {app: dra-kubelet-plugin}}
              spec:
                containers: "${{ containers }}"
  - expect:
      - scheduled: {workloads: ds/dra-kubelet-plugin, nodes: pool}
      - singleAdvertiser: {by: "${{ owner }}"}

variants:
  - name: broken
    reproduces: {reason: MultipleAdvertisers, workload: ds/dra-kubelet-plugin, node: pool}
  - name: fixed
    vars: {containers: ["${{ computeDomains }}"]}
  - name: fixed-by-leaving-it-to-dra
    vars: {devicePlugin: false, owner: ds/dra-kubelet-plugin}
