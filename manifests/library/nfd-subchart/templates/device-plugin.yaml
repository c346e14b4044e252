# The real chart hands these tolerations to the operator, which puts them on each operand.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: device-plugin}
spec:
  selector: {matchLabels: {app: device-plugin}}
  template:
    metadata: {labels: {app: device-plugin}}
    spec:
      nodeSelector: {feature.node.kubernetes.io/pci-10de.present: "true"}
      tolerations: {{ toJson .Values.daemonsets.tolerations }}
      containers:
        - name: plugin
          image: nvcr.io/nvidia/k8s-device-plugin:v0.19.1
          volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
      volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
