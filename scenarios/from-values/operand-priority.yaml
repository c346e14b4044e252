apiVersion: landfall/v1
kind: Scenario
name: every-operand-has-a-priority-class
description: >
  An install from a catalogue gets none of Helm's defaults, so each operand has only the priority class of its own
  manifest. Up to v26.3.3, that of the vGPU device manager has none.
bug: https://github.com/NVIDIA/gpu-operator/issues/2709
tags: [gpu-operator]

cluster:
  nodes:
    - name: vgpu
      gpus: 4
      labels: {feature.node.kubernetes.io/pci-10de.present: "true", nvidia.com/gpu.workload.config: vm-vgpu}

steps:
  - gpuOperator:
      version: "${{ release }}"
      clusterPolicy:
        daemonsets: {}
        sandboxWorkloads: {enabled: true}
        vgpuManager: {enabled: true}
        vgpuDeviceManager: {enabled: true}
  - expect:
      - each:
          workloads: operands
          match: {spec: {template: {spec: {priorityClassName: system-node-critical}}}}

variants:
  - name: broken
    vars: {release: v26.3.3}
    reproduces: {reason: Mismatch, workload: ds/nvidia-vgpu-device-manager}
  - name: fixed
    vars: {release: v26.7.0}
