apiVersion: landfall/v1
kind: Scenario
name: a-users-selector-overwrites-the-operators
description: >
  As proposed, `daemonsets.nodeSelector` is merged over each operand's own. A deploy label in it then puts
  the plugin on exactly the nodes that opted out. The review asks that those labels stay the operator's.
bug: https://github.com/NVIDIA/gpu-operator/pull/2645
tags: [gpu-operator, placement]

cluster:
  nodes:
    - name: ordinary
      gpus: 1
      labels: &pool {feature.node.kubernetes.io/pci-10de.present: "true", pool: training}
    - {name: opted-out, gpus: 1, labels: {<<: *pool, nvidia.com/gpu.deploy.device-plugin: "false"}}
    - {name: other-pool, gpus: 1, labels: {<<: *pool, pool: inference}}

steps:
  - gpuOperator:
      version: v26.7.0
      daemonsetsNodeSelector: "${{ merge }}"
      clusterPolicy:
        daemonsets:
          nodeSelector: {pool: training, nvidia.com/gpu.deploy.device-plugin: "false"}
  - expect:
      - scheduled: {workloads: ds/nvidia-device-plugin-daemonset, nodes: ordinary, only: true}

variants:
  - name: broken
    vars: {merge: overwrites}
    reproduces:
      - {reason: UnexpectedPod, workload: ds/nvidia-device-plugin-daemonset, node: opted-out}
      - {reason: SelectorMismatch, workload: ds/nvidia-device-plugin-daemonset, node: ordinary}
  - name: fixed
    vars: {merge: protected}
