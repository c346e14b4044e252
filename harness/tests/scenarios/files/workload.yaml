apiVersion: landfall/v1
kind: Steps
description: Applies a workload of some kind, with two pods unless it is a DaemonSet.
vars:
  template:
    metadata: {labels: {app: w}}
    spec: {terminationGracePeriodSeconds: 1, containers: [{name: c, image: "example.com/w:${{ version }}"}]}
steps:
  - when: "${{ kind }} == DaemonSet"
    apply:
      objects: {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: w}, spec: {selector: {matchLabels: {app: w}}, template: "${{ template }}"}}
  - when: "${{ kind }} != DaemonSet"
    apply:
      objects:
        apiVersion: apps/v1
        kind: "${{ kind }}"
        metadata: {name: w}
        spec: {replicas: 2, selector: {matchLabels: {app: w}}, template: "${{ template }}"}
