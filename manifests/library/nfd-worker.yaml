# NFD's worker, with the tolerations that the GPU Operator's chart gives it.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nfd-worker}
spec:
  selector: {matchLabels: {app: nfd-worker}}
  template:
    metadata: {labels: {app: nfd-worker}}
    spec:
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers: [{name: worker, image: "registry.k8s.io/nfd/node-feature-discovery:v0.17.3"}]
