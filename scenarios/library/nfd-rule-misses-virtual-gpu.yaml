apiVersion: landfall/v1
kind: Scenario
name: nfd-rule-misses-virtual-gpu
description: >
  AMD's NodeFeatureRule finds GPUs by their PCI device ID. An MI300X has another ID as a virtual function, so
  a virtual machine gets no label and no device plugin.
bug: https://github.com/ROCm/gpu-operator/issues/139
tags: [library]

vars:
  physical:
    name: physical functions
    labels: {feature.node.kubernetes.io/amd-gpu: "true"}
    matchFeatures:
      - feature: pci.device
        matchExpressions:
          vendor: &amd {op: In, value: ["1002"]}
          device: {op: In, value: [74a1]}
  # Version 1.2.1 of AMD's chart adds a rule for virtual functions, with a label of its own.
  virtual:
    name: virtual functions
    labels: {feature.node.kubernetes.io/amd-vgpu: "true"}
    matchFeatures:
      - feature: pci.device
        matchExpressions:
          vendor: *amd
          device: {op: In, value: [74b5]}
  rules: ["${{ physical }}", "${{ virtual }}"]
  selector: {feature.node.kubernetes.io/amd-gpu: "true"}

cluster:
  nodes:
    - {name: system}
    - {name: guest, gpus: 1, vendor: amd, product: mi300x, pciDevice: 74b5}

steps:
  - apply:
      namespace: kube-amd-gpu
      files: [../../manifests/library/crds/node-feature-rule.yaml, ../../manifests/library/nfd-worker.yaml]
      objects:
        - apiVersion: nfd.k8s-sigs.io/v1alpha1
          kind: NodeFeatureRule
          metadata: {name: instinct-gpus}
          spec: {rules: "${{ rules }}"}
        # AMD's operator makes this DaemonSet, with the selector of the user's DeviceConfig.
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: amd-device-plugin}
          spec:
            selector: {matchLabels: {app: amd-device-plugin}}
            template:
              metadata: {labels: {app: amd-device-plugin}}
              spec:
                nodeSelector: "${{ selector }}"
                containers:
                  - name: plugin
                    image: docker.io/rocm/k8s-device-plugin:latest
                    volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
                volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
  - expect:
      - scheduled: {workloads: ds/amd-device-plugin, nodes: guest, only: true}
  - expect:
      - allocatable: {nodes: guest, resources: {amd.com/gpu: 1}}

variants:
  - name: broken
    vars: {rules: ["${{ physical }}"]}
    reproduces: &unlabelled {reason: SelectorMismatch, workload: ds/amd-device-plugin, node: guest}
  - name: new-rule-and-old-selector
    reproduces: *unlabelled
  - name: fixed
    vars: {selector: {feature.node.kubernetes.io/amd-vgpu: "true"}}
