apiVersion: landfall/v1
kind: Profile
description: AKS, whose GPU pools have only a driver unless they are managed ones.
facts:
  - source: MicrosoftDocs/azure-aks-docs at fb060ab, faq.yml
    admission: {extendedResourceToleration: true}
  - source: MicrosoftDocs/azure-aks-docs at fb060ab, use-labels.md
    labels: {kubernetes.azure.com/agentpool: "{group}", kubernetes.azure.com/role: agent}
  - source: MicrosoftDocs/azure-aks-docs at fb060ab, use-labels.md and use-nvidia-gpu.md
    nodes: gpu
    labels: {kubernetes.azure.com/accelerator: "{vendor}", accelerator: "{vendor}"}
  - source: MicrosoftDocs/azure-aks-docs at fb060ab, whose commands for a GPU pool all give this taint
    nodes: gpu
    taints: ["sku=gpu:NoSchedule"]
  - inferred: >-
      The same docs say that a managed GPU pool runs the plugin under systemd, and that its nodes have this label.
      That the label always means the plugin is an inference.
    hostService: {resource: nvidia.com/gpu, selector: kubernetes.azure.com/dcgm-exporter=enabled}
typical:
  - {name: system}
  - {name: gpupool, gpus: 1, product: t4}
