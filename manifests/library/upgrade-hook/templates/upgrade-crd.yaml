# With no delete policy the Job stays after it has run, for a check to see.
apiVersion: batch/v1
kind: Job
metadata:
  name: upgrade-crd
  annotations: {helm.sh/hook: pre-upgrade}
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {{ toJson .Values.hook.nodeSelector }}
      containers:
        - name: upgrade-crd
          image: registry.example.com/operator:{{ .Values.tag }}
