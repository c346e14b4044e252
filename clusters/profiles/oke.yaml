apiVersion: landfall/v1
kind: Profile
description: OKE, with its add-ons for NVIDIA's and AMD's device plugins.
facts:
  - inferred: OKE is reported to run this admission plugin.
    admission: {extendedResourceToleration: true}
  - inferred: oracle-quickstart/oci-hpc-oke at 61d210a selects GPU nodes by these labels; who sets them is not known.
    nodes: gpu
    labels: {"{vendor}.com/gpu": "true"}
  - source: Mellanox/network-operator#435
    nodes: gpu
    vendor: nvidia
    taints: ["nvidia.com/gpu=present:NoSchedule"]
  - source: oracle-quickstart/oci-hpc-oke at 61d210a, terraform/oke-addons.tf
    nodes: gpu
    vendor: amd
    taints: ["amd.com/gpu=present:NoSchedule"]
  - inferred: >-
      The name and the opt-out label are from NVIDIA/aicr at 0159bc6, docs/integrator/oke-gpu-setup.md. The add-on's
      affinity, tolerations and image are not published.
    objects:
      - apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: nvidia-gpu-device-plugin, namespace: kube-system}
        spec:
          selector: {matchLabels: {k8s-app: nvidia-gpu-device-plugin}}
          template:
            metadata: {labels: {k8s-app: nvidia-gpu-device-plugin}}
            spec:
              nodeSelector: {nvidia.com/gpu: "true"}
              affinity: &unless-opted-out
                nodeAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    nodeSelectorTerms:
                      - matchExpressions:
                          - {key: oci.oraclecloud.com/disable-gpu-device-plugin, operator: NotIn, values: ["true"]}
              tolerations: [{operator: Exists}]
              containers:
                - name: plugin
                  image: nvidia/k8s-device-plugin
                  volumeMounts: &mounts [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
              volumes: &volumes [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
  - inferred: The name and the opt-out label are from public write-ups. The rest follows NVIDIA's add-on.
    objects:
      - apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: amdgpu-device-plugin-daemonset, namespace: kube-system}
        spec:
          selector: {matchLabels: {name: amdgpu-dp-ds}}
          template:
            metadata: {labels: {name: amdgpu-dp-ds}}
            spec:
              nodeSelector: {amd.com/gpu: "true"}
              affinity: *unless-opted-out
              tolerations: [{operator: Exists}]
              containers: [{name: plugin, image: rocm/k8s-device-plugin, volumeMounts: *mounts}]
              volumes: *volumes
typical:
  - {name: system}
  - {name: gpu-pool, gpus: 1, product: a10}
