apiVersion: landfall/v1
kind: Scenario
name: gke-and-the-operator-both-advertise
description: On GKE either the node pool opts out of the managed plugin, or the operator's is switched off.
bug: https://github.com/NVIDIA/aicr/issues/1755
tags: [gpu-operator, gke, helm, advertisers]

vars: {optOut: "false", operatorPlugin: true, owner: gpu-operator/ds/nvidia-device-plugin-daemonset}

cluster:
  nodes:
    - name: pool
      gpus: 4
      taints: ["nvidia.com/gpu=present:NoSchedule"]
      labels:
        cloud.google.com/gke-accelerator: nvidia-l4
        feature.node.kubernetes.io/pci-10de.present: "true"
        gke-no-default-nvidia-gpu-device-plugin: "${{ optOut }}"

steps:
  - apply: {files: ../../manifests/gke/device-plugin.yaml}
  - helm:
      chart: ../../manifests/charts/gpu-operator
      namespace: gpu-operator
      set: {devicePlugin.enabled: "${{ operatorPlugin }}", driver.enabled: false}
  - gpuOperator: {version: v26.3.3}
  - expect:
      - singleAdvertiser: {by: "${{ owner }}"}

variants:
  - name: broken
    reproduces: {reason: MultipleAdvertisers, workload: kube-system/ds/nvidia-gpu-device-plugin, node: pool}
  - name: fixed
    vars: {optOut: "true"}
  - name: fixed-by-leaving-it-to-gke
    vars: {operatorPlugin: false, owner: kube-system/ds/nvidia-gpu-device-plugin}
---
apiVersion: landfall/v1
kind: Scenario
name: gke-pools-are-checked-before-the-install
description: >
  Before the operator's plugin is deployed, every GPU node of every accelerator type must have opted out
  of GKE's. A cluster in which no GPU node can be found must not pass for that reason.
bug: https://github.com/NVIDIA/aicr/issues/1755
tags: [gpu-operator, gke, helm]

vars:
  gpuNodes: 1
  secondPool: &optedOut
    cloud.google.com/gke-accelerator: nvidia-h100-80gb
    feature.node.kubernetes.io/pci-10de.present: "true"
    gke-no-default-nvidia-gpu-device-plugin: "true"

cluster:
  nodes:
    - {name: system}
    - {name: l4, count: "${{ gpuNodes }}", gpus: 1, labels: {<<: *optedOut, cloud.google.com/gke-accelerator: nvidia-l4}}
    - {name: h100, count: "${{ gpuNodes }}", gpus: 8, labels: "${{ secondPool }}"}

steps:
  - apply: {files: ../../manifests/gke/device-plugin.yaml}
  - expect:
      - nodeLabel:
          nodes: {selector: cloud.google.com/gke-accelerator}
          rule: gke-no-default-nvidia-gpu-device-plugin=true
          remediation: Label every GPU node pool, or set devicePlugin.enabled to false.
  - helm: {chart: ../../manifests/charts/gpu-operator, namespace: gpu-operator, set: driver.enabled=false}
  - gpuOperator: {version: v26.3.3}
  - expect:
      - singleAdvertiser: {by: gpu-operator/ds/nvidia-device-plugin-daemonset}

variants:
  - name: broken
    vars: {secondPool: {cloud.google.com/gke-accelerator: nvidia-h100-80gb}}
    reproduces: {reason: LabelMissing, node: h100}
  - name: no-gpu-node
    vars: {gpuNodes: 0}
    reproduces: EmptyNodeSet
  - name: fixed
