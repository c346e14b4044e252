{{- range $name, $kind := dict "nfd-master" "Deployment" "nfd-gc" "Deployment" "nfd-worker" "DaemonSet" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules: [{apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}}
data:
  {{ $name }}.conf: "sources: {pci: {deviceLabelFields: [vendor]}}"
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata: {name: {{ $name }}}
spec:
  selector: {matchLabels: {app: {{ $name }}}}
  template:
    metadata: {labels: {app: {{ $name }}}}
    spec:
      serviceAccountName: {{ $name }}
      tolerations: [{operator: Exists}]
      containers:
        - name: {{ $name }}
          image: nfd/node-feature-discovery:{{ $.Chart.AppVersion }}
          command: [{{ $name }}]
          volumeMounts: [{name: config, mountPath: /etc/kubernetes/node-feature-discovery}]
      volumes: [{name: config, configMap: {name: {{ $name }}}}]
{{- end }}
