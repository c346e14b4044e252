apiVersion: landfall/v1
kind: Scenario
name: settings
cluster: {nodes: [{name: a, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true", feature.node.kubernetes.io/kernel-version.full: 6.8.0}}]}
steps:
  - gpuOperator: {version: v26.3.3, clusterPolicy: {}}
  - expect: {singleAdvertiser: {}}
  - gpuOperator: {version: v26.3.3, clusterPolicy: "${{ policy }}"}
  - expect: "${{ check }}"
variants:
  - name: roll-only-their-operand
    vars:
      policy: {dcgmExporter: {env: [{name: A, value: b}]}}
      check: {undisturbed: {workloads: {of: operands, except: ds/nvidia-dcgm-exporter}}}
  - {name: roll-their-operand, vars: {policy: {dcgmExporter: {env: [{name: A, value: b}]}}, check: {undisturbed: {workloads: operands}}}}
  - {name: renamed-image-is-still-the-plugin, vars: {policy: {devicePlugin: {image: site-plugin}}, check: {singleAdvertiser: {}}}}
  - name: error-freezes-later-operands
    vars:
      policy: {driver: {usePrecompiled: true}, gdrcopy: {enabled: true}, devicePlugin: {version: v9}}
      check: {rolledOut: {workloads: ds/nvidia-device-plugin-daemonset}}
---
apiVersion: landfall/v1
kind: Scenario
name: driver-error
cluster: {nodes: [{name: a, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {driver: {usePrecompiled: true}, gds: {enabled: true}}}
  - expect: {singleAdvertiser: {}}
---
apiVersion: landfall/v1
kind: Scenario
name: missing-config-map
strict: true
cluster:
  nodes:
    - name: a
      gpus: 1
      labels:
        feature.node.kubernetes.io/pci-10de.present: "true"
        feature.node.kubernetes.io/system-os_release.ID: ubuntu
        feature.node.kubernetes.io/system-os_release.VERSION_ID: "24.04"
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {driver: {kernelModuleConfig: {name: modules}}}}
  - expect: {singleAdvertiser: {}}
---
apiVersion: landfall/v1
kind: Scenario
name: drivers
cluster:
  nodes:
    - {name: a, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true", pool: a}}
    - {name: b, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true", pool: b}}
steps:
  - gpuOperator:
      version: v26.7.0
      clusterPolicy:
        - {kind: ClusterPolicy, spec: {driver: {useNvidiaDriverCRD: true}}}
        - {kind: NVIDIADriver, metadata: {name: first}, spec: {nodeSelector: {pool: a}}}
        - {kind: NVIDIADriver, metadata: {name: rest}, spec: "${{ rest }}"}
  - expect:
      - nodeLabel: {nodes: b, rule: nvidia.com/gpu-operator.driver.owner=rest}
      - scheduled: {workloads: ds/nvidia-gpu-driver-*, nodes: selected}
      - valuesConsumed: {}
variants:
  - {name: default, vars: {rest: {default: true}}}
  - {name: overlap, vars: {rest: {}}}
  - {name: unknown-field, vars: {rest: {default: true, tolerations: [{key: a, operater: Exists}]}}}
---
apiVersion: landfall/v1
kind: Scenario
name: precompiled-for-the-nodes-system
cluster: {nodes: [{name: a, gpus: 1, osImage: Ubuntu 24.04.1 LTS, kernelVersion: 6.8.0-1021-aws, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {driver: {usePrecompiled: true, version: "580"}}}
  - expect: {scheduled: {workloads: ds/nvidia-driver-daemonset-6.8.0-1021-aws-ubuntu24.04, nodes: a}}
---
apiVersion: landfall/v1
kind: Scenario
name: no-table
cluster: {nodes: [{name: a, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
steps:
  - gpuOperator: {version: v24.9.2, clusterPolicy: {}}
  - expect: {singleAdvertiser: {}}
---
apiVersion: landfall/v1
kind: Scenario
name: no-driver-pod
strict: "${{ strict }}"
cluster:
  nodes:
    - name: a
      gpus: 1
      labels:
        feature.node.kubernetes.io/pci-10de.present: "true"
        feature.node.kubernetes.io/system-os_release.ID: ubuntu
        feature.node.kubernetes.io/system-os_release.VERSION_ID: "24.04"
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {driver: {useNvidiaDriverCRD: true}}}
  - expect: {singleAdvertiser: {}}
variants:
  - {name: assumed, vars: {strict: false}}
  - {name: strict, vars: {strict: true}}
