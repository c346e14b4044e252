apiVersion: landfall/v1
kind: Scenario
name: nvidiadriver-wants-no-pods
description: >
  `daemonsets.tolerations` does not reach the DaemonSet of an NVIDIADriver. If all the nodes that it selects
  are tainted, it wants no pods.
bug: https://github.com/NVIDIA/gpu-operator/issues/1368
tags: [library]

vars:
  team: {key: example.com/team, operator: Equal, value: research, effect: NoSchedule}

cluster:
  nodes:
    - {name: system}
    - name: research
      count: 2
      gpus: 4
      product: l40s
      labels: {example.com/team: research}
      taints: ["example.com/team=research:NoSchedule"]

steps:
  - apply:
      namespace: gpu-operator
      files: ../../manifests/library/crds/nvidia-driver.yaml
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: nfd-worker}
          spec:
            selector: {matchLabels: {app: nfd-worker}}
            template:
              metadata: {labels: {app: nfd-worker}}
              spec:
                tolerations: ["${{ team }}"]
                containers: [{name: worker, image: "registry.k8s.io/nfd/node-feature-discovery:v0.17.3"}]
  - gpuOperator:
      version: v25.10.1
      clusterPolicy:
        daemonsets: {tolerations: ["${{ team }}"]}
        driver: {useNvidiaDriverCRD: true}
  - expect:
      - scheduled: {workloads: ds/nvidia-container-toolkit-daemonset, nodes: research, only: true}
  - apply:
      objects:
        - apiVersion: nvidia.com/v1alpha1
          kind: NVIDIADriver
          metadata: {name: research}
          spec:
            driverType: gpu
            repository: nvcr.io/nvidia
            image: driver
            version: 570.124.06
            nodeSelector: {example.com/team: research}
            tolerations: "${{ driverTolerations }}"
  - expect:
      - scheduled: {workloads: ds/nvidia-gpu-driver-*, nodes: research, only: true, ready: true}

variants:
  - name: broken
    vars: {driverTolerations: []}
    reproduces: {reason: UntoleratedTaint, workload: ds/nvidia-gpu-driver-*, node: research}
  - name: fixed
    vars: {driverTolerations: ["${{ team }}"]}
