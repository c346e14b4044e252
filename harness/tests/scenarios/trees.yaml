apiVersion: landfall/v1
kind: Scenario
name: trees
cluster: files/two-workers.yaml
steps:
  - apply: {files: files/agent.yaml}
  - expect: "${{ check }}"
variants:
  - name: match-holds
    vars: {check: {match: {apiVersion: apps/v1, kind: DaemonSet, status: {(numberReady == `1`): true}}}}
  - name: match-differs
    vars: {check: {match: {apiVersion: apps/v1, kind: DaemonSet, status: {numberReady: 2}}}}
    reproduces: {reason: Mismatch, workload: ds/agent}
  - name: match-finds-nothing
    vars: {check: {match: {apiVersion: v1, kind: ConfigMap, metadata: {name: absent}}}}
    reproduces: Mismatch
  - name: each-holds
    vars: {check: {each: {nodes: all, match: {status: {capacity: {pods: "110"}}}}}}
  - name: each-names-the-one-that-differs
    vars: {check: {each: {nodes: all, match: {(spec.taints): null}}}}
    reproduces: {reason: Mismatch, node: b}
  - name: each-of-nothing
    vars: {check: {each: {workloads: ds/absent, match: {kind: DaemonSet}}}}
    reproduces: NoSuchWorkload
