apiVersion: landfall/v1
kind: Profile
description: kind with the host's GPUs. It neither labels nor taints them.
facts:
  - inferred: kubeadm puts this label on every control-plane node.
    nodes: control-plane
    labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}
  - source: NVIDIA/nvkind at 24c190e, pkg/nvkind/cluster.go
    objects:
      - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}
typical:
  # Every node sees the host's PCI bus, so NFD finds GPUs here too: NVIDIA/aicr#982.
  - {name: control-plane, role: control-plane, gpus: 1, product: l4}
  - {name: gpu-worker, gpus: 1, product: l4}
