apiVersion: landfall/v1
kind: Scenario
name: the-operator-keeps-reacting
cluster: {nodes: [{name: a, gpus: 1}]}
steps:
  - helm: &chart {chart: ../../../manifests/charts/gpu-operator, namespace: gpu-operator, set: driver.enabled=false}
  - gpuOperator: {version: v26.3.1}
  - node: {nodes: a, label: feature.node.kubernetes.io/pci-10de.present=true}
  - expect:
      - singleAdvertiser: {by: ds/nvidia-device-plugin-daemonset}
  - run: |
      set -e
      kubectl patch clusterpolicy cluster-policy --type merge --patch '{"spec": {"dcgm": {"enabled": true}}}'
      kubectl wait --for create --namespace gpu-operator daemonset/nvidia-dcgm
      kubectl delete --namespace gpu-operator daemonset/gpu-feature-discovery
  - expect:
      - scheduled: {workloads: [ds/nvidia-dcgm, ds/gpu-feature-discovery], nodes: a}
  - node: {nodes: a, label: nvidia.com/gpu.deploy.operands=false}
  - expect:
      - notScheduled: {workloads: operands, nodes: a, because: SelectorMismatch}
  - helm: {<<: *chart, uninstall: true}
  - run: test -z "$(kubectl get daemonsets --all-namespaces -o name)"
---
apiVersion: landfall/v1
kind: Scenario
name: operands-meet-admission
cluster:
  admission: {podSecurity: baseline}
  nodes: [{name: a, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: "${{ policy }}"}
  - expect:
      - scheduled: {workloads: operands, nodes: selected}
variants:
  - {name: refused, vars: {policy: {}}, reproduces: AdmissionRefused}
  - {name: labels-its-namespace, vars: {policy: {psa: {enabled: true}}}}
  - {name: invalid, vars: {policy: {daemonsets: {tolerations: [{operator: Sometimes}]}}}, reproduces: ApplyRejected}
