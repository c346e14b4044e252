apiVersion: landfall/v1
kind: Scenario
name: nfd-finds-gpus-on-the-control-plane
description: >
  No node starts with a GPU label. NFD finds the host's GPUs on nvkind's control plane too, the operator
  labels it in turn, and a blanket toleration lets the operands follow.
bug: https://github.com/NVIDIA/aicr/issues/982
tags: [gpu-operator, helm, placement]

cluster:
  profile: nvkind
  nodes:
    - {name: control-plane, role: control-plane, gpus: 1}
    - {name: worker, gpus: 1}

steps:
  - helm:
      chart: ../../manifests/charts/gpu-operator
      namespace: gpu-operator
      values: {daemonsets: {tolerations: "${{ tolerations }}"}}
  - gpuOperator: {version: v25.10.1}
  - expect:
      - nodeLabel: {nodes: all, rule: "!nvidia.com/gpu.present"}
  - apply: {files: ../../manifests/library/nfd-worker.yaml, namespace: gpu-operator}
  # The control plane is labelled with the fix too. Only its taint keeps the operands away.
  - expect:
      - nodeLabel: {nodes: all, rule: nvidia.com/gpu.deploy.device-plugin=true}
      - notScheduled: {workloads: operands, nodes: control-plane}
      - singleAdvertiser: {nodes: worker, by: ds/nvidia-device-plugin-daemonset}

variants:
  - name: broken
    vars: {tolerations: [{operator: Exists}]}
    reproduces:
      - {reason: UnexpectedPod, workload: ds/nvidia-*, node: control-plane}
      - {reason: UnexpectedPod, workload: ds/gpu-feature-discovery, node: control-plane}
  - name: fixed
    vars: {tolerations: []}
