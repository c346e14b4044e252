apiVersion: landfall/v1
kind: Scenario
name: daemonset-preempts-workload
description: >
  A node is sized as if a DaemonSet with only limits asked for nothing, but limits count as requests, so its
  pod preempts the workload that the node was made for.
bug: https://github.com/aws/karpenter-provider-aws/issues/1573
tags: [library]

cluster:
  nodes:
    - {name: sized, cpu: "${{ cpu }}"}

steps:
  - apply:
      objects:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: training}
          spec:
            selector: {matchLabels: {app: training}}
            template:
              metadata: {labels: {app: training}}
              spec:
                containers:
                  - {name: training, image: registry.example.com/training, resources: {requests: {cpu: 2}}}
  - expect:
      - scheduled: {workloads: deploy/training, nodes: sized, ready: true}
  - apply:
      namespace: monitoring
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: agent}
          spec:
            selector: {matchLabels: {app: agent}}
            template:
              metadata: {labels: {app: agent}}
              spec:
                priorityClassName: system-node-critical
                containers:
                  - {name: agent, image: registry.example.com/agent, resources: {limits: {cpu: 1}}}
  - expect:
      - undisturbed: {workloads: deploy/training}
      - scheduled: {workloads: ds/agent, nodes: sized}

variants:
  - name: broken
    vars: {cpu: 2}
    reproduces: {reason: Disrupted, workload: deploy/training, node: sized}
  - name: fixed
    vars: {cpu: 3}
