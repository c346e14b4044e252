apiVersion: landfall/v1
kind: Scenario
name: picks
cluster: {nodes: [{name: a, gpus: 2, product: t4, labels: {nvidia.com/device-plugin.config: "${{ config }}"}}]}
steps:
  - apply: {files: [files/configs.yaml, files/plugin.yaml]}
  - expect: {allocatable: {resources: {nvidia.com/gpu: 6}}}
variants:
  - {name: sliced, vars: {config: sliced}}
  - {name: renamed, vars: {config: renamed}}
  - {name: misplaced, vars: {config: misplaced}}
  - {name: fatal, vars: {config: fatal}}
  - {name: absent, vars: {config: absent}}
  - {name: mps, vars: {config: mps}}
---
apiVersion: landfall/v1
kind: Scenario
name: follows
cluster: {nodes: [{name: a, gpus: 2, product: t4}]}
steps:
  - apply: {files: [files/configs.yaml, files/plugin.yaml]}
  - expect: {allocatable: {resources: {nvidia.com/gpu: 2}}}
  - node: {nodes: a, label: nvidia.com/device-plugin.config=renamed}
  - expect:
      - allocatable: {resources: {nvidia.com/gpu: 0, nvidia.com/gpu.shared: 10}}
      - allocates: {resource: nvidia.com/gpu.shared}
  - node: {nodes: a, label: nvidia.com/device-plugin.config=sliced}
  - expect:
      - allocatable: {resources: {nvidia.com/gpu: 6, nvidia.com/gpu.shared: 0}}
      - singleAdvertiser: {}
      - undisturbed: {workloads: ds/plugin}
  - apply: {files: files/configs.yaml, replace: {"replicas: 3": "replicas: 7"}}
  - {delete: {podsOf: ds/plugin}, when: "${{ restarts }}"}
  - expect: {allocatable: {resources: {nvidia.com/gpu: 14}}}
variants:
  - {name: stale, vars: {restarts: false}}
  - {name: restarted, vars: {restarts: true}}
---
apiVersion: landfall/v1
kind: Scenario
name: recovers
cluster: {nodes: [{name: a, gpus: 2, labels: {nvidia.com/device-plugin.config: fatal}}]}
steps:
  - apply: {files: [files/configs.yaml, files/plugin.yaml]}
  - expect: {allocatable: {resources: {nvidia.com/gpu: 0}}}
  - apply: {files: files/configs.yaml, replace: {"replicas: 1": "replicas: 2"}}
  - expect: [{allocatable: {resources: {nvidia.com/gpu: 4}}}, {rolledOut: {workloads: ds/plugin}}]
---
apiVersion: landfall/v1
kind: Scenario
name: gives-only-one
cluster: {nodes: [{name: a, gpus: 1, labels: {nvidia.com/device-plugin.config: only-one}}]}
steps:
  - apply: {files: [files/configs.yaml, files/plugin.yaml]}
  - apply:
      objects:
        apiVersion: v1
        kind: Pod
        metadata: {name: train}
        spec: {containers: [{name: c, image: example.com/train, resources: {limits: {nvidia.com/gpu: "${{ gpus }}"}}}]}
  - expect: {scheduled: {workloads: pod/train, nodes: a, ready: true}}
variants:
  - {name: one, vars: {gpus: 1}}
  - {name: two, vars: {gpus: 2}}
---
apiVersion: landfall/v1
kind: Scenario
name: config-outside-the-scenario
cluster: {nodes: [{name: a, gpus: 1}]}
steps:
  - apply: {files: files/plugin.yaml}
  - expect: {allocatable: {resources: {nvidia.com/gpu: 1}}}
---
apiVersion: landfall/v1
kind: Scenario
name: bad-label-later
cluster: {nodes: [{name: a, gpus: 1}]}
steps:
  - apply: {files: [files/configs.yaml, files/plugin.yaml]}
  - node: {nodes: a, label: nvidia.com/device-plugin.config=absent}
  - expect: [{allocatable: {resources: {nvidia.com/gpu: 1}}}, {scheduled: {workloads: ds/plugin, nodes: a, ready: true}}]
