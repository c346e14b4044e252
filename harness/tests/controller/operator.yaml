# A Deployment whose account may do anything, for the scenarios that run a script in its place.
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: operator, namespace: default}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {tier: gold}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      serviceAccountName: operator
      containers:
        - name: operator
          image: example.com/operator:1
          command: [/manager, --from-command]
          args: [--node=$(NODE)]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          # The scripts create this file when they have done what they were started for.
          readinessProbe: {exec: {command: [test, -e, /state/ready]}}
          volumeMounts:
            - {name: settings, mountPath: /etc/landfall-test}
            - {name: settings, mountPath: /tier.txt, subPath: tier}
            - {name: state, mountPath: /state}
            - {name: state, mountPath: /fixed, readOnly: true}
      volumes: [{name: settings, configMap: {name: settings}}, {name: state, emptyDir: {}}]
