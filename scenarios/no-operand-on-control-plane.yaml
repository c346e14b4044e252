apiVersion: landfall/v1
kind: Scenario
name: no-operand-on-control-plane
description: >
  A blanket toleration passes the control plane's taint too. Operands land there, wait for a GPU that
  they never get, and the ClusterPolicy never becomes ready.
bug: https://github.com/NVIDIA/aicr/issues/982
tags: [gpu-operator, placement]

cluster: ../clusters/nvkind-labelled.yaml

steps:
  - apply: {files: "../manifests/operands/${{ operands }}.yaml", namespace: gpu-operator}
  - expect:
      - notScheduled:
          workloads: operands
          nodes: control-plane
          because: UntoleratedTaint
          remediation: "Set daemonsets.tolerations: [], which leaves each operand its own GPU toleration."
      - scheduled: {workloads: operands, nodes: gpu, ready: true}

variants:
  - name: broken
    vars: {operands: tolerate-all}
    reproduces: {reason: UnexpectedPod, node: control-plane}
  - name: fixed
    vars: {operands: default}
