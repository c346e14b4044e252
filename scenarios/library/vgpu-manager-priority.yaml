apiVersion: landfall/v1
kind: Scenario
name: vgpu-manager-priority
description: >
  The vGPU device manager has no priority class, which does no harm on a node with no CPU left, as it
  requests none, but keeps it off a node with no room for another pod.
bug: https://github.com/NVIDIA/gpu-operator/issues/2709
tags: [library]

vars: {version: v26.3.3, daemonsets: {}, pods: 2}

cluster:
  nodes:
    - name: full
      gpus: 1
      cpu: 2
      pods: "${{ pods }}"
      labels: {feature.node.kubernetes.io/pci-10de.present: "true", nvidia.com/gpu.workload.config: vm-vgpu}

steps:
  - apply:
      objects:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: tenant}
          spec:
            replicas: 2
            selector: {matchLabels: {app: tenant}}
            template:
              metadata: {labels: {app: tenant}}
              spec:
                containers:
                  - {name: tenant, image: registry.example.com/tenant, resources: {requests: {cpu: 1}}}
  - expect:
      - scheduled: {workloads: deploy/tenant, nodes: full, ready: true}
  - gpuOperator:
      version: "${{ version }}"
      clusterPolicy:
        daemonsets: "${{ daemonsets }}"
        sandboxWorkloads: {enabled: true}
        vgpuDeviceManager: {enabled: true}
  - expect:
      - scheduled: {workloads: [ds/nvidia-vgpu-device-manager, ds/nvidia-sandbox-validator], nodes: full}

variants:
  # The case in the report.
  - name: binds-with-no-cpu-left
    vars: {pods: 110}
  - name: broken
    reproduces: {reason: Unschedulable, workload: ds/nvidia-vgpu-device-manager, node: full}
  - name: hidden-by-helms-default
    vars: {daemonsets: {priorityClassName: system-node-critical}}
  - name: fixed
    vars: {version: v26.7.0}
