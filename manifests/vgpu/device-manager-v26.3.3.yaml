# As GPU Operator v26.3.3 makes it from `daemonsets: {}`: no toleration and no priority class.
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
      containers:
        - name: vgpu-device-manager
          image: nvcr.io/nvidia/cloud-native/vgpu-device-manager:v0.4.1
