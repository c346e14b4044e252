apiVersion: landfall/v1
kind: Steps
description: >-
  Applies one pod. Its label `fate` is the word that its status or its events must come to hold: `Running`, or the
  reason for which its kubelet does not run it.
vars:
  env: []
  envFrom: []
  mounts: []
  volumes: []
  security: {}
  podSecurity: {}
  resources: {}
  os: null
  osLabel: linux
  nodeName: null
  priority: null
  subdomain: null
  ownImage: "${{ image }}"
steps:
  - apply:
      objects:
        apiVersion: v1
        kind: Pod
        metadata: {name: "${{ name }}", labels: {fate: "${{ fate }}", kubernetes.io/os: "${{ osLabel }}"}}
        spec:
          terminationGracePeriodSeconds: 1
          os: "${{ os }}"
          nodeName: "${{ nodeName }}"
          priorityClassName: "${{ priority }}"
          subdomain: "${{ subdomain }}"
          setHostnameAsFQDN: true
          securityContext: "${{ podSecurity }}"
          volumes: "${{ volumes }}"
          containers:
            - name: c
              image: "${{ ownImage }}"
              command: [sleep, "3600"]
              env: "${{ env }}"
              envFrom: "${{ envFrom }}"
              volumeMounts: "${{ mounts }}"
              securityContext: "${{ security }}"
              resources: "${{ resources }}"
