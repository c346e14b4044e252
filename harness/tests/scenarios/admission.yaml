apiVersion: landfall/v1
kind: Scenario
name: refusals
description: Each kind of refusal is firm for each kind of workload, and is withdrawn once its cause is cured.
timeout: 30s
vars:
  kind: DaemonSet
  apiVersion: apps/v1
  selector: {matchLabels: {app: w}}
  restartPolicy: Always
  account: default
  runtimeClass: null
  privileged: false
  obstacles: &nothing {apiVersion: v1, kind: ConfigMap, metadata: {name: nothing}}
  cure: *nothing
cluster: files/two-workers.yaml
steps:
  - apply: {namespace: ops, objects: "${{ obstacles }}"}
  - apply:
      namespace: ops
      objects:
        apiVersion: "${{ apiVersion }}"
        kind: "${{ kind }}"
        metadata: {name: w}
        spec:
          selector: "${{ selector }}"
          template:
            metadata: {labels: {app: w}}
            spec:
              restartPolicy: "${{ restartPolicy }}"
              serviceAccountName: "${{ account }}"
              runtimeClassName: "${{ runtimeClass }}"
              containers: [{name: c, image: example.com/w:1, securityContext: {privileged: "${{ privileged }}"}}]
  - apply: {namespace: ops, objects: "${{ cure }}"}
  - expect:
      - scheduled: {workloads: "*/w", nodes: a, ready: true}
variants:
  - {name: daemonset, vars: {account: missing}, reproduces: {reason: AdmissionRefused, workload: ds/w, node: a}}
  - {name: deployment, vars: {account: missing, kind: Deployment}, reproduces: {reason: AdmissionRefused, workload: deploy/w}}
  - {name: statefulset, vars: {account: missing, kind: StatefulSet}, reproduces: AdmissionRefused}
  - {name: replicaset, vars: {account: missing, kind: ReplicaSet}, reproduces: AdmissionRefused}
  - name: job
    vars: {account: missing, kind: Job, apiVersion: batch/v1, selector: null, restartPolicy: Never}
    reproduces: AdmissionRefused
  - name: account-made-a-moment-later
    vars: {account: late, cure: &account {apiVersion: v1, kind: ServiceAccount, metadata: {name: late}}}
  - name: account-made-a-moment-later-for-a-job
    vars: {account: late, cure: *account, kind: Job, apiVersion: batch/v1, selector: null, restartPolicy: Never}
  - {name: runtime-class, vars: {runtimeClass: missing}, reproduces: AdmissionRefused}
  - name: runtime-class-that-selects-other-nodes
    vars:
      runtimeClass: picky
      obstacles: {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: picky}, handler: runc, scheduling: {nodeSelector: {pool: c}}}
    reproduces: SelectorMismatch
  - name: pod-security
    vars:
      privileged: true
      obstacles: {apiVersion: v1, kind: Namespace, metadata: {name: ops, labels: {pod-security.kubernetes.io/enforce: baseline}}}
    reproduces: AdmissionRefused
  - {name: pod-security-did-not-leak, vars: {privileged: true}}
  - name: quota
    vars: {obstacles: {apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: "0"}}}}
    reproduces: AdmissionRefused
  - name: policy
    vars:
      obstacles:
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicy
          metadata: {name: no-pods}
          spec:
            matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
            validations: [{expression: "false"}]
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicyBinding
          metadata: {name: no-pods}
          spec: {policyName: no-pods, validationActions: [Deny]}
    reproduces: AdmissionRefused
  - {name: neither-quota-nor-policy-leaked}
---
apiVersion: landfall/v1
kind: Scenario
name: cluster-admission
description: The cluster's own settings, enforced by its API server.
cluster:
  admission: {podSecurity: baseline, criticalPodQuota: true, extendedResourceToleration: true}
  nodes: [{name: a, gpus: 1, advertises: nvidia.com/gpu, taints: ["nvidia.com/gpu=present:NoSchedule"]}]
vars: {namespace: ops, priority: null, hostNetwork: false, limits: {nvidia.com/gpu: 1}}
steps:
  - apply:
      namespace: "${{ namespace }}"
      objects:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: w}
        spec:
          template:
            spec:
              restartPolicy: Never
              priorityClassName: "${{ priority }}"
              hostNetwork: "${{ hostNetwork }}"
              containers: [{name: c, image: example.com/w:1, resources: {limits: "${{ limits }}"}}]
  - expect:
      - scheduled: {workloads: job/w, nodes: a, ready: true}
variants:
  - {name: a-gpu-request-brings-its-toleration}
  - {name: no-request-no-toleration, vars: {limits: {}}, reproduces: UntoleratedTaint}
  - {name: default-level, vars: {hostNetwork: true}, reproduces: AdmissionRefused}
  - {name: critical-pod-without-quota, vars: {priority: system-node-critical}, reproduces: AdmissionRefused}
  - {name: kube-system-is-exempt, vars: {namespace: kube-system, priority: system-node-critical, hostNetwork: true}}
