apiVersion: landfall/v1
kind: Scenario
name: mig-changes
cluster: {nodes: [{name: a, gpus: 2, product: "${{ product }}", labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
vars: {product: h100, is_busy: false}
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {mig: {strategy: mixed}, dcgm: {enabled: false}, dcgmExporter: {enabled: false}}}
  - {apply: {files: files/train.yaml}, when: "${{ is_busy }}"}
  - expect: {allocatable: {resources: {nvidia.com/gpu: 2}}}
  - node: {nodes: a, label: nvidia.com/mig.config=all-3g.40gb}
  - expect:
      - allocatable: {resources: {nvidia.com/gpu: 0, nvidia.com/mig-3g.40gb: 4}}
      - nodeLabel: {nodes: a, rule: nvidia.com/mig-3g.40gb.count=4}
  - node: {nodes: a, label: nvidia.com/mig.config=all-disabled}
  - expect:
      - allocatable: {resources: {nvidia.com/gpu: 2, nvidia.com/mig-3g.40gb: 0}}
      - nodeLabel: {nodes: a, rule: "!nvidia.com/mig-3g.40gb.count"}
      - undisturbed: {workloads: ds/nvidia-driver-daemonset}
variants:
  - {name: and-back}
  - {name: in-use, vars: {is_busy: true}}
  - {name: other-profiles, vars: {product: a30}}
  - {name: no-mig, vars: {product: t4}}
  - {name: unknown-gpu, vars: {product: NVIDIA-X900}}
---
apiVersion: landfall/v1
kind: Scenario
name: mig-custom
cluster:
  nodes:
    - {name: a, gpus: 2, product: a100, labels: {feature.node.kubernetes.io/pci-10de.present: "true", nvidia.com/mig.config: "${{ layout }}"}}
steps:
  - apply:
      namespace: gpu-operator
      objects:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: layouts}
        data:
          config.yaml: |
            version: v1
            mig-configs:
              first: [{devices: [0], mig-enabled: true, mig-devices: {1g.5gb: 3, 4g.20gb: 1}}]
              both: [{devices: all, mig-enabled: true, mig-devices: {7g.40gb: 1}}]
  - gpuOperator:
      version: v26.3.3
      clusterPolicy: {mig: {strategy: mixed}, migManager: {config: {name: layouts}}, dcgm: {enabled: false}, dcgmExporter: {enabled: false}}
  - apply: {files: files/train.yaml}
  - expect: [{scheduled: {workloads: deploy/train, nodes: a}}, {noLikelyMistake: {}}]
variants:
  - {name: one-whole-gpu-is-left, vars: {layout: first}}
  - {name: none-is-left, vars: {layout: both}}
  - {name: built-in-name, vars: {layout: all-1g.5gb}}
