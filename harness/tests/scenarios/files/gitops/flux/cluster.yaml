apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: apps, namespace: flux-system}
spec:
  path: ./gitops/flux/apps
  sourceRef: {kind: GitRepository, name: flux-system}
  postBuild: {substitute: {field: nodeSelector}}
---
# Nothing says that `apps` needs this, so Flux gets there only by trying again.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: late, namespace: flux-system}
spec: {path: ./gitops/flux/late, sourceRef: {kind: GitRepository, name: flux-system}}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: loose, namespace: flux-system}
spec: {path: ./gitops/flux/loose, sourceRef: {kind: GitRepository, name: flux-system}}
