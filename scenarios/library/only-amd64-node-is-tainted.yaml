apiVersion: landfall/v1
kind: Scenario
name: only-amd64-node-is-tainted
description: >
  Intel's operator is built for amd64 alone and its chart takes no tolerations, so it can't reach the
  cluster's one amd64 node, which is the tainted GPU node.
bug: https://github.com/intel/helm-charts/issues/67
tags: [library]

cluster:
  nodes:
    - {name: arm, count: 2, arch: arm64}
    - {name: amd64, gpus: 1, vendor: intel, taints: ["gpu.intel.com/i915=true:NoSchedule"]}

steps:
  - apply:
      namespace: intel
      objects:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: operator}
          spec:
            selector: {matchLabels: {app: operator}}
            template:
              metadata: {labels: {app: operator}}
              spec:
                nodeSelector: {kubernetes.io/arch: amd64}
                tolerations: "${{ tolerations }}"
                containers: [{name: operator, image: registry.example.com/operator}]
  - expect:
      - scheduled: {workloads: deploy/operator, nodes: amd64}
      - notScheduled: {workloads: deploy/operator, nodes: arm}

variants:
  - name: broken
    vars: {tolerations: []}
    reproduces: {reason: UntoleratedTaint, workload: deploy/operator, node: amd64}
  - name: fixed
    vars: {tolerations: [{key: gpu.intel.com/i915, operator: Exists, effect: NoSchedule}]}
