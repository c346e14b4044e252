apiVersion: landfall/v1
kind: Cluster
description: >
  Nodes that are containers on one GPU host, as nvkind makes them. The control plane sees the host's
  PCI devices too, so it gets the same deploy labels as the workers, with no GPU to use.
nodes:
  - name: control-plane
    role: control-plane
    labels: &discovered
      feature.node.kubernetes.io/pci-0302_10de.present: "true"
      nvidia.com/gpu.deploy.device-plugin: "true"
      nvidia.com/gpu.deploy.gpu-feature-discovery: "true"
      nvidia.com/gpu.deploy.dcgm-exporter: "true"
  - name: worker
    count: 2
    gpus: 1
    labels: *discovered
    taints: ["nvidia.com/gpu=present:NoSchedule"]
