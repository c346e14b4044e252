apiVersion: landfall/v1
kind: Scenario
name: efa-excludes-auto-mode
description: >
  The EFA plugin's affinity rules out EKS Auto Mode, so a node there offers no EFA device unless its image
  brings a plugin of its own.
bug: https://github.com/aws/eks-charts/issues/1358
tags: [library]

vars:
  efaType: {key: node.kubernetes.io/instance-type, operator: In, values: [g5.8xlarge]}
  rules: ["${{ efaType }}", {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [auto]}]
  onTheHost: {nvidia.com/gpu: 1}
  pluginExpected: true

cluster:
  profile: eks-auto
  nodes:
    - {name: general-purpose}
    - name: efa
      gpus: 1
      labels: {node.kubernetes.io/instance-type: g5.8xlarge}
      advertises: "${{ onTheHost }}"

steps:
  - apply:
      namespace: kube-system
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: efa-plugin}
          spec:
            selector: {matchLabels: {app: efa-plugin}}
            template:
              metadata: {labels: {app: efa-plugin}}
              spec:
                affinity:
                  nodeAffinity:
                    requiredDuringSchedulingIgnoredDuringExecution:
                      nodeSelectorTerms: [{matchExpressions: "${{ rules }}"}]
                tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
                containers:
                  - name: plugin
                    image: registry.example.com/aws-efa-k8s-device-plugin
                    volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
                volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
  - expect:
      - scheduled: {workloads: ds/efa-plugin, nodes: efa, only: true, when: "${{ pluginExpected }}"}
  - expect:
      - singleAdvertiser: {resource: vpc.amazonaws.com/efa, nodes: efa}
      - allocatable: {nodes: efa, resources: {vpc.amazonaws.com/efa: 1}}

variants:
  - name: broken
    reproduces: {reason: AffinityMismatch, workload: ds/efa-plugin, node: efa}
  - name: fixed
    vars: {rules: ["${{ efaType }}"]}
  # A reply to aws/eks-charts#1359 says that Auto Mode's images have the plugin. Then the rule is right.
  - name: plugin-in-the-image
    vars: {pluginExpected: false, onTheHost: &both {nvidia.com/gpu: 1, vpc.amazonaws.com/efa: 1}}
  - name: plugin-in-the-image-and-no-rule
    vars: {onTheHost: *both, rules: ["${{ efaType }}"]}
    reproduces: {reason: MultipleAdvertisers, workload: ds/efa-plugin, node: efa}
