apiVersion: landfall/v1
kind: Scenario
name: vgpu-manager-on-tainted-node
description: >
  The vGPU device manager lacks the toleration that its siblings have. On tainted nodes it wants no
  pods, so there is no event to see and every health check stays green.
bug: https://github.com/NVIDIA/gpu-operator/issues/2717
tags: [gpu-operator, placement]

cluster:
  nodes:
    - {name: control-plane, role: control-plane}
    - name: vgpu
      count: 2
      gpus: 4
      taints: ["nvidia.com/gpu=present:NoSchedule"]
      labels:
        nvidia.com/gpu.deploy.vgpu-manager: "true"
        nvidia.com/gpu.deploy.vgpu-device-manager: "true"

steps:
  - apply:
      namespace: gpu-operator
      files: [../manifests/vgpu/manager.yaml, "../manifests/vgpu/device-manager-${{ release }}.yaml"]
  - expect:
      - scheduled: {workloads: operands, nodes: vgpu, only: true, ready: true}

variants:
  - name: broken
    vars: {release: v26.3.3}
    reproduces: {reason: UntoleratedTaint, workload: ds/nvidia-vgpu-device-manager, node: vgpu}
  - name: fixed
    vars: {release: v26.7.0}
