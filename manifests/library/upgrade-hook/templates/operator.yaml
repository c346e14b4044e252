apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: operator
          image: registry.example.com/operator:{{ .Values.tag }}
          resources: {requests: {cpu: 500m, memory: 512Mi}}
