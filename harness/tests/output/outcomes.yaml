# One scenario for each way in which a result is shown.
apiVersion: landfall/v1
kind: Scenario
name: passes
cluster: cluster.yaml
steps:
  - apply: {files: agent.yaml}
  - expect: {scheduled: {workloads: ds/agent, nodes: a}}
---
apiVersion: landfall/v1
kind: Scenario
name: passes-with-a-warning-and-an-assumption
cluster: cluster.yaml
steps:
  - apply:
      objects:
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, dta: {}}
        - apiVersion: admissionregistration.k8s.io/v1
          kind: ValidatingWebhookConfiguration
          metadata: {name: gate}
          webhooks:
            - name: gate.example.com
              sideEffects: None
              admissionReviewVersions: [v1]
              clientConfig: {url: "https://webhook.example.com/pods"}
              rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  - apply: {files: agent.yaml}
  - expect: {scheduled: {workloads: ds/agent, nodes: a}}
---
apiVersion: landfall/v1
kind: Scenario
name: bug
description: The agent lacks a toleration.
bug: https://example.com/issues/1
cluster: cluster.yaml
vars: {node: b}
steps:
  - apply: {files: agent.yaml}
  - expect: {scheduled: {workloads: ds/agent, nodes: "${{ node }}"}}
variants:
  - {name: reproduced, reproduces: UntoleratedTaint}
  - {name: not-reproduced, vars: {node: a}, reproduces: UntoleratedTaint}
---
apiVersion: landfall/v1
kind: Scenario
name: every-check-fails
cluster: cluster.yaml
standIns: {workloads: ds/misspelt, behaves: fails}
steps:
  - apply: {files: agent.yaml}
  - expect: {nodeCount: {nodes: all, min: 2}}
  - apply: {objects: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, dta: {}}}
  - node: {nodes: a, taint: "drain=now:NoExecute"}
  - expect:
      - scheduled: {workloads: ds/agent, nodes: gpu, name: reaches <every> GPU, remediation: Ask the "ML" team & wait.}
      - notScheduled: {workloads: ds/agent, nodes: b, because: SelectorMismatch}
      - everythingScheduled: {}
      - singleAdvertiser: {}
      - allocates: {nodes: a}
      - nodeLabel: {nodes: all, rule: pool=a}
      - nodeCount: {nodes: gpu, max: 1}
      - valuesConsumed: {}
      - rolledOut: {workloads: ds/agnet}
      - undisturbed: {workloads: ds/agent}
      - noLikelyMistake: {}
      - match: {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, status: {desiredNumberScheduled: 2}}
      - each: {nodes: all, match: {metadata: {labels: {pool: b}}}}
---
apiVersion: landfall/v1
kind: Scenario
name: a-step-fails
cluster: cluster.yaml
vars: {step: {}}
steps:
  - ${{ step }}
  - expect: {nodeCount: {nodes: all, min: 2}}
variants:
  - {name: run, vars: {step: {run: echo last words; exit 7}}}
  - {name: apply, vars: {step: {apply: {objects: {apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}}}}}
  - {name: delete, vars: {step: {delete: {workloads: ds/absent}}}}
  - {name: node, vars: {step: {node: {nodes: {selector: pool=c}, cordon: true}}}}
---
apiVersion: landfall/v1
kind: Scenario
name: is-skipped
cluster: cluster.yaml
requires: [kubelet]
steps:
  - expect: {nodeCount: {nodes: all, min: 2}}
---
apiVersion: landfall/v1
kind: Scenario
name: has-no-verdict
cluster: cluster.yaml
steps:
  - controller: {command: echo last words; exit 3}
  - expect: {nodeCount: {nodes: all, min: 2}}
