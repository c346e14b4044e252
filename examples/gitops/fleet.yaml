apiVersion: landfall/v1
kind: Cluster
nodes:
  - {name: system, count: 2}
  - name: training
    count: 4
    gpus: 8
    product: h100
    labels: {feature.node.kubernetes.io/pci-10de.present: "true"}
    taints: ["dedicated=training:NoSchedule"]
  - name: inference
    count: 6
    gpus: 1
    product: l4
    labels: {feature.node.kubernetes.io/pci-10de.present: "true"}
    taints: ["nvidia.com/gpu=present:NoSchedule"]
