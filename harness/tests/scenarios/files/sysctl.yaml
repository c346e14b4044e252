apiVersion: landfall/v1
kind: Steps
description: Applies a workload whose pods set some sysctls.
steps:
  - apply:
      objects:
        apiVersion: apps/v1
        kind: "${{ kind }}"
        metadata: {name: w}
        spec:
          selector: {matchLabels: {app: w}}
          template:
            metadata: {labels: {app: w}}
            spec:
              terminationGracePeriodSeconds: 1
              securityContext: {sysctls: "${{ sysctls }}"}
              containers: [{name: c, image: "${{ image }}", command: [sleep, "3600"]}]
