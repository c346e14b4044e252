# Stands for the plugin that GKE manages, whose own manifest is not public. It runs on every GPU node
# that has not opted out.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-gpu-device-plugin
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: gke-gpu-plugin}
  template:
    metadata:
      labels: {app: gke-gpu-plugin}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: cloud.google.com/gke-accelerator
                    operator: Exists
                  - key: gke-no-default-nvidia-gpu-device-plugin
                    operator: NotIn
                    values: ["true"]
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      containers:
        - name: device-plugin
          image: gke.gcr.io/nvidia-gpu-device-plugin:v1
          volumeMounts:
            - {name: kubelet-plugins, mountPath: /device-plugin}
      volumes:
        - {name: kubelet-plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
