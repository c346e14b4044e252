apiVersion: landfall/v1
kind: Cluster
description: A control plane, and a tainted GPU node that is set aside for virtual machines.
nodes:
  - {name: control-plane, role: control-plane}
  - name: vgpu
    gpus: 4
    taints: ["nvidia.com/gpu=present:NoSchedule"]
    labels:
      feature.node.kubernetes.io/pci-10de.present: "true"
      nvidia.com/gpu.workload.config: vm-vgpu
