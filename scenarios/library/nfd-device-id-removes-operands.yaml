apiVersion: landfall/v1
kind: Scenario
name: nfd-device-id-removes-operands
description: >
  Adding the device ID to NFD's PCI labels renames the label that marks a GPU node, and the operator takes
  its running operands away.
bug: https://github.com/NVIDIA/gpu-operator/issues/1469
tags: [library]

vars:
  stack: [ds/nvidia-driver-daemonset, ds/nvidia-device-plugin-daemonset]

cluster:
  nodes:
    - {name: pool, gpus: 1, product: a100}

steps:
  - apply:
      namespace: nfd
      objects:
        - apiVersion: v1
          kind: ConfigMap
          metadata: {name: nfd-worker}
          data:
            nfd-worker.conf: |
              sources:
                pci:
                  deviceClassWhitelist: ["0200", "03", "12"]
                  deviceLabelFields: [vendor]
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: nfd-worker}
          spec:
            selector: {matchLabels: {app: nfd-worker}}
            template:
              metadata: {labels: {app: nfd-worker}}
              spec:
                containers:
                  - name: worker
                    image: registry.k8s.io/nfd/node-feature-discovery:v0.17.3
                    volumeMounts: [{name: settings, mountPath: /etc/kubernetes/node-feature-discovery}]
                volumes: [{name: settings, configMap: {name: nfd-worker}}]
  - apply:
      files: ../../manifests/library/crds/node-feature-rule.yaml
      objects:
        - apiVersion: nfd.k8s-sigs.io/v1alpha1
          kind: NodeFeatureRule
          metadata: {name: nvidia-vendor-label}
          spec:
            rules:
              - name: any NVIDIA device
                labels: {feature.node.kubernetes.io/pci-10de.present: "true"}
                matchFeatures:
                  - feature: pci.device
                    matchExpressions:
                      vendor: {op: In, value: [10de]}
    when: "${{ ownRule }}"
  - gpuOperator: {version: v26.3.3, clusterPolicy: {}}
  - expect:
      - scheduled: {workloads: "${{ stack }}", nodes: pool, ready: true}
  - apply:
      namespace: nfd
      objects:
        - apiVersion: v1
          kind: ConfigMap
          metadata: {name: nfd-worker}
          data:
            nfd-worker.conf: |
              sources:
                pci:
                  deviceClassWhitelist: ["0200", "03", "12"]
                  deviceLabelFields: [vendor, device]
  # This version of the worker reads its file only when it starts.
  - delete: {podsOf: ds/nfd-worker}
  - expect:
      - nodeLabel: {nodes: pool, rule: feature.node.kubernetes.io/pci-10de_20b0.present=true}
      - undisturbed: {workloads: "${{ stack }}"}

variants:
  - name: broken
    vars: {ownRule: false}
    reproduces:
      - {reason: Disrupted, workload: ds/nvidia-driver-daemonset, node: pool}
      - {reason: Disrupted, workload: ds/nvidia-device-plugin-daemonset, node: pool}
  # A NodeFeatureRule keeps the vendor's label, whatever the shared setting says.
  - name: fixed
    vars: {ownRule: true}
