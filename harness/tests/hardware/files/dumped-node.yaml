apiVersion: v1
kind: Node
metadata:
  name: a
  labels:
    feature.node.kubernetes.io/pci-10de.present: "true"
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED
    nvidia.com/gpu.count: "14"
    nvidia.com/gpu.replicas: "4"
    nvidia.com/mig.capable: "true"
    nvidia.com/mig.config: all-1g.5gb
    nvidia.com/mig.config.state: success
status: {capacity: {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "56"}}
