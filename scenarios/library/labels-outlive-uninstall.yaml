apiVersion: landfall/v1
kind: Scenario
name: labels-outlive-uninstall
description: >
  The GPU Operator's labels stay on the nodes after it is uninstalled, where they attract whatever selects
  them next.
bug: https://github.com/NVIDIA/gpu-operator/issues/1391
tags: [library]

cluster:
  nodes:
    - {name: pool, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}

standIns: "${{ standIns }}"

steps:
  - helm:
      chart: ../../manifests/library/label-cleanup
      release: gpu-operator
      namespace: gpu-operator
      set: {removeLabels: "${{ removeLabels }}"}
  - gpuOperator: {version: v25.10.1}
  - expect:
      - nodeLabel: {nodes: pool, rule: nvidia.com/gpu.present=true}
  - helm: {release: gpu-operator, namespace: gpu-operator, uninstall: true}
  - apply:
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: newcomer}
          spec:
            selector: {matchLabels: {app: newcomer}}
            template:
              metadata: {labels: {app: newcomer}}
              spec:
                nodeSelector: {nvidia.com/gpu.present: "true"}
                containers: [{name: newcomer, image: registry.example.com/newcomer}]
  - expect:
      - nodeLabel: {nodes: pool, rule: "!nvidia.com/gpu.present"}
      - nodeLabel: {nodes: pool, rule: "!nvidia.com/gpu.deploy.device-plugin"}
      - notScheduled: {workloads: ds/newcomer, nodes: pool}

variants:
  - name: broken
    vars: {removeLabels: false, standIns: []}
    reproduces:
      - {reason: LabelPresent, node: pool}
      - {reason: UnexpectedPod, workload: ds/newcomer, node: pool}
  # NVIDIA's chart has no such hook. This is what the reporter asks for.
  - name: fixed
    vars:
      removeLabels: true
      standIns:
        - workloads: job/remove-labels
          behaves: succeeds
          removesLabel:
            - nvidia.com/gpu.present
            - nvidia.com/gpu.deploy.driver
            - nvidia.com/gpu.deploy.container-toolkit
            - nvidia.com/gpu.deploy.device-plugin
            - nvidia.com/gpu.deploy.gpu-feature-discovery
            - nvidia.com/gpu.deploy.dcgm
            - nvidia.com/gpu.deploy.dcgm-exporter
            - nvidia.com/gpu.deploy.node-status-exporter
            - nvidia.com/gpu.deploy.operator-validator
