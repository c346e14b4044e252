apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: device-plugin
spec:
  selector:
    matchLabels: {app: device-plugin}
  template:
    metadata:
      labels: {app: device-plugin}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        # The image is never pulled. Landfall knows from its name what it advertises.
        - name: plugin
          image: nvcr.io/nvidia/k8s-device-plugin:v0.18.0
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
      volumes:
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins}
