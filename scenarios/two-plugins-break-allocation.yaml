apiVersion: landfall/v1
kind: Scenario
name: two-plugins-break-allocation
description: >
  A kubelet keeps the devices of whichever plugin listed them last, but allocates through whichever
  registered last. After GKE's plugin lists its devices again, as it does on any change of health, its
  nvidia0 reaches the operator's plugin, which knows only GPU-<uuid>, and the pod fails.
bug: https://github.com/NVIDIA/aicr/issues/1755
tags: [gpu-operator, gke, advertisers]
requires: [kubelet]

cluster:
  nodes:
    - name: pool
      gpus: 2
      taints: ["nvidia.com/gpu=present:NoSchedule"]
      labels:
        cloud.google.com/gke-accelerator: nvidia-l4
        gke-no-default-nvidia-gpu-device-plugin: "${{ optOut }}"
        nvidia.com/gpu.deploy.device-plugin: "true"

steps:
  - apply: {files: ../manifests/gke/device-plugin.yaml}
  - apply: {files: ../manifests/operands/default.yaml, namespace: gpu-operator}
  # So far, two plugins do no visible harm.
  - expect:
      - allocates: {}
  - refreshDevices: {workloads: kube-system/ds/nvidia-gpu-device-plugin}
  - expect:
      - allocates: {remediation: Label the node pool gke-no-default-nvidia-gpu-device-plugin=true.}

variants:
  - {name: broken, vars: {optOut: "false"}, reproduces: {reason: AllocationFailed, node: pool}}
  - {name: fixed, vars: {optOut: "true"}}
