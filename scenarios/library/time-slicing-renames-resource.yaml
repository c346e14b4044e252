apiVersion: landfall/v1
kind: Scenario
name: time-slicing-renames-resource
description: >
  A time-sliced Bottlerocket node offers only `nvidia.com/gpu.shared`, so a pod that asks for
  `nvidia.com/gpu` stays Pending.
bug: https://github.com/bottlerocket-os/bottlerocket/issues/4250
tags: [library]

vars:
  renameByDefault: true
  requested: {nvidia.com/gpu: 1}

cluster:
  profile: eks
  nodes:
    - {name: sliced, gpus: 1}

steps:
  # Bottlerocket runs NVIDIA's plugin as a service of the host, and configures it from
  # `settings.kubelet-device-plugins.nvidia.time-slicing`. Here a DaemonSet runs it with the same settings.
  - apply:
      namespace: kube-system
      objects:
        - apiVersion: v1
          kind: ConfigMap
          metadata: {name: host-settings}
          data:
            settings.yaml: |
              version: v1
              sharing:
                timeSlicing:
                  renameByDefault: ${{ renameByDefault }}
                  resources:
                    - {name: nvidia.com/gpu, replicas: 4}
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: device-plugin}
          spec:
            selector: {matchLabels: {app: device-plugin}}
            template:
              metadata: {labels: {app: device-plugin}}
              spec:
                tolerations: [{operator: Exists}]
                containers:
                  - name: plugin
                    image: nvcr.io/nvidia/k8s-device-plugin:v0.16.2
                    args: [--config-file=/host-settings/settings.yaml]
                    volumeMounts:
                      - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
                      - {name: settings, mountPath: /host-settings}
                volumes:
                  - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
                  - {name: settings, configMap: {name: host-settings}}
  - apply:
      objects:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: inference}
          spec:
            # More pods than GPUs, so they all run only if the GPU is shared.
            replicas: 2
            selector: {matchLabels: {app: inference}}
            template:
              metadata: {labels: {app: inference}}
              spec:
                tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
                containers:
                  - {name: inference, image: registry.example.com/inference, resources: {limits: "${{ requested }}"}}
  - expect:
      - scheduled: {workloads: deploy/inference, nodes: sliced, ready: true}

variants:
  - name: broken
    reproduces: {reason: Unschedulable, workload: deploy/inference, node: sliced}
  - name: fixed
    vars: {renameByDefault: false}
  - name: fixed-by-asking-for-the-new-name
    vars: {requested: {nvidia.com/gpu.shared: 1}}
