apiVersion: landfall/v1
kind: Scenario
name: rollout-stalls-on-anti-affinity
description: >
  On a cluster of one node, HAMi's new scheduler pod may not join the old one, which stays until the new one
  is ready.
bug: https://github.com/Project-HAMi/HAMi/issues/1933
tags: [library]

vars:
  apart: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: hami-scheduler}}}

cluster:
  nodes:
    - {name: single, gpus: 1}

steps:
  - include: {file: ../../manifests/library/hami-scheduler.yaml, vars: {tag: v1}}
  - expect:
      - scheduled: {workloads: deploy/hami-scheduler, nodes: single, ready: true}
  - include: {file: ../../manifests/library/hami-scheduler.yaml, vars: {tag: v2}}
  - expect:
      - rolledOut: {workloads: deploy/hami-scheduler}

variants:
  - name: broken
    vars: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: ["${{ apart }}"]}}
    reproduces: {reason: RolloutStalled, workload: deploy/hami-scheduler}
  - name: fixed
    vars:
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: "${{ apart }}"}]
