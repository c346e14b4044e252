apiVersion: landfall/v1
kind: Scenario
name: oke-operator-owns-the-plugin
description: >
  Every GPU node has opted out of OKE's plugin. A cluster that has no such add-on needs no label, and is
  covered by one-advertiser.yaml.
steps:
  - expect:
      - nodeLabel:
          nodes: gpu
          rule: oci.oraclecloud.com/disable-gpu-device-plugin=true
          remediation: Give every GPU node pool that label, or disable the NvidiaGpuPlugin add-on.
