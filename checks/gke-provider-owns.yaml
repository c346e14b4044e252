apiVersion: landfall/v1
kind: Scenario
name: gke-owns-the-plugin
description: With the GPU Operator's plugin switched off, no GPU node may have opted out of GKE's.
steps:
  - expect:
      - nodeLabel:
          nodes: gpu
          rule: "!gke-no-default-nvidia-gpu-device-plugin"
          remediation: Remove that label from every GPU node pool.
