apiVersion: landfall/v1
kind: Scenario
name: webhook-on-the-way-to-a-node
description: A webhook lets a pod through only while its Service has a Ready pod, or if its failures are ignored.
cluster: files/two-workers.yaml
vars: {policy: Fail, resource: pods, change: "true", client: {service: {name: server, namespace: hooks}}}
steps:
  - apply:
      namespace: hooks
      files: files/webhook-server.yaml
      objects:
        apiVersion: admissionregistration.k8s.io/v1
        kind: MutatingWebhookConfiguration
        metadata: {name: gate}
        webhooks:
          - name: gate.example.com
            failurePolicy: "${{ policy }}"
            sideEffects: None
            admissionReviewVersions: [v1]
            clientConfig: "${{ client }}"
            namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
            rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: ["${{ resource }}"]}]
  - run: ${{ change }}
  - apply: {files: files/agent.yaml}
  - expect:
      - scheduled: {workloads: ds/agent, nodes: a}
      # What Landfall adds to the configuration is not shown to a check.
      - match:
          apiVersion: admissionregistration.k8s.io/v1
          kind: MutatingWebhookConfiguration
          metadata: {name: gate}
          webhooks: [{(matchConditions): null, clientConfig: "${{ client }}"}]
variants:
  - name: ready
  - name: placeholder-for-a-ca-bundle
    vars: {client: {service: {name: server, namespace: hooks}, caBundle: Cg==}}
  - name: outside-the-cluster
    vars: {client: {url: "https://webhook.example.com/pods"}}
  - name: no-pod
    vars: &no-pod {change: kubectl -n hooks scale deploy/server --replicas 0}
    reproduces: &refused {reason: AdmissionRefused, workload: ds/agent, node: a}
  - name: no-pod-for-bindings
    vars: {<<: *no-pod, resource: pods/binding}
    reproduces: *refused
  - name: no-pod-and-ignored
    vars: {<<: *no-pod, policy: Ignore}
  - name: no-such-port
    vars: {client: {service: {name: server, namespace: hooks, port: 9443}}}
    reproduces: *refused
  - name: no-such-service
    vars: {client: {service: {name: other, namespace: hooks}}}
    reproduces: *refused
---
apiVersion: landfall/v1
kind: Scenario
name: webhook-that-comes-up
description: A refusal is not final once the webhook has a pod.
cluster: files/two-workers.yaml
steps:
  - apply:
      objects:
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingWebhookConfiguration
        metadata: {name: gate}
        webhooks:
          - name: gate.example.com
            sideEffects: None
            admissionReviewVersions: [v1]
            clientConfig: {service: {name: server, namespace: hooks}}
            namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
            rules: [{apiGroups: ["", apps], apiVersions: [v1], operations: [CREATE], resources: ["${{ resource }}"]}]
  - apply: {files: [files/agent.yaml, files/webhook-server.yaml]}
  - expect: {notScheduled: {workloads: "${{ refused }}", nodes: a, because: AdmissionRefused}}
  - apply: {namespace: hooks, files: files/webhook-server.yaml}
  - expect: {scheduled: {workloads: [ds/agent, default/deploy/server], nodes: a}}
variants:
  - {name: bindings, vars: {resource: pods/binding, refused: [ds/agent, deploy/server]}}
  - {name: replica-sets, vars: {resource: replicasets, refused: deploy/server}}
---
apiVersion: landfall/v1
kind: Scenario
name: own-writes
description: What refuses every request stops the scenario's writes, and none of Landfall's or of the control plane's bookkeeping.
cluster: {nodes: [{name: a, gpus: 1, advertises: nvidia.com/gpu}]}
vars:
  rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}]
  edits: false
steps:
  - apply: {files: files/agent.yaml}
  - expect: {scheduled: {workloads: ds/agent, nodes: a}}
  - when: "${{ by }} == webhook"
    apply:
      objects:
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingWebhookConfiguration
        metadata: {name: everything}
        webhooks:
          - name: everything.example.com
            sideEffects: None
            admissionReviewVersions: [v1]
            clientConfig: {service: {name: absent, namespace: default}}
            rules: "${{ rules }}"
  - when: "${{ by }} == policy"
    apply:
      objects:
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicy
          metadata: {name: everything}
          spec: {matchConstraints: {resourceRules: "${{ rules }}"}, validations: [{expression: "false"}]}
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingAdmissionPolicyBinding
          metadata: {name: everything}
          spec: {policyName: everything, validationActions: [Deny]}
  - node: {add: [{name: late, taints: ["dedicated=ml:NoSchedule"]}]}
  - run: "! kubectl create configmap refused"
  - expect:
      - scheduled: {workloads: ds/agent, nodes: a, ready: true}
      - allocates: {nodes: a}
  - when: "${{ edits }} == true"
    node: {nodes: a, label: refused=yes}
variants:
  - {name: webhook, vars: {by: webhook}}
  - {name: policy, vars: {by: policy}}
  - {name: node-step, vars: {by: webhook, edits: true}, reproduces: {reason: ApplyRejected, node: a}}
---
apiVersion: landfall/v1
kind: Scenario
name: conversion-webhook
cluster: files/two-workers.yaml
vars: {bundle: "", service: server}
steps:
  - apply:
      files: files/webhook-server.yaml
      objects:
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: queues.example.com}
        spec:
          group: example.com
          scope: Cluster
          names: {plural: queues, kind: Queue}
          conversion:
            strategy: Webhook
            webhook:
              conversionReviewVersions: [v1]
              clientConfig: {service: {name: "${{ service }}", namespace: default}, caBundle: "${{ bundle }}"}
          versions:
            - &version {name: v1, served: true, storage: false, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer}}}}}
            - {<<: *version, name: v2, storage: true}
  - apply: {objects: {apiVersion: example.com/v1, kind: Queue, metadata: {name: q}, size: 8}}
  - expect: {match: {apiVersion: example.com/v2, kind: Queue, metadata: {name: q}, size: 8}}
variants:
  - name: ready
  - name: placeholder-for-a-ca-bundle
    vars: {bundle: Cg==}
  - name: no-such-service
    vars: {service: other}
    reproduces: {reason: ApplyRejected}
---
apiVersion: landfall/v1
kind: Scenario
name: api-service-that-nothing-answers
cluster: files/two-workers.yaml
steps:
  - apply:
      files: files/webhook-server.yaml
      objects:
        apiVersion: apiregistration.k8s.io/v1
        kind: APIService
        metadata: {name: v1.metrics.example.com}
        spec:
          {group: metrics.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1,
           insecureSkipTLSVerify: true, service: {name: server, namespace: default}}
  - helm: {chart: files/chart, namespace: brief}
  - expect: {valuesConsumed: {}}
  # A pod that takes its time holds up the rest of the namespace, which must not be left behind.
  - run: |
      set -e
      pod=$(kubectl -n brief get pods -o name)
      kubectl -n brief patch "$pod" -p '{"metadata": {"finalizers": ["example.com/slow"]}}'
      kubectl delete namespace brief --wait=false
      kubectl wait namespace/brief --for condition=NamespaceDeletionDiscoveryFailure
      kubectl -n brief get daemonsets,secrets
      kubectl -n brief patch "$pod" --type merge -p '{"metadata": {"finalizers": null}}'
      kubectl wait namespace/brief --for delete
      test -z "$(kubectl -n brief get daemonsets,secrets -o name)"
  - apply: {files: files/agent.yaml}
  - expect: {scheduled: {workloads: ds/agent, nodes: a}}
