apiVersion: landfall/v1
kind: Scenario
name: vgpu-device-manager-from-a-raw-policy
description: "With `daemonsets: {}`, as OLM installs it, one operand has no toleration for the GPU taint."
bug: https://github.com/NVIDIA/gpu-operator/issues/2717
tags: [gpu-operator, placement]

cluster: ../../clusters/vgpu.yaml

steps:
  - gpuOperator:
      version: "${{ version }}"
      clusterPolicy:
        daemonsets: {}
        sandboxWorkloads: {enabled: true}
        vgpuManager: {enabled: true}
        vgpuDeviceManager: {enabled: true}
  - expect:
      - scheduled: {workloads: operands, nodes: selected}

variants:
  - name: broken
    vars: {version: v26.3.3}
    reproduces: {reason: UntoleratedTaint, workload: ds/nvidia-vgpu-device-manager, node: vgpu}
  - name: fixed
    vars: {version: v26.7.0}
---
apiVersion: landfall/v1
kind: Scenario
name: empty-tolerations-bring-on-the-vgpu-bug
description: >
  Helm's default toleration hides the missing one. `tolerations: []`, which keeps operands off the control
  plane, takes that cover away.
bug: https://github.com/NVIDIA/gpu-operator/issues/2717
tags: [gpu-operator, helm, placement]

vars: {version: v26.3.3, daemonsets: {tolerations: []}}

cluster: ../../clusters/vgpu.yaml

steps:
  - helm:
      chart: ../../manifests/charts/gpu-operator
      namespace: gpu-operator
      values: {daemonsets: "${{ daemonsets }}", sandboxWorkloads: {enabled: true}, vgpuManager: {enabled: true}}
  - gpuOperator: {version: "${{ version }}"}
  - expect:
      - scheduled: {workloads: operands, nodes: selected}

variants:
  - name: hidden-by-the-default
    vars: {daemonsets: {}}
  - name: broken
    reproduces: {reason: UntoleratedTaint, workload: ds/nvidia-vgpu-device-manager, node: vgpu}
  - name: fixed
    vars: {version: v26.7.0}
