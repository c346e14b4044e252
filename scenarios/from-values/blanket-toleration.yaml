apiVersion: landfall/v1
kind: Scenario
name: affinity-does-not-keep-operands-off-the-control-plane
description: >
  The values tolerate every taint and rely on an affinity for each operand, which the chart drops.
  An empty list of tolerations leaves each operand its own, for the GPU taint alone.
bug: https://github.com/NVIDIA/aicr/issues/982
tags: [gpu-operator, helm, placement]

vars:
  workersOnly:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]

cluster: ../../clusters/nvkind-discovered.yaml

steps:
  - helm: {chart: ../../manifests/charts/gpu-operator, namespace: gpu-operator, values: "${{ values }}"}
  - gpuOperator: {version: v25.10.1}
  - expect:
      - valuesConsumed: {}
      - notScheduled: {workloads: operands, nodes: control-plane}
      - singleAdvertiser: {}

variants:
  - name: broken
    vars:
      values:
        daemonsets: {tolerations: [{operator: Exists}]}
        devicePlugin: "${{ workersOnly }}"
        dcgmExporter: "${{ workersOnly }}"
        gfd: "${{ workersOnly }}"
        validator: "${{ workersOnly }}"
    reproduces: [DroppedValue, {reason: UnexpectedPod, node: control-plane}]
  - name: fixed
    vars: {values: {daemonsets: {tolerations: []}}}
