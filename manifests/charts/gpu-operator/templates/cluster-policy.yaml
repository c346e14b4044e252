apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec:
  daemonsets:
    priorityClassName: {{ quote .Values.daemonsets.priorityClassName }}
    {{- with .Values.daemonsets.tolerations }}
    tolerations: {{ toJson . }}
    {{- end }}
  sandboxWorkloads: {{ pick .Values.sandboxWorkloads "enabled" "defaultWorkload" | toJson }}
  {{- range list "driver" "toolkit" "devicePlugin" "gfd" "dcgm" "dcgmExporter" "migManager" "vgpuManager" "vgpuDeviceManager" "sandboxDevicePlugin" "validator" }}
  {{ . }}: {{ pick (get $.Values .) "enabled" "resources" | toJson }}
  {{- end }}
