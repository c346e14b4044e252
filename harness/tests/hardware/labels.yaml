apiVersion: landfall/v1
kind: Scenario
name: dumped-labels-are-rewritten
cluster: files/dumped-node.yaml
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {mig: {strategy: single}}}
  - expect:
      - allocatable: {resources: {nvidia.com/gpu: 14}}
      - nodeLabel: {nodes: a, rule: nvidia.com/gpu.product=NVIDIA-A100-SXM4-40GB-MIG-1g.5gb}
      - nodeLabel: {nodes: a, rule: nvidia.com/gpu.replicas=1}
  - node: {nodes: a, label: [nvidia.com/mig.config=all-disabled, nvidia.com/gpu.memory=7]}
  - expect:
      - allocatable: {resources: {nvidia.com/gpu: 2}}
      - nodeLabel: {nodes: a, rule: nvidia.com/gpu.count=2}
      - nodeLabel: {nodes: a, rule: nvidia.com/gpu.memory=7}
---
apiVersion: landfall/v1
kind: Scenario
name: nfd
assumeCrds: true
cluster: {nodes: [{name: a, gpus: 1, product: t4, osImage: Rocky Linux 9.4 (Blue Onyx), kernelVersion: 5.14.0-427.el9, nics: {vendor: 15b3, device: 101e}}]}
vars: {config: "{}"}
steps:
  - apply:
      objects:
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: worker}, data: {nfd-worker.conf: "${{ config }}"}}
        - apiVersion: nfd.k8s-sigs.io/v1alpha1
          kind: NodeFeatureRule
          metadata: {name: site}
          spec:
            rules:
              - {name: nic, labels: {nic: "true"}, matchFeatures: [{feature: pci.device, matchExpressions: {vendor: {op: In, value: [15b3]}}}]}
              - {name: hopper, labels: {hopper: "true"}, matchFeatures: [{feature: pci.device, matchExpressions: {device: {op: In, value: ["2330"]}}}]}
              - {name: module, labels: {module: "true"}, matchFeatures: [{feature: kernel.loadedmodule, matchExpressions: {ib_core: {op: Exists}}}]}
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: worker}
          spec:
            selector: {matchLabels: {app: worker}}
            template:
              metadata: {labels: {app: worker}}
              spec:
                containers:
                  - name: worker
                    image: registry.k8s.io/nfd/node-feature-discovery:v0.18.3
                    volumeMounts: [{name: config, mountPath: /etc/kubernetes/node-feature-discovery}]
                volumes: [{name: config, configMap: {name: worker}}]
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: user}
          spec:
            selector: {matchLabels: {app: user}}
            template:
              metadata: {labels: {app: user}}
              spec: {nodeSelector: "${{ selector }}", containers: [{name: c, image: example.com/user}]}
  - expect: "${{ check }}"
variants:
  - name: labels
    vars:
      check: &lands {scheduled: {workloads: ds/user, nodes: a}}
      selector:
        feature.node.kubernetes.io/pci-0302_10de.present: "true"
        feature.node.kubernetes.io/system-os_release.ID: rocky
        feature.node.kubernetes.io/system-os_release.VERSION_ID.major: "9"
        feature.node.kubernetes.io/kernel-version.minor: "14"
        feature.node.kubernetes.io/nic: "true"
  - {name: other-fields, vars: {check: *lands, selector: {feature.node.kubernetes.io/pci-10de.present: "true"}}}
  - name: other-class
    vars: {check: *lands, selector: {feature.node.kubernetes.io/pci-15b3.present: "true"}, config: "sources: {pci: {deviceLabelFields: [vendor]}}"}
  - {name: rule-misses, vars: {check: *lands, selector: {feature.node.kubernetes.io/hopper: "true"}}}
  - {name: unknown-feature, vars: {check: *lands, selector: &module {feature.node.kubernetes.io/module: "true"}}}
  - {name: unknown-feature-proves-no-absence, vars: {check: {notScheduled: {workloads: ds/user, nodes: a}}, selector: *module}}
  - name: unknown-feature-beside-a-known-mismatch
    vars: {check: {notScheduled: {workloads: ds/user, nodes: a}}, selector: {<<: *module, pool: b}}
  - {name: unknown-label, vars: {check: {nodeLabel: {nodes: a, rule: "!feature.node.kubernetes.io/cpu-cpuid.AVX2"}}, selector: {}}}
  - {name: bad-config, vars: {check: *lands, selector: {feature.node.kubernetes.io/nic: "true"}, config: "sources: {pci: {deviceLabelFields: vendor}}"}}
---
apiVersion: landfall/v1
kind: Scenario
name: label-goes-stale
cluster: {nodes: [{name: a, gpus: 8, product: NVIDIA-X900, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {mig: {strategy: single}}}
  - expect: &count {nodeLabel: {nodes: a, rule: nvidia.com/gpu.count=8}}
  - node: {nodes: a, label: nvidia.com/mig.config=all-1g.10gb}
  - expect: *count
---
apiVersion: landfall/v1
kind: Scenario
name: master
assumeCrds: true
cluster: {nodes: [{name: a, gpus: 1}, {name: b}]}
vars: {config: "{}", feature: {feature: pci.device, matchExpressions: {vendor: {op: In, value: [10de]}}}}
steps:
  - apply:
      objects:
        - {apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {token: hunter2secret}}
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: master}, data: {nfd-master.conf: "${{ config }}"}}
        - apiVersion: nfd.k8s-sigs.io/v1alpha1
          kind: NodeFeatureRule
          metadata: {name: site}
          spec: {rules: [{name: gpu, labels: {a.io/gpu: "true"}, taints: [{key: a.io/gpu, effect: NoSchedule}], matchFeatures: ["${{ feature }}"]}]}
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: nfd}
          spec:
            selector: {matchLabels: {app: nfd}}
            template:
              metadata: {labels: {app: nfd}}
              spec:
                containers: [{name: worker, image: nfd/node-feature-discovery:v0.18.3}]
        - apiVersion: v1
          kind: Pod
          metadata: {name: master}
          spec:
            containers:
              - {name: master, image: nfd/node-feature-discovery:v0.18.3, volumeMounts: [{name: config, mountPath: /etc/kubernetes/node-feature-discovery}]}
            volumes: [{name: config, configMap: {name: master}}]
  - expect: {nodeCount: {nodes: all, min: 2}}
  - apply:
      objects:
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: user}
        spec:
          selector: {matchLabels: {app: user}}
          template:
            metadata: {labels: {app: user}}
            spec:
              containers: [{name: c, image: example.com/user}]
              affinity:
                nodeAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    nodeSelectorTerms:
                      - matchExpressions: [{key: feature.node.kubernetes.io/pci-0302_10de.present, operator: Exists}]
                      - matchExpressions: [{key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}]
  - expect: {scheduled: {workloads: ds/user, nodes: a, only: true}}
variants:
  - {name: defaults}
  - {name: taints, vars: {config: "enableTaints: true"}}
  - {name: may-taint, vars: {config: "enableTaints: true", feature: {feature: cpu.cpuid, matchExpressions: {AVX: {op: Exists}}}}}
  - {name: drops-the-label, vars: {config: "labelWhiteList: ^system"}}
  - {name: exits, vars: {config: token=hunter2secret}}
