apiVersion: landfall/v1
kind: Scenario
name: validator-pod-evicted
description: >
  The operands tolerate a NoExecute taint, but the pod that the validator starts on its node does not and is
  evicted.
bug: https://github.com/NVIDIA/gpu-operator/issues/360
tags: [library]

vars:
  dedicated: [{key: dedicated, operator: Equal, value: training, effect: NoExecute}]

cluster:
  nodes:
    - name: dedicated
      gpus: 1
      taints: ["dedicated=training:NoExecute"]
      labels: {feature.node.kubernetes.io/pci-10de.present: "true"}

steps:
  - gpuOperator:
      version: v26.3.3
      clusterPolicy: {daemonsets: {tolerations: "${{ dedicated }}"}}
  - expect:
      - scheduled: {workloads: ds/nvidia-operator-validator, nodes: dedicated}
  # The validator makes this pod while it runs, so no render of the chart has it.
  - apply:
      namespace: gpu-operator
      objects:
        - apiVersion: v1
          kind: Pod
          metadata: {name: cuda-validator}
          spec:
            nodeName: dedicated
            restartPolicy: OnFailure
            tolerations: "${{ tolerations }}"
            containers: [{name: cuda-validator, image: registry.example.com/cuda-validator}]
  - expect:
      - undisturbed: {workloads: pod/cuda-validator}
  - expect:
      - scheduled: {workloads: pod/cuda-validator, nodes: dedicated, ready: true}

variants:
  - name: broken
    vars: {tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]}
    reproduces: {reason: Disrupted, workload: pod/cuda-validator, node: dedicated}
  - name: fixed
    vars: {tolerations: "${{ dedicated }}"}
