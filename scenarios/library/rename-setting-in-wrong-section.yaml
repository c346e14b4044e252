apiVersion: landfall/v1
kind: Scenario
name: rename-setting-in-wrong-section
description: >
  NVIDIA's plugin ignores `renameByDefault` under `flags`, so it slices the GPUs but offers the slices under
  the name of a whole GPU.
bug: https://github.com/NVIDIA/k8s-device-plugin/issues/1433
tags: [library]

cluster:
  nodes:
    - {name: notebooks, gpus: 2, product: l4}

steps:
  - apply:
      namespace: nvidia
      objects:
        - apiVersion: v1
          kind: ConfigMap
          metadata: {name: gpu-sharing}
          data: {sharing.yaml: "${{ file }}"}
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: device-plugin}
          spec:
            selector: {matchLabels: {app: device-plugin}}
            template:
              metadata: {labels: {app: device-plugin}}
              spec:
                containers:
                  - name: plugin
                    image: nvcr.io/nvidia/k8s-device-plugin:v0.17.4
                    env: [{name: CONFIG_FILE, value: /etc/gpu/sharing.yaml}]
                    volumeMounts:
                      - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
                      - {name: sharing, mountPath: /etc/gpu}
                volumes:
                  - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
                  - {name: sharing, configMap: {name: gpu-sharing}}
  - expect:
      - allocatable: {nodes: notebooks, resources: {nvidia.com/gpu: 0, nvidia.com/gpu.shared: 12}}

variants:
  - name: broken
    vars:
      file: |
        version: v1
        flags:
          migStrategy: none
          renameByDefault: true
        sharing:
          timeSlicing:
            resources:
              - {name: nvidia.com/gpu, replicas: 6}
    reproduces: {reason: WrongCapacity, node: notebooks}
  - name: fixed
    vars:
      file: |
        version: v1
        flags:
          migStrategy: none
        sharing:
          timeSlicing:
            renameByDefault: true
            resources:
              - {name: nvidia.com/gpu, replicas: 6}
