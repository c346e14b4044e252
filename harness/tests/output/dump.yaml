apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: system}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: {nvidia.com/gpu.present: "true"}}
    spec: {taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: agent, namespace: default, uid: agent, generation: 1}
    spec: {template: {spec: {containers: [{name: agent, image: "example.com/agent:1"}]}}}
    status: {observedGeneration: 1, desiredNumberScheduled: 1, currentNumberScheduled: 1}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: agent-abcde
      namespace: default
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: agent, controller: true}]
    spec: {nodeName: system, containers: [{name: agent, image: "example.com/agent:1"}]}
    status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
