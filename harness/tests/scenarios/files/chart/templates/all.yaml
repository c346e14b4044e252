apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations:
        rendered: {{ now | unixEpoch | quote }}
        checksum/values: {{ toJson .Values | sha256sum }}
        {{- if eq .Values.mode "fancy" }}
        fancy: "yes"
        {{- end }}
    spec:
      nodeSelector: {pool: {{ required "a pool is needed" .Values.pool }}}
      tolerations: [{operator: Exists}]
      containers:
        - name: main
          image: example.com/main:1
          {{- if .Values.exporter.enabled }}
          ports: [{containerPort: {{ .Values.exporter.port }}}]
          {{- end }}
      {{- range $field, $value := .Values.extra }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}-{{ randAlpha 5 | lower }}}
stringData: {token: {{ uuidv4 }}}
{{- if .Values.hook.enabled }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: hook
  annotations: {helm.sh/hook: {{ .Values.hook.phase }}, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .Values.hook.account | default "default" }}
      nodeSelector: {pool: {{ .Values.hook.pool }}}
      containers: [{name: hook, image: example.com/hook:1}]
{{- end }}
