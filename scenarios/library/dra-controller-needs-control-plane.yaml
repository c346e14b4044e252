apiVersion: landfall/v1
kind: Scenario
name: dra-controller-needs-control-plane
description: >
  The DRA driver's controller requires a control-plane node, which a managed cluster never shows, and its
  kubelet plugin does not tolerate the GPU taint.
bug: https://github.com/kubernetes-sigs/dra-driver-nvidia-gpu/issues/1047
tags: [library]

vars:
  controlPlane: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}

cluster:
  nodes:
    - {name: system}
    - {name: pool, gpus: 1, taints: ["nvidia.com/gpu=present:NoSchedule"], labels: {nvidia.com/gpu.present: "true"}}

steps:
  - apply:
      namespace: dra
      objects:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: dra-controller}
          spec:
            selector: {matchLabels: {app: dra-controller}}
            template:
              metadata: {labels: {app: dra-controller}}
              spec:
                affinity: {nodeAffinity: "${{ nodeAffinity }}"}
                containers: [{name: controller, image: registry.example.com/dra-driver-nvidia-gpu}]
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: dra-kubelet-plugin}
          spec:
            selector: {matchLabels: {app: dra-kubelet-plugin}}
            template:
              metadata: {labels: {app: dra-kubelet-plugin}}
              spec:
                nodeSelector: {nvidia.com/gpu.present: "true"}
                tolerations: "${{ tolerations }}"
                containers: [{name: compute-domains, image: registry.example.com/dra-driver-nvidia-gpu}]
  - expect:
      - scheduled: {workloads: deploy/dra-controller, nodes: system}
      - scheduled: {workloads: ds/dra-kubelet-plugin, nodes: pool}

variants:
  - name: broken
    vars:
      nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: ["${{ controlPlane }}"]}}
      tolerations: []
    reproduces:
      - {reason: AffinityMismatch, workload: deploy/dra-controller, node: system}
      - {reason: UntoleratedTaint, workload: ds/dra-kubelet-plugin, node: pool}
  - name: fixed
    vars:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: "${{ controlPlane }}"}]
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
