apiVersion: landfall/v1
kind: Scenario
name: nfd-taint-value
description: >
  NFD's worker tolerates the GPU taint only with the value `present`, so a node tainted with `true` never
  gets the label that the device plugin selects.
bug: https://github.com/NVIDIA/k8s-device-plugin/issues/1934
tags: [library]

cluster:
  profile: eks
  nodes:
    - {name: system}
    # The profile taints it nvidia.com/gpu=true.
    - {name: tainted-true, gpus: 1}
    - {name: tainted-present, gpus: 1, taints: ["nvidia.com/gpu=present:NoSchedule"]}

steps:
  - apply: {files: ../../manifests/library/device-plugin.yaml, namespace: nvidia}
  - expect:
      - notScheduled: {workloads: ds/device-plugin, nodes: gpu, because: SelectorMismatch}
  - apply:
      namespace: nvidia
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: nfd-worker}
          spec:
            selector: {matchLabels: {app: nfd-worker}}
            template:
              metadata: {labels: {app: nfd-worker}}
              spec:
                tolerations: ["${{ toleration }}"]
                containers: [{name: worker, image: "registry.k8s.io/nfd/node-feature-discovery:v0.17.3"}]
  - expect:
      - scheduled: {workloads: ds/nfd-worker, nodes: gpu}
      - scheduled: {workloads: ds/device-plugin, nodes: gpu, only: true}
  - expect:
      - singleAdvertiser: {by: ds/device-plugin}

variants:
  - name: broken
    vars: {toleration: {key: nvidia.com/gpu, operator: Equal, value: present, effect: NoSchedule}}
    reproduces:
      - {reason: UntoleratedTaint, workload: ds/nfd-worker, node: tainted-true}
      # The plugin lacks its label, and that is NFD's fault too.
      - {reason: SelectorMismatch, workload: ds/nfd-worker, node: tainted-true}
  - name: fixed
    vars: {toleration: {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}}
