# Applications for the scenarios in gitops.yaml, which choose among them with `only`.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: all}
spec:
  goTemplate: true
  generators:
    - list:
        elements:
          - {name: plain, namespace: own, option: CreateNamespace=true, hookPool: a}
          - {name: hook-on-b, namespace: own, option: CreateNamespace=true, hookPool: b}
          - {name: no-option, namespace: other, option: CreateNamespace=false, hookPool: a}
          - {name: no-destination, namespace: "", option: CreateNamespace=true, hookPool: a}
  template:
    metadata: {name: "{{ .name }}"}
    spec:
      destination: {namespace: "{{ .namespace }}"}
      syncPolicy: {syncOptions: ["{{ .option }}"]}
      source:
        path: chart
        helm:
          valuesObject: {hook: {enabled: true, phase: pre-upgrade, pool: "{{ .hookPool }}"}}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: privileged}
spec:
  destination: {namespace: privileged}
  syncPolicy:
    syncOptions: [CreateNamespace=true]
    managedNamespaceMetadata: {labels: {pod-security.kubernetes.io/enforce: privileged}}
  source: {path: plugin}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: unlabelled}
spec:
  destination: {namespace: unlabelled}
  syncPolicy: {syncOptions: [CreateNamespace=true]}
  source: {path: plugin}
