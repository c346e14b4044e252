apiVersion: landfall/v1
kind: Scenario
name: driver-label-needs-driver-pod
description: >
  NVSentinel labels a node only when it sees a driver pod there, so with the driver in the node's image the
  monitors that select the label want no pods.
bug: https://github.com/NVIDIA/aicr/issues/2175
tags: [library]

cluster:
  profile: aks
  nodes:
    - {name: system}
    - {name: pool, count: 2, gpus: 8}

# A stand-in labels the node that its pod is on, so the labeller is a DaemonSet here. It finds no driver pod,
# and sets the label only if `labeler.assumeDriverInstalled` tells it to.
standIns:
  - {workloads: ds/labeler, labels: "${{ labels }}"}

steps:
  - apply:
      namespace: nvsentinel
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: labeler}
          spec:
            selector: {matchLabels: {app: labeler}}
            template:
              metadata: {labels: {app: labeler}}
              spec:
                nodeSelector: {kubernetes.azure.com/accelerator: nvidia}
                tolerations: [{operator: Exists}]
                containers: [{name: labeler, image: registry.example.com/labeler}]
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: metadata-collector}
          spec:
            selector: {matchLabels: {app: metadata-collector}}
            template:
              metadata: {labels: {app: metadata-collector}}
              spec:
                nodeSelector: {nvsentinel.dgxc.nvidia.com/driver.installed: "true"}
                tolerations: [{operator: Exists}]
                containers: [{name: metadata-collector, image: registry.example.com/metadata-collector}]
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: syslog-monitor}
          spec:
            selector: {matchLabels: {app: syslog-monitor}}
            template:
              metadata: {labels: {app: syslog-monitor}}
              spec:
                nodeSelector: {nvsentinel.dgxc.nvidia.com/driver.installed: "true"}
                tolerations: [{operator: Exists}]
                containers: [{name: syslog-monitor, image: registry.example.com/syslog-monitor}]
  - expect:
      - scheduled: {workloads: nvsentinel/ds/*, nodes: pool, only: true}

variants:
  - name: broken
    vars: {labels: {}}
    reproduces:
      - {reason: SelectorMismatch, workload: ds/metadata-collector, node: pool}
      - {reason: SelectorMismatch, workload: ds/syslog-monitor, node: pool}
  - name: fixed
    vars: {labels: {nvsentinel.dgxc.nvidia.com/driver.installed: "true"}}
