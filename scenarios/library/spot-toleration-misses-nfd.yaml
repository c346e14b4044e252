apiVersion: landfall/v1
kind: Scenario
name: spot-toleration-misses-nfd
description: >
  A toleration for AKS spot nodes in `daemonsets.tolerations` does not reach the NFD subchart, and it
  replaces the operands' toleration for the GPU taint.
bug: https://github.com/NVIDIA/gpu-operator/issues/577
tags: [library]

vars:
  spot: {key: kubernetes.azure.com/scalesetpriority, operator: Equal, value: spot, effect: NoSchedule}
  both: ["${{ spot }}", {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

cluster:
  profile: aks
  nodes:
    - {name: spot, gpus: 1, taints: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]}
    - {name: regular, gpus: 1, taints: ["nvidia.com/gpu=present:NoSchedule"]}

steps:
  - helm: {chart: ../../manifests/library/nfd-subchart, namespace: gpu-operator, values: "${{ values }}"}
  - expect:
      - scheduled: {workloads: [ds/nfd-worker, ds/device-plugin], nodes: gpu}

variants:
  - name: broken
    vars:
      values:
        daemonsets: {tolerations: ["${{ spot }}"]}
    reproduces:
      - {reason: UntoleratedTaint, workload: ds/nfd-worker, node: spot}
      - {reason: SelectorMismatch, workload: ds/nfd-worker, node: spot}
      - {reason: UntoleratedTaint, workload: ds/device-plugin, node: regular}
  - name: default-still-replaced
    vars:
      values:
        daemonsets: {tolerations: ["${{ spot }}"]}
        node-feature-discovery: {worker: {tolerations: "${{ both }}"}}
    reproduces: {reason: UntoleratedTaint, workload: ds/device-plugin, node: regular}
  - name: fixed
    vars:
      values:
        daemonsets: {tolerations: "${{ both }}"}
        node-feature-discovery: {worker: {tolerations: "${{ both }}"}}
