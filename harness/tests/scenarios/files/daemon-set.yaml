apiVersion: landfall/v1
kind: Steps
description: Applies one DaemonSet, which mounts the kubelet's plugin folder if `mounts` says so.
vars: {selector: {}, tolerations: [], mounts: [], container: main, strategy: RollingUpdate}
steps:
  - apply:
      objects:
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: "${{ name }}"}
        spec:
          selector: {matchLabels: {app: "${{ name }}"}}
          updateStrategy: {type: "${{ strategy }}"}
          template:
            metadata: {labels: {app: "${{ name }}"}}
            spec:
              terminationGracePeriodSeconds: 1
              nodeSelector: "${{ selector }}"
              tolerations: "${{ tolerations }}"
              containers: [{name: "${{ container }}", image: "${{ image }}", volumeMounts: "${{ mounts }}"}]
              volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
