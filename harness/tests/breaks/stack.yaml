# A healthy GPU stack, which breaks.yaml breaks. The generator gives each workload a selector, a ServiceAccount and a
# container named `main`, and fills in NAMESPACE and TAINT.
workloads:
  nfd-master:
    kind: Deployment
    container: {image: "registry.k8s.io/nfd/node-feature-discovery:v0.18.0", command: [nfd-master]}
  nfd-worker:
    kind: DaemonSet
    container:
      image: registry.k8s.io/nfd/node-feature-discovery:v0.18.0
      volumeMounts: [{name: settings, mountPath: /etc/kubernetes/node-feature-discovery}]
    pod:
      tolerations: &gpu-taint [{key: TAINT, operator: Exists}]
      volumes: [{name: settings, configMap: {name: nfd}}]
      nodeSelector: {kubernetes.io/os: linux, role: worker}
  plugin:
    kind: DaemonSet
    container:
      image: nvcr.io/nvidia/k8s-device-plugin:v0.18.0
      volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
    pod:
      tolerations: *gpu-taint
      nodeSelector: {feature.node.kubernetes.io/pci-10de.present: "true"}
      volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
  exporter:
    kind: DaemonSet
    pod: &on-gpu-nodes {tolerations: *gpu-taint, nodeSelector: {pool: gpu}}
  server: {kind: Deployment, pod: *on-gpu-nodes}
  store: {kind: StatefulSet, pod: *on-gpu-nodes}
  legacy: {kind: ReplicationController, pod: *on-gpu-nodes}
  train: {kind: Job, pod: *on-gpu-nodes}
  report: {kind: CronJob, pod: *on-gpu-nodes}
objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: fast}, binaryData: {blob: AA==}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: nfd}, data: {nfd-worker.conf: "sources: {pci: {deviceLabelFields: [vendor]}}"}}
  - {apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {token: not-a-real-token}}
checks:
  - everythingScheduled: {}
  - scheduled: {workloads: "*/*", nodes: selected, ready: true}
  - notScheduled: {workloads: "*/*", nodes: control-plane}
  - singleAdvertiser: {}
