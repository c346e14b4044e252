apiVersion: landfall/v1
kind: Cluster
description: >
  nvkind after NFD has run and before the operator has. The control plane's container sees the host's PCI
  devices too, so NFD labels it as a GPU node.
nodes:
  - name: control-plane
    role: control-plane
    labels: &nfd {feature.node.kubernetes.io/pci-0302_10de.present: "true"}
  - {name: worker, gpus: 1, labels: *nfd}
