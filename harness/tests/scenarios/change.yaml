apiVersion: landfall/v1
kind: Scenario
name: rollout
description: One Ready pod is not a finished rollout, for any kind of workload.
matrix:
  kind: [DaemonSet, Deployment, StatefulSet]
cluster: {nodes: [{name: a, count: 2}]}
standIns: {image: "*/w:${{ broken }}", behaves: hangsInInit}
steps:
  - include: {file: files/workload.yaml, vars: {version: 1}}
  - expect: {rolledOut: {workloads: "*/w"}}
  - include: {file: files/workload.yaml, vars: {version: 2}}
  - apply: {objects: {apiVersion: v1, kind: Pod, metadata: {name: other}, spec: {containers: [{name: c, image: example.com/w:3}]}}}
  - expect: {rolledOut: {workloads: "*/w"}}
variants:
  - {name: completes, vars: {broken: 3}}
  - {name: stalls, vars: {broken: 2}, reproduces: {reason: RolloutStalled, workload: "*/w"}}
---
apiVersion: landfall/v1
kind: Scenario
name: rollout-on-delete
cluster: {nodes: [{name: a}]}
steps:
  - include: {file: files/daemon-set.yaml, vars: {name: w, image: "w:1", strategy: OnDelete}}
  - include: {file: files/daemon-set.yaml, vars: {name: w, image: "w:2", strategy: OnDelete}}
  - {delete: {podsOf: ds/w}, when: "${{ deleted }}"}
  - expect: {rolledOut: {workloads: ds/w}}
variants:
  - {name: kept, vars: {deleted: false}, reproduces: RolloutStalled}
  - {name: deleted, vars: {deleted: true}}
---
apiVersion: landfall/v1
kind: Scenario
name: disturbances
description: Whatever takes a pod away is seen, also when all looks well again, and only until the next `expect`.
vars: {kind: Deployment, version: 1, then: {node: {nodes: a, label: other=x}}, looks: false}
cluster: {nodes: [{name: a, pods: 2}]}
steps:
  - include: files/workload.yaml
  - expect: {undisturbed: {workloads: "*/w"}}
  - "${{ change }}"
  - "${{ then }}"
  - {expect: {nodeCount: {nodes: a, min: 1}}, when: "${{ looks }}"}
  - expect: {undisturbed: {workloads: "*/w"}}
variants:
  - {name: no-schedule-taint, vars: {change: {node: {nodes: a, taint: "x:NoSchedule"}}}}
  - name: evicted
    vars: {change: {node: {nodes: a, taint: "x:NoExecute"}}, then: {node: {nodes: a, taint: x-}}}
    reproduces: {reason: Disrupted, workload: deploy/w, node: a}
  - {name: deleted-whole, vars: {change: {delete: {workloads: deploy/w}}}, reproduces: Disrupted}
  - {name: before-the-last-expect, vars: {change: {delete: {podsOf: deploy/w}}, looks: true}}
  - name: preempted
    vars:
      change:
        apply:
          objects:
            - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10}
            - {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {priorityClassName: high, containers: [{name: c, image: c}]}}
    reproduces: Disrupted
---
apiVersion: landfall/v1
kind: Scenario
name: eligible
description: A node that is full just now is still one that a workload could land on.
matrix:
  kind: [Deployment, StatefulSet, ReplicaSet]
vars: {version: 1}
cluster: {nodes: [{name: a}, {name: full, pods: 0}]}
steps:
  - include: files/workload.yaml
  - expect: {notScheduled: {workloads: "*/w", nodes: full}}
variants: {name: open, reproduces: {reason: Eligible, node: full}}
---
apiVersion: landfall/v1
kind: Scenario
name: old-pods-that-no-status-counts
cluster: {nodes: [{name: a}]}
steps:
  - {include: {file: files/workload.yaml, vars: {kind: ReplicaSet, version: 1}}, when: "${{ kind }} == ReplicaSet"}
  - {include: {file: files/daemon-set.yaml, vars: {name: w, image: "w:1", strategy: OnDelete}}, when: "${{ kind }} == DaemonSet"}
  - node: {nodes: a, taint: "x:NoSchedule"}
  - expect: {rolledOut: {workloads: "*/w"}}
  - {include: {file: files/workload.yaml, vars: {kind: ReplicaSet, version: 2}}, when: "${{ kind }} == ReplicaSet"}
  - {include: {file: files/daemon-set.yaml, vars: {name: w, image: "w:2", strategy: OnDelete}}, when: "${{ kind }} == DaemonSet"}
  - expect: {rolledOut: {workloads: "*/w"}}
variants:
  - {name: replica-set, vars: {kind: ReplicaSet}, reproduces: RolloutStalled}
  - {name: daemon-set, vars: {kind: DaemonSet}, reproduces: RolloutStalled}
