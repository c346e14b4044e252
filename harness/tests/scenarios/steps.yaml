apiVersion: landfall/v1
kind: Scenario
name: node-steps
timeout: 30s
cluster: files/two-workers.yaml
steps:
  - apply: {files: files/agent.yaml}
  - node: {nodes: b, taint: [dedicated-]}
  - node: {add: {name: late, count: 2}}
  - expect:
      - scheduled: {workloads: ds/agent, nodes: [a, b, late-1, late-2], ready: true}
  - node: {nodes: late-1, remove: true}
  - node: {nodes: late-2, taint: ["evict:NoExecute"]}
  - node: {nodes: b, taint: ["stay:NoSchedule"], label: [pool-]}
  - node: {nodes: a, cordon: true}
  - apply:
      objects: {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: example.com/p:1}]}}
  - expect:
      - scheduled: {workloads: ds/agent, nodes: [a, b], only: true}
      - notScheduled: {workloads: pod/p, nodes: all, because: UntoleratedTaint}
      - nodeLabel: {nodes: b, rule: "!pool"}
  - node: {nodes: a, cordon: false}
  - expect:
      - scheduled: {workloads: pod/p, nodes: a}
---
apiVersion: landfall/v1
kind: Scenario
name: delete
timeout: 30s
cluster: files/two-workers.yaml
steps:
  - apply: {files: files/agent.yaml}
  - node: {nodes: a, taint: ["stay:NoSchedule"]}
  - delete: "${{ what }}"
  - expect:
      - notScheduled: {workloads: ds/agent, nodes: all}
variants:
  - {name: pods, vars: {what: {podsOf: ds/agent}}}
  - {name: workload, vars: {what: {workloads: ds/agent}}, reproduces: {reason: NoSuchWorkload, workload: ds/agent}}
  - {name: files, vars: {what: {files: files/agent.yaml}}, reproduces: {reason: NoSuchWorkload, workload: ds/agent}}
  - {name: misspelt, vars: {what: {podsOf: ds/agnet}}, reproduces: {reason: NoSuchWorkload, workload: ds/agnet}}
---
apiVersion: landfall/v1
kind: Scenario
name: scripts
timeout: 30s
cluster: files/two-workers.yaml
steps:
  - run: test -z "$(ls -A '${{ scratch }}')" && cp files/agent.yaml '${{ scratch }}'
  - apply: {files: "${{ scratch }}/*.yaml"}
  - run: "${{ script }}"
  - expect:
      - scheduled: {workloads: ds/agent, nodes: all}
variants:
  - {name: changes-are-waited-for, vars: {script: kubectl taint node b dedicated-}}
  - {name: fails, vars: {script: exit 3}, reproduces: ScriptFailed}
---
apiVersion: landfall/v1
kind: Scenario
name: a-dump-applies
description: What `kubectl get -o yaml` prints applies again, although its owner is gone.
timeout: 30s
cluster: files/two-workers.yaml
steps:
  - apply: {files: files/agent.yaml}
  - run: |
      set -e
      kubectl create job once --image example.com/once:1
      kubectl create service clusterip front --tcp 80
      kubectl get ds/agent job/once svc/front -o yaml |
        sed 's|^    name: agent$|&\n    ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: gone, uid: "1"}]|' > '${{ scratch }}/dump.yaml'
      grep -q ownerReferences '${{ scratch }}/dump.yaml'
  - delete: {files: "${{ scratch }}/dump.yaml"}
  - apply: {files: "${{ scratch }}/dump.yaml"}
  - expect:
      - scheduled: {workloads: [ds/agent, job/once], nodes: a}
---
apiVersion: landfall/v1
kind: Scenario
name: apply
timeout: 30s
cluster: files/two-workers.yaml
steps:
  - apply: {files: files/agent.yaml}
  - apply: {objects: "${{ objects }}"}
  - expect:
      - everythingScheduled: {}
variants:
  - name: in-dependency-order
    vars:
      objects:
        - {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: own}, spec: {serviceAccountName: s, containers: [{name: c, image: i}]}}
        - &widget {apiVersion: example.com/v1, kind: Widget, metadata: {name: w, finalizers: [example.com/hold]}}
        - {apiVersion: v1, kind: ServiceAccount, metadata: {name: s, namespace: own}}
        - {apiVersion: v1, kind: Namespace, metadata: {name: own}}
        - apiVersion: apiextensions.k8s.io/v1
          kind: CustomResourceDefinition
          metadata: {name: widgets.example.com}
          spec:
            group: example.com
            scope: Cluster
            names: {kind: Widget, plural: widgets}
            versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  - {name: unknown-kind, vars: {objects: *widget}, reproduces: ApplyRejected}
  - name: invalid
    vars: {objects: {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: []}}}
    reproduces: {reason: ApplyRejected, workload: pod/p}
  - name: invalid-update
    vars: {objects: {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {selector: {matchLabels: {app: other}}}}}
    reproduces: {reason: ApplyRejected, workload: ds/agent}
---
apiVersion: landfall/v1
kind: Scenario
name: allocates
timeout: 30s
cluster:
  nodes:
    - {name: plugin, gpus: 1}
    - {name: service, gpus: 1, advertises: example.com/card, taints: ["dedicated:NoExecute"]}
standIns:
  - {workloads: ds/agent, advertises: example.com/card}
steps:
  - apply: {files: files/agent.yaml}
  - expect:
      - allocates: {resource: example.com/card}
      - singleAdvertiser: {resource: example.com/card, nodes: service, by: host}
  - "${{ change }}"
  - expect:
      - allocates: {resource: example.com/card}
variants:
  - {name: twice, vars: {change: {run: "true"}}}
  - {name: plugin-gone, vars: {change: {delete: {workloads: ds/agent}}}, reproduces: {reason: Unschedulable, node: plugin}}
