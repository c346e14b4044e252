apiVersion: landfall/v1
kind: Scenario
name: ipam-controller-tolerations
description: >
  The Network Operator passes the user's tolerations to its DaemonSets but not to the nv-ipam controller,
  which has nowhere to go when every node is tainted.
bug: https://github.com/Mellanox/network-operator/issues/1172
tags: [library]

vars:
  given: [{key: dedicated, operator: Exists, effect: NoSchedule}]

cluster:
  nodes:
    - {name: pool, count: 2, gpus: 8, taints: ["dedicated=training:NoSchedule"]}

steps:
  # These stand for what the operator makes for nv-ipam.
  - apply:
      namespace: network-operator
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: nv-ipam-node}
          spec:
            selector: {matchLabels: {app: nv-ipam-node}}
            template:
              metadata: {labels: {app: nv-ipam-node}}
              spec:
                tolerations: "${{ given }}"
                containers: [{name: nv-ipam, image: registry.example.com/nv-ipam}]
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: nv-ipam-controller}
          spec:
            selector: {matchLabels: {app: nv-ipam-controller}}
            template:
              metadata: {labels: {app: nv-ipam-controller}}
              spec:
                tolerations: "${{ controller }}"
                containers: [{name: nv-ipam, image: registry.example.com/nv-ipam}]
  - expect:
      - everythingScheduled: {}

variants:
  - name: broken
    vars: {controller: []}
    reproduces: {reason: UntoleratedTaint, workload: deploy/nv-ipam-controller, node: pool}
  - name: fixed
    vars: {controller: "${{ given }}"}
