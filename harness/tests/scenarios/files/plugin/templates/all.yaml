apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  config.yaml: |
    version: v1
    {{- if gt (int .Values.replicas) 1 }}
    sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: {{ .Values.replicas }}}]}}
    {{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      {{- if .Values.restartsOnConfig }}
      annotations: {checksum/config: {{ .Values.replicas | toString | sha256sum }}}
      {{- end }}
    spec:
      tolerations: {{ toJson .Values.tolerations }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      containers:
        - name: plugin
          image: nvcr.io/nvidia/k8s-device-plugin:{{ .Values.tag }}
          env: [{name: CONFIG_FILE, value: /config/config.yaml}]
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
