apiVersion: landfall/v1
kind: Scenario
name: policy-that-goes-by-the-user
description: Pods are made and bound by the same users as on a real cluster, and none of those is an admin.
cluster: files/two-workers.yaml
vars: {resource: pods}
steps:
  - apply:
      objects:
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicy
          metadata: {name: gate}
          spec:
            matchConstraints:
              resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: ["${{ resource }}"]}]
            validations: [{expression: "${{ allowed }}"}]
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicyBinding
          metadata: {name: gate}
          spec: {policyName: gate, validationActions: [Deny]}
  - apply: {files: files/agent.yaml}
  - expect: {scheduled: {workloads: ds/agent, nodes: a}}
variants:
  - name: only-its-controller
    vars: {allowed: "request.userInfo.username == 'system:serviceaccount:kube-system:daemon-set-controller'"}
  - name: only-admins
    vars: &admins {allowed: "'system:masters' in request.userInfo.groups"}
    reproduces: &refused {reason: AdmissionRefused, workload: ds/agent, node: a}
  - name: only-admins-bind
    vars: {<<: *admins, resource: pods/binding}
    reproduces: *refused
---
apiVersion: landfall/v1
kind: Scenario
name: policy-with-parameters
description: The policy reads a ConfigMap in the pod's namespace. A probe's namespace has none, and it runs all the same.
cluster: {nodes: [{name: a, gpus: 1, advertises: nvidia.com/gpu}]}
vars: {parameters: limits, allowed: "yes"}
steps:
  - apply:
      objects:
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: "${{ parameters }}"}, data: {allowed: "${{ allowed }}"}}
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicy
          metadata: {name: gate}
          spec:
            paramKind: {apiVersion: v1, kind: ConfigMap}
            matchConstraints:
              resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
            validations: [{expression: "params.data.allowed == 'yes'"}]
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicyBinding
          metadata: {name: gate}
          spec: {policyName: gate, validationActions: [Deny], paramRef: {name: limits, parameterNotFoundAction: Deny}}
  - apply: {files: files/agent.yaml}
  - expect:
      - scheduled: {workloads: ds/agent, nodes: a}
      - allocates: {nodes: a}
      - match:
          apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicy
          spec: {matchConstraints: {objectSelector: {(matchExpressions): null}}}
variants:
  - name: allowed
  - name: denied
    vars: {allowed: "no"}
    reproduces: &refused {reason: AdmissionRefused, workload: ds/agent, node: a}
  - name: missing
    vars: {parameters: other}
    reproduces: *refused
---
apiVersion: landfall/v1
kind: Scenario
name: policy-in-a-script
description: A policy is in force before the client that bound it goes on.
cluster: files/two-workers.yaml
steps:
  - run: |
      set -e
      kubectl create -f - <<END
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicy
      metadata: {name: gate}
      spec:
        matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
        validations: [{expression: "false"}]
      ---
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicyBinding
      metadata: {name: gate}
      spec: {policyName: gate, validationActions: [Deny]}
      END
      kubectl create -f files/agent.yaml
  - expect: {notScheduled: {workloads: ds/agent, nodes: a, because: AdmissionRefused}}
