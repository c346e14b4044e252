apiVersion: landfall/v1
kind: Profile
description: EKS Auto Mode, whose device plugin is part of the node.
product: t4
facts:
  - source: awsdocs/amazon-eks-user-guide at 4d52b4d, platform-versions.adoc
    admission: {extendedResourceToleration: true}
  - source: awsdocs/amazon-eks-user-guide at 4d52b4d
    labels: {eks.amazonaws.com/compute-type: auto, karpenter.sh/nodepool: "{group}"}
  - source: awsdocs/amazon-eks-user-guide at 4d52b4d
    nodes: gpu
    labels:
      eks.amazonaws.com/instance-gpu-name: "{shortProduct}"
      eks.amazonaws.com/instance-gpu-manufacturer: "{vendor}"
      eks.amazonaws.com/instance-gpu-count: "{gpus}"
  - inferred: The taint comes from the user's NodePool. This is the one in Karpenter's examples.
    nodes: gpu
    vendor: nvidia
    taints: ["nvidia.com/gpu=true:NoSchedule"]
  - source: The EKS user guide, on accelerated workloads in Auto Mode
    hostService: {resource: nvidia.com/gpu, selector: eks.amazonaws.com/compute-type=auto}
typical:
  - {name: system, taints: ["CriticalAddonsOnly:NoSchedule"]}
  - {name: general-purpose}
  - {name: gpu-pool, gpus: 1}
