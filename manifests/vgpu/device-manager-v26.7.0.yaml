# As GPU Operator v26.7.0 makes it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-vgpu-device-manager
spec:
  selector:
    matchLabels: {app: nvidia-vgpu-device-manager}
  template:
    metadata:
      labels: {app: nvidia-vgpu-device-manager}
    spec:
      nodeSelector:
        nvidia.com/gpu.deploy.vgpu-device-manager: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      priorityClassName: system-node-critical
      containers:
        - name: vgpu-device-manager
          image: nvcr.io/nvidia/cloud-native/vgpu-device-manager:v0.4.1
