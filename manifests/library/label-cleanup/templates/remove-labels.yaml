{{- if .Values.removeLabels }}
apiVersion: batch/v1
kind: Job
metadata:
  name: remove-labels
  annotations: {helm.sh/hook: post-delete}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: remove-labels, image: registry.example.com/remove-labels}]
{{- end }}
