# The operands of default.yaml, as `daemonsets.tolerations: [{operator: Exists}]` renders them.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-device-plugin-daemonset
spec:
  selector:
    matchLabels: {app: nvidia-device-plugin-daemonset}
  template:
    metadata:
      labels: {app: nvidia-device-plugin-daemonset}
    spec:
      nodeSelector:
        nvidia.com/gpu.deploy.device-plugin: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      containers:
        - name: device-plugin
          image: nvcr.io/nvidia/k8s-device-plugin:v0.18.1
          volumeMounts:
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
      volumes:
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
---
# It runs the plugin's image, but advertises nothing.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-feature-discovery
spec:
  selector:
    matchLabels: {app: gpu-feature-discovery}
  template:
    metadata:
      labels: {app: gpu-feature-discovery}
    spec:
      nodeSelector:
        nvidia.com/gpu.deploy.gpu-feature-discovery: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      containers:
        - name: gpu-feature-discovery
          image: nvcr.io/nvidia/k8s-device-plugin:v0.18.1
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-dcgm-exporter
spec:
  selector:
    matchLabels: {app: nvidia-dcgm-exporter}
  template:
    metadata:
      labels: {app: nvidia-dcgm-exporter}
    spec:
      nodeSelector:
        nvidia.com/gpu.deploy.dcgm-exporter: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      containers:
        - name: dcgm-exporter
          image: nvcr.io/nvidia/k8s/dcgm-exporter:4.4.2
