apiVersion: landfall/v1
kind: Scenario
name: discovery
description: NFD labels only the GPU nodes that its worker reaches, GFD follows it, and neither changes a label.
vars: {nfd: worker, tolerates: [{operator: Exists}]}
cluster:
  nodes:
    - {name: cpu}
    - {name: a, gpus: 2, product: Tesla T4, taints: ["x:NoSchedule"], labels: {nvidia.com/gpu.count: "9"}}
steps:
  - include:
      file: files/daemon-set.yaml
      vars: {name: nfd, image: mirror/nfd/node-feature-discovery:v1, container: "${{ nfd }}", tolerations: "${{ tolerates }}"}
  - include:
      file: files/daemon-set.yaml
      vars:
        name: gfd
        image: nvidia/k8s-device-plugin:v1
        selector: {feature.node.kubernetes.io/pci-10de.present: "true"}
        tolerations: [{operator: Exists}]
  - expect: {scheduled: {workloads: ds/gfd, nodes: a, only: true}}
  - delete: {workloads: ds/*}
  - expect:
      - nodeLabel: {nodes: a, rule: nvidia.com/gpu.product=Tesla-T4}
      - nodeLabel: {nodes: a, rule: nvidia.com/gpu.count=9}
variants:
  - {name: reached}
  - {name: kept-away, vars: {tolerates: []}, reproduces: {reason: SelectorMismatch, workload: ds/nfd, node: a}}
  - {name: only-the-master, vars: {nfd: master}, reproduces: SelectorMismatch}
---
apiVersion: landfall/v1
kind: Scenario
name: devices
description: A node has as many devices, under the name, that the plugin's vendor or its stand-in says.
vars: {vendor: nvidia, plugin: nvidia/k8s-device-plugin, standIns: [], resource: nvidia.com/gpu}
cluster:
  nodes: [{name: a, gpus: 2, vendor: "${{ vendor }}"}]
standIns: "${{ standIns }}"
steps:
  - include:
      file: files/daemon-set.yaml
      vars: {name: plugin, image: "${{ plugin }}", mounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]}
  - apply:
      objects:
        apiVersion: v1
        kind: Pod
        metadata: {name: user}
        spec:
          terminationGracePeriodSeconds: 1
          containers: [{name: c, image: c, resources: {limits: {"${{ resource }}": "${{ count }}"}}}]
  - expect:
      - singleAdvertiser: {resource: "${{ resource }}", by: ds/plugin}
      - scheduled: {workloads: pod/user, nodes: a, ready: true}
variants:
  - {name: too-many, vars: {count: 3}, reproduces: Unschedulable}
  - {name: time-sliced, vars: {count: 8, standIns: {workloads: ds/plugin, replicas: 4}}}
  - name: renamed
    vars: {count: 1, standIns: {workloads: ds/plugin, replicas: 4, advertises: nvidia.com/gpu.shared}}
    reproduces: [NoAdvertiser, Unschedulable]
  - name: mig
    vars: {count: 14, resource: nvidia.com/mig-1g.5gb, standIns: {workloads: ds/plugin, advertises: {nvidia.com/mig-1g.5gb: 14}}}
  - {name: amd, vars: {count: 2, vendor: amd, plugin: rocm/k8s-device-plugin, resource: amd.com/gpu}}
  - {name: intel, vars: {count: 2, vendor: intel, plugin: intel/intel-gpu-plugin, resource: gpu.intel.com/i915}}
  - {name: efa, vars: {count: 1, plugin: eks/aws-efa-k8s-device-plugin, resource: vpc.amazonaws.com/efa}}
---
apiVersion: landfall/v1
kind: Scenario
name: dra
description: A DRA driver's GPUs can be claimed, count beside a plugin's, and go when it does.
vars: {container: gpus, plugin: false, removed: false}
cluster:
  kubernetes: "1.34"
  nodes: [{name: a, gpus: 1}]
steps:
  - apply:
      objects:
        apiVersion: resource.k8s.io/v1
        kind: DeviceClass
        metadata: {name: gpus}
        spec: {selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com'"}}]}
  - include: {file: files/daemon-set.yaml, vars: {name: driver, image: nvidia/k8s-dra-driver-gpu:v1}}
  - include:
      file: files/daemon-set.yaml
      vars: {name: plugin, container: main, image: nvidia/k8s-device-plugin, mounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]}
    when: "${{ plugin }}"
  - {delete: {workloads: ds/driver}, when: "${{ removed }}"}
  - expect: [{singleAdvertiser: {}}, {allocates: {deviceClass: gpus}}, {allocates: {deviceClass: gpus}}]
variants:
  - {name: alone}
  - {name: beside-a-plugin, vars: {plugin: true}, reproduces: {reason: MultipleAdvertisers, workload: ds/driver}}
  - {name: compute-domains-only, vars: {plugin: true, container: compute-domains}, reproduces: Unschedulable}
  - {name: removed, vars: {removed: true}, reproduces: [NoAdvertiser, Unschedulable]}
---
apiVersion: landfall/v1
kind: Scenario
name: rivals-of-a-dra-driver
cluster: {nodes: [{name: a, gpus: 1}]}
standIns: "${{ rival }}"
steps:
  - include: {file: files/daemon-set.yaml, vars: {name: driver, image: k8s-dra-driver-gpu}}
  - include: {file: files/daemon-set.yaml, vars: {name: rival, image: rival}}
  - expect: {singleAdvertiser: {}}
variants:
  - {name: the-same-driver, vars: {rival: {image: rival, draDriver: gpu.nvidia.com}}, reproduces: MultipleAdvertisers}
  - {name: another-driver, vars: {rival: {image: rival, draDriver: gpu.example.com}}, reproduces: MultipleAdvertisers}
  - {name: time-sliced, vars: {rival: {image: rival, advertises: nvidia.com/gpu.shared}}, reproduces: MultipleAdvertisers}
  - {name: other-devices, vars: {rival: {image: rival, advertises: example.com/nic}}}
