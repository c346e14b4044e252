apiVersion: landfall/v1
kind: Scenario
name: gke-operator-owns-the-plugin
description: Before the GPU Operator's plugin is deployed, every GPU node must have opted out of GKE's.
steps:
  - expect:
      - nodeLabel:
          nodes: gpu
          rule: gke-no-default-nvidia-gpu-device-plugin=true
          remediation: Give every GPU node pool that label. It also stops GKE from installing the driver.
