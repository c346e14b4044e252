# NVIDIA's plugin with its config manager, as its own chart installs it.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: plugin}
spec:
  selector: {matchLabels: {app: plugin}}
  template:
    metadata: {labels: {app: plugin}}
    spec:
      containers:
        - name: sidecar
          image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
          command: [config-manager]
          env:
            - {name: CONFIG_FILE_SRCDIR, value: /available}
            - {name: CONFIG_FILE_DST, value: /config/config.yaml}
            - {name: FALLBACK_STRATEGIES, value: "named,single"}
          volumeMounts: [{name: available, mountPath: /available}]
        - name: plugin
          image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
          env: [{name: CONFIG_FILE, value: /config/config.yaml}, {name: MPS_ROOT, value: /run/nvidia/mps}]
          volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
      volumes:
        - {name: available, configMap: {name: configs}}
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
