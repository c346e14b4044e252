apiVersion: landfall/v1
kind: Profile
description: EKS with managed node groups of Amazon Linux, which brings no device plugin.
facts:
  - source: awsdocs/amazon-eks-user-guide at 4d52b4d, platform-versions.adoc
    admission: {extendedResourceToleration: true}
  - source: awsdocs/amazon-eks-user-guide at 4d52b4d
    labels: {eks.amazonaws.com/nodegroup: "{group}", eks.amazonaws.com/capacityType: ON_DEMAND}
  - inferred: EKS adds no taint. This is the one that users commonly give, as in NVIDIA/k8s-device-plugin#1934.
    nodes: gpu
    vendor: nvidia
    taints: ["nvidia.com/gpu=true:NoSchedule"]
typical:
  - {name: system}
  - {name: gpu-pool, gpus: 1, product: a10g}
