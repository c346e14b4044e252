apiVersion: landfall/v1
kind: Scenario
name: startup-taint-never-lifts
description: >
  A new node is tainted until its tuning pod has finished, so a tuning pod that fails keeps the device
  plugin away for good.
bug: https://github.com/NVIDIA/aicr/issues/304
tags: [library]

cluster:
  nodes:
    - name: new
      gpus: 8
      taints: ["skyhook.nvidia.com=runtime-required:NoSchedule"]
      labels: {feature.node.kubernetes.io/pci-10de.present: "true"}

standIns:
  - {workloads: ds/tuner, behaves: "${{ tuner }}", removesTaint: skyhook.nvidia.com}

steps:
  - apply: {files: ../../manifests/library/device-plugin.yaml, namespace: gpu-operator}
  - expect:
      - notScheduled: {workloads: ds/device-plugin, nodes: new, because: UntoleratedTaint}
  - apply:
      namespace: skyhook
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: tuner}
          spec:
            selector: {matchLabels: {app: tuner}}
            template:
              metadata: {labels: {app: tuner}}
              spec:
                tolerations: [{key: skyhook.nvidia.com, operator: Exists}]
                containers: [{name: tuner, image: registry.example.com/tuner}]
  - expect:
      - scheduled: {workloads: ds/device-plugin, nodes: new}

variants:
  - name: broken
    vars: {tuner: fails}
    reproduces: {reason: UntoleratedTaint, workload: ds/tuner, node: new}
  - name: fixed
    vars: {tuner: succeeds}
