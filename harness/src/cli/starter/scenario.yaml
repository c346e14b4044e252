# yaml-language-server: $schema=../landfall.schema.json
apiVersion: landfall/v1
kind: Scenario
name: device-plugin-reaches-gpu-nodes
description: The plugin must run on every GPU node, and be the only one that advertises its GPUs.
# The scenario is the whole cluster: a pod does not start if it needs a ConfigMap or a Secret that no step makes.
strict: true

cluster:
  nodes:
    - {name: control-plane, role: control-plane}
    - name: gpu-pool
      count: 2
      gpus: 4
      labels: {nvidia.com/gpu.present: "true"}
      taints: ["${{ taint }}"]

steps:
  # For your own chart: helm: {chart: ../chart, namespace: gpu, values: [../values.yaml]}
  - apply: {files: ../manifests/device-plugin.yaml, namespace: gpu}
  - expect:
      - scheduled: {workloads: daemonset/device-plugin, nodes: gpu}
      - notScheduled: {workloads: daemonset/device-plugin, nodes: control-plane}
  - expect:
      - singleAdvertiser: {resource: nvidia.com/gpu}
      - allocates: {resource: nvidia.com/gpu}

variants:
  - name: usual-taint
    vars: {taint: "nvidia.com/gpu=present:NoSchedule"}
  # This one is meant to fail, and passes because it does. Remove `reproduces` to see the failure.
  - name: other-taint
    vars: {taint: "dedicated=ml:NoSchedule"}
    reproduces: UntoleratedTaint
