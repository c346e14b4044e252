apiVersion: landfall/v1
kind: Scenario
name: upgrade-hook-on-windows
description: >
  The Job that updates the CRDs before an upgrade selects no operating system, so it can land on a Windows
  node, where its image never starts.
bug: https://github.com/NVIDIA/gpu-operator/issues/2608
tags: [library]

cluster:
  nodes:
    # The scheduler prefers the emptier node, so a hook that may go to Windows always does.
    - {name: linux, cpu: 1, memory: 1Gi}
    - {name: windows, os: windows}

steps:
  - helm: {chart: &chart ../../manifests/library/upgrade-hook, namespace: gpu-operator}
  - helm:
      chart: *chart
      namespace: gpu-operator
      values: {tag: v2, hook: {nodeSelector: "${{ nodeSelector }}"}}
  - expect:
      - notScheduled: {workloads: job/upgrade-crd, nodes: windows}

variants:
  - name: broken
    vars: {nodeSelector: {}}
    reproduces: {reason: UnexpectedPod, workload: job/upgrade-crd, node: windows}
  - name: fixed
    vars: {nodeSelector: {kubernetes.io/os: linux}}
