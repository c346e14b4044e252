apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: patched, namespace: flux-system}
spec:
  targetNamespace: late
  chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: flux-system}}}
  commonMetadata: {labels: {team: ml}}
  postRenderers:
    - kustomize:
        patches:
          - target: {kind: DaemonSet}
            patch: "- {op: replace, path: /spec/template/spec/${field}/pool, value: b}"
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: uncreated, namespace: flux-system}
spec:
  targetNamespace: own
  chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: flux-system}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: inside, namespace: own}
spec:
  install: {createNamespace: true}
  chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: flux-system}}}
