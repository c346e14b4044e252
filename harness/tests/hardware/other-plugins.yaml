apiVersion: landfall/v1
kind: Scenario
name: other-plugins
cluster: {nodes: ["${{ node }}"]}
vars: {config: "{}", folder: /unused, args: []}
steps:
  - apply:
      objects:
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {config.json: "${{ config }}"}}
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: plugin}
          spec:
            selector: {matchLabels: {app: plugin}}
            template:
              metadata: {labels: {app: plugin}}
              spec:
                containers:
                  - name: plugin
                    image: "${{ image }}"
                    args: "${{ args }}"
                    volumeMounts:
                      - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
                      - {name: sockets, mountPath: /device-plugin}
                      - {name: config, mountPath: "${{ folder }}"}
                volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}, {name: config, configMap: {name: config}}]
  - expect: {allocatable: {nodes: a, resources: "${{ resources }}"}}
variants:
  - name: efa
    vars:
      node: {name: a, labels: {node.kubernetes.io/instance-type: p5.48xlarge}, hugepages: {2Mi: 1Gi}}
      image: eks/aws-efa-k8s-device-plugin
      resources: {vpc.amazonaws.com/efa: 32, hugepages-2Mi: 1024Mi}
  - name: efa-on-an-unknown-type
    vars: {node: {name: a}, image: eks/aws-efa-k8s-device-plugin, resources: {vpc.amazonaws.com/efa: 1}}
  - name: neuron
    vars:
      node: {name: a, labels: {node.kubernetes.io/instance-type: trn1.32xlarge}}
      image: neuron/neuron-device-plugin
      resources: {aws.amazon.com/neuron: 16, aws.amazon.com/neuroncore: 32}
  - name: tpu
    vars:
      node: {name: a, labels: {node.kubernetes.io/instance-type: ct5lp-hightpu-4t}}
      image: gke-release/tpu-device-plugin
      resources: {google.com/tpu: 4}
  - name: intel
    vars: {node: {name: a, gpus: 2, product: flex170}, image: intel/intel-gpu-plugin, args: [-shared-dev-num=3], resources: {gpu.intel.com/i915: 6}}
  - name: hami
    vars:
      node: {name: a, gpus: 2}
      image: projecthami/hami
      args: [--config-file=/hami/config.json]
      folder: /hami
      config: "nvidia: {deviceSplitCount: 6}"
      resources: {nvidia.com/gpu: 12}
  - name: rdma
    vars: &rdma
      node: {name: a, nics: {vendor: 15b3}}
      image: mellanox/k8s-rdma-shared-dev-plugin
      folder: /k8s-rdma-shared-dev-plugin
      config: '{"configList": [{"resourceName": "hca", "rdmaHcaMax": 1024, "selectors": {"vendors": ["15b3"]}}]}'
      resources: {rdma/hca: 1024}
  - {name: rdma-without-the-adapter, vars: {<<: *rdma, node: {name: a, nics: {vendor: "8086"}}}}
  - name: sriov
    vars: &sriov
      node: {name: a, nics: {vendor: 15b3, device: 101e, count: 8}}
      image: k8snetworkplumbingwg/sriov-network-device-plugin
      folder: /etc/pcidp
      config: '{"resourceList": [{"resourceName": "vf", "selectors": {"devices": ["101e"]}}]}'
      resources: {intel.com/vf: 8}
  - {name: sriov-with-no-nics, vars: {<<: *sriov, node: {name: a}}}
---
apiVersion: landfall/v1
kind: Scenario
name: dra
cluster: {nodes: [{name: a, gpus: 1, product: "${{ product }}", labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
vars: {constraints: []}
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {kind: GPUCluster, spec: {}}}
  - apply:
      objects:
        - apiVersion: resource.k8s.io/v1
          kind: ResourceClaim
          metadata: {name: large}
          spec:
            devices:
              constraints: "${{ constraints }}"
              requests:
                - name: gpu
                  exactly:
                    deviceClassName: gpu.nvidia.com
                    selectors: [{cel: {expression: "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))"}}]
        - apiVersion: v1
          kind: Pod
          metadata: {name: train}
          spec: {resourceClaims: [{name: gpu, resourceClaimName: large}], containers: [{name: c, image: example.com/train}]}
  - expect: {scheduled: {workloads: pod/train, nodes: a}}
variants:
  - {name: large, vars: {product: h200}}
  - {name: small, vars: {product: l4}}
  - {name: topology, vars: {product: h200, constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot}]}}
  - {name: unknown, vars: {product: NVIDIA-X900}}
