apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nfd-worker}
spec:
  selector: {matchLabels: {app: nfd-worker}}
  template:
    metadata: {labels: {app: nfd-worker}}
    spec:
      tolerations: {{ toJson .Values.worker.tolerations }}
      containers: [{name: worker, image: "registry.k8s.io/nfd/node-feature-discovery:v0.17.3"}]
