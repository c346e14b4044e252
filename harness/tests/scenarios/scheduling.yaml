apiVersion: landfall/v1
kind: Scenario
name: room
description: The scheduler's refusal is firm when there is no room, but not while a preemption is under way.
timeout: 30s
vars: {priority: null, cpu: "3", ports: []}
cluster: files/two-workers.yaml
steps:
  - apply:
      objects:
        apiVersion: v1
        kind: Pod
        metadata: {name: filler}
        spec:
          containers: [{name: c, image: example.com/app:1, ports: [{containerPort: 80, hostPort: 9400}], resources: {requests: {cpu: "3"}}}]
  - apply:
      objects:
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: w}
        spec:
          selector: {matchLabels: {app: w}}
          template:
            metadata: {labels: {app: w}}
            spec:
              priorityClassName: "${{ priority }}"
              containers: [{name: c, image: example.com/w:1, ports: "${{ ports }}", resources: {requests: {cpu: "${{ cpu }}"}}}]
  - expect:
      - scheduled: {workloads: ds/w, nodes: a}
variants:
  - {name: fits, vars: {cpu: "1"}}
  - {name: no-cpu, reproduces: {reason: Unschedulable, node: a}}
  - {name: port-taken, vars: {cpu: "0", ports: [{containerPort: 80, hostPort: 9400}]}, reproduces: Unschedulable}
  - {name: preempts, vars: {priority: system-node-critical}}
---
apiVersion: landfall/v1
kind: Scenario
name: replicas
timeout: 30s
vars: {kind: Deployment, replicas: 2, affinity: null, selector: {}, gates: [], readiness: [], nodes: a}
cluster: files/two-workers.yaml
steps:
  - apply:
      objects:
        apiVersion: apps/v1
        kind: "${{ kind }}"
        metadata: {name: w}
        spec:
          replicas: "${{ replicas }}"
          selector: {matchLabels: {app: w}}
          template:
            metadata: {labels: {app: w}}
            spec:
              affinity: "${{ affinity }}"
              nodeSelector: "${{ selector }}"
              schedulingGates: "${{ gates }}"
              readinessGates: "${{ readiness }}"
              containers: [{name: c, image: example.com/w:1}]
  - expect:
      - scheduled: {workloads: "*/w", nodes: "${{ nodes }}", ready: true}
variants:
  - {name: deployment}
  - {name: statefulset, vars: {kind: StatefulSet, replicas: 3}}
  - {name: none-wanted, vars: {replicas: 0}, reproduces: NoPodsWanted}
  - {name: kept-off-by-a-taint, vars: {nodes: b}, reproduces: {reason: UntoleratedTaint, node: b}}
  - {name: statefulset-held-at-its-first, vars: {kind: StatefulSet, selector: {pool: c}}, reproduces: SelectorMismatch}
  - {name: gated, vars: {gates: [{name: example.com/quota}]}, reproduces: Unschedulable}
  - {name: never-ready, vars: {readiness: [{conditionType: example.com/ok}]}, reproduces: NotReady}
  - name: anti-affinity
    vars:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: w}}}
    reproduces: Unschedulable
---
apiVersion: landfall/v1
kind: Scenario
name: bare-pod
timeout: 30s
vars: {node: null, cpu: "1", check: {scheduled: {workloads: pod/p, nodes: a, ready: true}}}
cluster: {nodes: [{name: a, cpu: 2}, {name: full, pods: 0}]}
steps:
  - apply:
      objects:
        apiVersion: v1
        kind: Pod
        metadata: {name: p}
        spec: {nodeName: "${{ node }}", containers: [{name: c, image: example.com/p:1, resources: {requests: {cpu: "${{ cpu }}"}}}]}
  - expect: "${{ check }}"
variants:
  - {name: names-its-node, vars: {node: a}}
  - {name: turned-away-by-the-kubelet, vars: {node: a, cpu: "3"}, reproduces: Unschedulable}
  - {name: names-no-real-node, vars: {node: nowhere}, reproduces: SelectorMismatch}
  - {name: merely-went-elsewhere, vars: {check: &away {notScheduled: {workloads: pod/p, nodes: full}}}, reproduces: Eligible}
  - {name: pinned-elsewhere, vars: {node: a, check: *away}}
---
apiVersion: landfall/v1
kind: Scenario
name: update
description: A second apply is judged when its rollout has ended or stalled, never on the old pods.
timeout: 30s
vars: {kind: DaemonSet, cpu: "1", account: default}
cluster: {nodes: [{name: old, count: 3, labels: {both: "true"}}, {name: new, labels: {pool: new}}]}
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
            spec: {nodeSelector: {both: "true"}, containers: [{name: c, image: example.com/w:1}]}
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
              nodeSelector: "${{ selector }}"
              serviceAccountName: "${{ account }}"
              containers: [{name: c, image: example.com/w:2, resources: {requests: {cpu: "${{ cpu }}"}}}]
  - expect:
      - scheduled: {workloads: "*/w", nodes: "${{ nodes }}", only: true}
variants:
  - {name: a-removed-selector-is-removed, vars: {selector: {}, nodes: all}}
  - {name: daemonset-stalls, vars: {selector: &both {both: "true"}, nodes: old, cpu: "99"}, reproduces: Unschedulable}
  - {name: daemonset-is-refused, vars: {selector: *both, nodes: old, account: missing}, reproduces: AdmissionRefused}
  - {name: deployment-moves, vars: {kind: Deployment, selector: {pool: new}, nodes: new}}
  - {name: deployment-stalls, vars: {kind: Deployment, selector: *both, nodes: old, cpu: "99"}, reproduces: Unschedulable}
  - {name: deployment-is-refused, vars: {kind: Deployment, selector: *both, nodes: old, account: missing}, reproduces: AdmissionRefused}
  - {name: statefulset-moves, vars: {kind: StatefulSet, selector: {pool: new}, nodes: new}}
