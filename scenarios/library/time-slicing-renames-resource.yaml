apiVersion: landfall/v1
kind: Scenario
name: time-slicing-renames-resource
description: >
  A time-sliced Bottlerocket node offers only `nvidia.com/gpu.shared`, so a pod that asks for
  `nvidia.com/gpu` stays Pending.
bug: https://github.com/bottlerocket-os/bottlerocket/issues/4250
tags: [library]

vars:
  offered: {nvidia.com/gpu.shared: 4}
  requested: {nvidia.com/gpu: 1}

cluster:
  profile: eks
  nodes:
    # Bottlerocket runs the plugin as a service of the host.
    - {name: sliced, gpus: 1, advertises: "${{ offered }}"}

steps:
  - apply:
      objects:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: inference}
          spec:
            selector: {matchLabels: {app: inference}}
            template:
              metadata: {labels: {app: inference}}
              spec:
                tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
                containers:
                  - {name: inference, image: registry.example.com/inference, resources: {limits: "${{ requested }}"}}
  - expect:
      - scheduled: {workloads: deploy/inference, nodes: sliced, ready: true}

variants:
  - name: broken
    reproduces: {reason: Unschedulable, workload: deploy/inference, node: sliced}
  - name: fixed
    vars: {offered: {nvidia.com/gpu: 4}}
  - name: fixed-by-asking-for-the-new-name
    vars: {requested: {nvidia.com/gpu.shared: 1}}
