apiVersion: landfall/v1
kind: Scenario
name: nfd-device-id-removes-operands
description: >
  Adding the device ID to NFD's PCI labels renames the label that marks a GPU node, and the operator takes
  its running operands away.
bug: https://github.com/NVIDIA/gpu-operator/issues/1469
tags: [library]

vars:
  stack: [ds/nvidia-driver-daemonset, ds/nvidia-device-plugin-daemonset]

cluster:
  nodes:
    - {name: pool, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}

steps:
  - gpuOperator: {version: v26.3.3, clusterPolicy: {}}
  - expect:
      - scheduled: {workloads: "${{ stack }}", nodes: pool, ready: true}
  # What NFD does once `deviceLabelFields` is [vendor, device].
  - node: {nodes: pool, label: "${{ relabel }}"}
  - expect:
      - undisturbed: {workloads: "${{ stack }}"}

variants:
  - name: broken
    vars:
      relabel: [feature.node.kubernetes.io/pci-10de_20b0.present=true, feature.node.kubernetes.io/pci-10de.present-]
    reproduces:
      - {reason: Disrupted, workload: ds/nvidia-driver-daemonset, node: pool}
      - {reason: Disrupted, workload: ds/nvidia-device-plugin-daemonset, node: pool}
  # A NodeFeatureRule keeps the vendor's label, whatever the shared setting says.
  - name: fixed
    vars: {relabel: [feature.node.kubernetes.io/pci-10de_20b0.present=true]}
