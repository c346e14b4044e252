{{- if .Values.ownsNamespace }}
{apiVersion: v1, kind: Namespace, metadata: {name: {{ .Release.Namespace }}}}
{{- end }}
---
{{- if eq .Values.secretFrom "release" }}
{apiVersion: v1, kind: Secret, metadata: {name: tls}}
{{- else if eq .Values.secretFrom "certificate" }}
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: c}, spec: {secretName: tls}}
{{- else if eq .Values.secretFrom "early-certificate" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: c, annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "-1"}}
spec: {secretName: tls}
{{- else if hasSuffix "-hook" .Values.secretFrom }}
apiVersion: batch/v1
kind: Job
metadata:
  name: make
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-weight: {{ eq .Values.secretFrom "early-hook" | ternary "-1" "1" | quote }}
    helm.sh/hook-delete-policy: hook-succeeded
spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/certgen, args: [--secret-name=tls]}]}}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: use
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  suspend: {{ .Values.suspend }}
  template:
    spec:
      restartPolicy: Never
      tolerations: null
      containers: [{name: c, image: example.com/use, envFrom: [{secretRef: {name: tls}}], resources: {limits: {cpu: 1}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: w}
spec:
  selector: {matchLabels: {app: w}}
  template:
    metadata: {labels: {app: w}}
    spec: {containers: [{name: c, image: example.com/w, envFrom: [{secretRef: {name: tls}}]}]}
