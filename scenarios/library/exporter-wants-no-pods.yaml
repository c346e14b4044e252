apiVersion: landfall/v1
kind: Scenario
name: exporter-wants-no-pods
description: >
  The DCGM exporter tolerates only the control plane's taint, so on a tainted GPU pool it installs cleanly
  and wants no pods.
bug: https://github.com/NVIDIA/dcgm-exporter/issues/731
tags: [library]

vars:
  controlPlane: {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}

cluster:
  nodes:
    - {name: pool, count: 2, gpus: 1, taints: ["nvidia.com/gpu=true:NoSchedule"]}

steps:
  - apply:
      namespace: monitoring
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: dcgm-exporter}
          spec:
            selector: {matchLabels: {app: dcgm-exporter}}
            template:
              metadata: {labels: {app: dcgm-exporter}}
              spec:
                tolerations: "${{ tolerations }}"
                containers: [{name: dcgm-exporter, image: registry.example.com/dcgm-exporter}]
  - expect:
      - scheduled: {workloads: ds/dcgm-exporter, nodes: gpu}

variants:
  - name: broken
    vars: {tolerations: ["${{ controlPlane }}"]}
    reproduces: {reason: UntoleratedTaint, workload: ds/dcgm-exporter, node: pool}
  - name: fixed
    vars: {tolerations: ["${{ controlPlane }}", {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]}
