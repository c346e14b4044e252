apiVersion: landfall/v1
kind: Profile
description: GKE Standard, with its managed device plugin.
product: nvidia-l4
facts:
  - source: NVIDIA/cloud-native-docs at 52dcb7b, gpu-operator/google-gke.rst; NVIDIA/aicr#915
    admission: {criticalPodQuota: true}
  - source: Users' reports, such as the comments on Azure/AKS#1449
    admission: {extendedResourceToleration: true}
  - inferred: Remembered from nodes of the default image.
    labels: {cloud.google.com/gke-nodepool: "{group}", cloud.google.com/gke-os-distribution: cos}
  - source: GoogleCloudPlatform/container-engine-accelerators at 992db81, cmd/nvidia_gpu/device-plugin.yaml
    nodes: gpu
    labels: {cloud.google.com/gke-accelerator: "{gkeProduct}"}
  - source: Public write-ups that show GKE nodes
    nodes: gpu
    labels: {cloud.google.com/gke-gpu: "true", cloud.google.com/gke-gpu-driver-version: default}
  - source: Public write-ups, which say that a cluster of GPU pools alone gets no taint
    nodes: gpu
    vendor: nvidia
    besideOtherNodes: true
    taints: ["nvidia.com/gpu=present:NoSchedule"]
  - inferred: >-
      Shaped like GoogleCloudPlatform/container-engine-accelerators' manifest, which is not GKE's own. GKE has six
      such DaemonSets, for sizes and images of nodes. The plugin is known to leave when the opt-out label is `true`
      and to return when it is `false`, which fits NotIn.
    objects:
      - apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: nvidia-gpu-device-plugin, namespace: kube-system, labels: {k8s-app: nvidia-gpu-device-plugin}}
        spec:
          selector: {matchLabels: {k8s-app: nvidia-gpu-device-plugin}}
          template:
            metadata: {labels: {k8s-app: nvidia-gpu-device-plugin}}
            spec:
              priorityClassName: system-node-critical
              affinity:
                nodeAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    nodeSelectorTerms:
                      - matchExpressions:
                          - {key: cloud.google.com/gke-accelerator, operator: Exists}
                          - {key: gke-no-default-nvidia-gpu-device-plugin, operator: NotIn, values: ["true"]}
              tolerations: [{operator: Exists, effect: NoExecute}, {operator: Exists, effect: NoSchedule}]
              containers:
                - name: plugin
                  image: gke-release/nvidia-gpu-device-plugin
                  resources: {requests: {cpu: 50m, memory: 100Mi}}
                  volumeMounts: [{name: sockets, mountPath: /device-plugin}]
              volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
typical:
  - {name: system}
  - {name: gpu-pool, gpus: 1}
