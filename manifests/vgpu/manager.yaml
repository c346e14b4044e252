# The vGPU host driver, cut down to what decides placement.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-vgpu-manager-daemonset
spec:
  selector:
    matchLabels: {app: nvidia-vgpu-manager-daemonset}
  template:
    metadata:
      labels: {app: nvidia-vgpu-manager-daemonset}
    spec:
      nodeSelector:
        nvidia.com/gpu.deploy.vgpu-manager: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      priorityClassName: system-node-critical
      containers:
        - name: vgpu-manager
          image: registry.example.com/vgpu-manager:580
