apiVersion: landfall/v1
kind: Profile
description: kind, whose control plane is a node that workloads can see.
facts:
  - inferred: kubeadm puts this label on every control-plane node.
    nodes: control-plane
    labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}
typical:
  - {name: control-plane, role: control-plane}
  - {name: gpu-worker, gpus: 1, product: l4}
