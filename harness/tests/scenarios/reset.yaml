apiVersion: landfall/v1
kind: Scenario
name: nothing-leaks
description: Each run first shows that the cluster is as new, and then spoils it in every way it can.
timeout: 30s
cluster: files/two-workers.yaml
steps:
  - run: |
      set -ex
      test "$(kubectl get namespaces -o name | wc -l)" = 4
      test -z "$(kubectl get pods,secrets,leases,daemonsets,runtimeclasses,crds,pv -o name)"
      test -z "$(kubectl get namespace default -o 'jsonpath={.metadata.labels.spoilt}')"
      test -z "$(kubectl config view --minify -o 'jsonpath={..namespace}')"
      test -z "$(kubectl api-resources -o name --api-group example.com)"
      kubectl get clusterrole view
      kubectl get serviceaccount default
  - apply:
      files: files/agent.yaml
      objects:
        - {apiVersion: v1, kind: Secret, metadata: {name: held, finalizers: [example.com/hold]}}
        - {apiVersion: v1, kind: Pod, metadata: {name: held, finalizers: [example.com/hold]}, spec: {containers: [{name: c, image: i}]}}
        - {apiVersion: v1, kind: Service, metadata: {name: s}, spec: {type: NodePort, clusterIP: 10.96.0.9, ports: [{port: 80, nodePort: 30080}]}}
        - {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: l}}
        - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}
        - {apiVersion: example.com/v1, kind: Gadget, metadata: {name: g, finalizers: [example.com/hold]}}
        - apiVersion: apiextensions.k8s.io/v1
          kind: CustomResourceDefinition
          metadata: {name: gadgets.example.com}
          spec:
            group: example.com
            scope: Namespaced
            names: {kind: Gadget, plural: gadgets}
            versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  - delete: {workloads: pod/held}
  - expect:
      - scheduled: {workloads: ds/agent, nodes: a}
  - run: |
      set -ex
      kubectl create namespace extra
      kubectl label namespace default spoilt=yes
      kubectl delete clusterrole view
      kubectl delete secret held --wait=false
      kubectl config set-context --current --namespace extra
variants: [{name: first}, {name: second}, {name: third}]
