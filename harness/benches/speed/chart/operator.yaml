apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata: {name: cluster-policy}
spec:
  daemonsets:
    priorityClassName: system-node-critical
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  {{- range list "driver" "toolkit" "devicePlugin" "gfd" "dcgmExporter" "migManager" "validator" }}
  {{ . }}: {version: {{ $.Chart.AppVersion }}}
  {{- end }}
  dcgm: {enabled: false}
{{- range list "gpu-operator" "upgrade-crds" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ . }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ . }}}
rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects: [{kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gpu-operator}
spec:
  selector: {matchLabels: {app: gpu-operator}}
  template:
    metadata: {labels: {app: gpu-operator}}
    spec:
      serviceAccountName: gpu-operator
      containers: [{name: gpu-operator, image: "nvidia/gpu-operator:{{ .Chart.AppVersion }}"}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: upgrade-crds
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      serviceAccountName: upgrade-crds
      restartPolicy: OnFailure
      containers:
        - name: upgrade-crds
          image: nvidia/gpu-operator:{{ .Chart.AppVersion }}
          command:
            - kubectl
            - apply
            {{- range list "ClusterPolicy" "Driver" "Rule" "Group" "Feature" }}
            - --filename=/definitions/{{ . }}.yaml
            {{- end }}
