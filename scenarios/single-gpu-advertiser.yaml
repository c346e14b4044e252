apiVersion: landfall/v1
kind: Scenario
name: single-gpu-advertiser
description: >
  GKE runs its own device plugin on every GPU node that has not opted out. With the operator's on as
  well, both register nvidia.com/gpu, and workloads fail now and then.
bug: https://github.com/NVIDIA/aicr/issues/1755
tags: [gpu-operator, gke, advertisers]

vars: {optOut: "true", operatorPlugin: "true", owner: ds/nvidia-device-plugin-daemonset}

cluster:
  nodes:
    - {name: system}
    - name: pool
      count: 2
      gpus: 4
      taints: ["nvidia.com/gpu=present:NoSchedule"]
      labels:
        cloud.google.com/gke-accelerator: nvidia-l4
        gke-no-default-nvidia-gpu-device-plugin: "${{ optOut }}"
        nvidia.com/gpu.deploy.device-plugin: "${{ operatorPlugin }}"
        nvidia.com/gpu.deploy.gpu-feature-discovery: "true"

steps:
  - apply:
      namespace: gpu-operator
      files: [../manifests/gke/device-plugin.yaml, ../manifests/operands/default.yaml]
  - expect:
      - singleAdvertiser:
          by: "${{ owner }}"
          remediation: >
            Label the node pool gke-no-default-nvidia-gpu-device-plugin=true, or set devicePlugin.enabled to false.
  - expect:
      - allocates: {}

variants:
  - name: broken
    vars: {optOut: "false"}
    reproduces: {reason: MultipleAdvertisers, workload: kube-system/ds/nvidia-gpu-device-plugin, node: pool}
  - name: fixed
  - name: fixed-by-leaving-it-to-gke
    vars: {optOut: "false", operatorPlugin: "false", owner: kube-system/ds/nvidia-gpu-device-plugin}
