apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: gpu-operator, namespace: argocd}
spec:
  project: default
  destination: {server: "https://kubernetes.default.svc", namespace: gpu-operator}
  syncPolicy: {syncOptions: [CreateNamespace=true]}
  source:
    repoURL: https://example.com/platform.git
    path: manifests/charts/gpu-operator
    helm:
      valuesObject:
        dcgmExporter: {enabled: false}
        migManager: {enabled: false}
        daemonsets:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            - {key: dedicated, value: train, effect: NoSchedule}
