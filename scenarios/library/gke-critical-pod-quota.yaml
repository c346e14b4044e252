apiVersion: landfall/v1
kind: Scenario
name: gke-critical-pod-quota
description: >
  GKE admits a system-critical pod outside `kube-system` only under a ResourceQuota for its class, so the
  operator's pod is never created.
bug: https://github.com/NVIDIA/aicr/issues/915
tags: [library]

cluster:
  profile: gke
  nodes:
    - {name: system}
    - {name: pool, gpus: 1}

steps:
  - when: "${{ quota }}"
    apply:
      namespace: gpu-operator
      objects:
        - apiVersion: v1
          kind: ResourceQuota
          metadata: {name: critical-pods}
          spec:
            hard: {pods: "100"}
            scopeSelector:
              matchExpressions:
                - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
  - apply:
      namespace: gpu-operator
      objects:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: gpu-operator}
          spec:
            selector: {matchLabels: {app: gpu-operator}}
            template:
              metadata: {labels: {app: gpu-operator}}
              spec:
                priorityClassName: system-node-critical
                containers: [{name: gpu-operator, image: registry.example.com/gpu-operator}]
  - expect:
      - scheduled: {workloads: deploy/gpu-operator, nodes: system}

variants:
  - name: broken
    vars: {quota: false}
    reproduces: {reason: AdmissionRefused, workload: deploy/gpu-operator}
  - name: fixed
    vars: {quota: true}
