apiVersion: v1
kind: ServiceAccount
metadata: {name: stamper}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: stamper}
rules: [{apiGroups: [""], resources: [nodes], verbs: {{ toJson .Values.verbs }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: stamper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stamper}
subjects: [{kind: ServiceAccount, name: stamper, namespace: default}]
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: stamper}
spec: {secretName: stamper, dnsNames: [{{ .Values.certificateName }}], issuerRef: {name: outside, kind: ClusterIssuer}}
---
apiVersion: v1
kind: Service
metadata: {name: stamper}
spec: {selector: {app: stamper}, ports: [{port: 443, targetPort: https}], publishNotReadyAddresses: {{ ne .Values.peer "" }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stamper}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: stamper}}
  template:
    metadata: {labels: {app: stamper}}
    spec:
      serviceAccountName: stamper
      securityContext: {runAsUser: 65532}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: stamper}}}
      terminationGracePeriodSeconds: 1
      containers:
        - name: stamper
          image: landfall-test/controller
          args: [webhook, "{{ .Values.address }}", "{{ .Values.stamp }}"]
          {{- with .Values.peer }}
          env: [{name: PEER, value: "{{ . }}"}]
          {{- end }}
          ports: [{name: https, containerPort: 9443}]
          {{- if .Values.probe }}
          readinessProbe: {httpGet: {scheme: HTTPS, port: https}, periodSeconds: 1}
          {{- end }}
          volumeMounts: [{name: certs, mountPath: /certs}, {name: tmp, mountPath: /tmp}]
      volumes: [{name: certs, secret: {secretName: stamper}}, {name: tmp, emptyDir: {}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: stamper
  annotations: {cert-manager.io/inject-ca-from: {{ .Values.injectFrom }}}
webhooks:
  - name: stamper.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ .Values.failurePolicy }}
    objectSelector: {matchLabels: {stamp: wanted}}
    clientConfig: {service: {name: stamper, namespace: default}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
