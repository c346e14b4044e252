apiVersion: landfall/v1
kind: Scenario
name: oke-owns-the-plugin
description: No GPU node has opted out of OKE's plugin. Oracle's own Terraform sets the label to false.
steps:
  - expect:
      - nodeCount: {nodes: gpu, min: 1}
      - nodeCount:
          nodes: {selector: oci.oraclecloud.com/disable-gpu-device-plugin=true}
          max: 0
          remediation: Remove that label, or set it to false.
