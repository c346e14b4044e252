apiVersion: landfall/v1
kind: Scenario
name: exporter-holds-old-driver
description: >
  A driver upgrade evicts only the pods that ask for a GPU. A DCGM exporter that was installed on its own asks
  for none, so it stays and keeps the old driver loaded.
bug: https://github.com/NVIDIA/gpu-operator/issues/2570
tags: [library]

vars:
  release: v26.3.3

cluster:
  nodes:
    - {name: serving, gpus: 2, product: a10g}

steps:
  - apply: {files: ../../manifests/library/nfd-worker.yaml, namespace: gpu-operator}
  - gpuOperator:
      version: "${{ release }}"
      clusterPolicy:
        dcgmExporter: {enabled: false}
        driver:
          version: 570.172.08
          upgradePolicy: &upgrades {autoUpgrade: true, maxParallelUpgrades: 1, podDeletion: {timeoutSeconds: 300}}
  - apply:
      namespace: monitoring
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: gpu-metrics}
          spec:
            selector: {matchLabels: {app: gpu-metrics}}
            template:
              metadata: {labels: {app: gpu-metrics}}
              spec:
                nodeSelector: "${{ selector }}"
                runtimeClassName: nvidia
                containers: [{name: exporter, image: nvcr.io/nvidia/k8s/dcgm-exporter}]
  - expect:
      - scheduled: {workloads: [ds/nvidia-driver-daemonset, ds/gpu-metrics], nodes: serving, ready: true}
  - gpuOperator:
      version: "${{ release }}"
      clusterPolicy:
        dcgmExporter: {enabled: false}
        driver: {version: 580.82.07, upgradePolicy: *upgrades}
  - expect:
      - rolledOut: {workloads: ds/nvidia-driver-daemonset}
  - expect:
      - nodeLabel: {nodes: serving, rule: nvidia.com/gpu-driver-upgrade-state=upgrade-done}
      - scheduled: {workloads: ds/gpu-metrics, nodes: serving, ready: true}

variants:
  - name: broken
    vars: {selector: {nvidia.com/gpu.present: "true"}}
    reproduces: {reason: RolloutStalled, workload: ds/nvidia-driver-daemonset}
  # The operator has this label from v26.7 on. It changes during an upgrade, so the exporter leaves the node and
  # then comes back.
  - name: fixed
    vars: {release: v26.7.0, selector: {nvidia.com/gpu.deploy.client: "true"}}
  - name: fixed-by-borrowing-an-operand-label
    vars: {selector: {nvidia.com/gpu.deploy.dcgm-exporter: "true"}}
