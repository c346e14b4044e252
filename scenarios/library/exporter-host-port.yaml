apiVersion: landfall/v1
kind: Scenario
name: exporter-host-port
description: >
  Two DCGM exporters on the host's network want port 9400, shown here as pod against pod because the
  scheduler can't see the report's exporter, which is a host process.
bug: https://github.com/canonical/hardware-observer-operator/issues/525
tags: [library]

cluster:
  nodes:
    - {name: pool, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}

steps:
  - apply:
      namespace: monitoring
      objects:
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: host-exporter}
          spec:
            selector: {matchLabels: {app: host-exporter}}
            template:
              metadata: {labels: {app: host-exporter}}
              spec:
                hostNetwork: true
                # As high as the operands', because a host process can't be preempted.
                priorityClassName: system-node-critical
                containers:
                  - {name: exporter, image: registry.example.com/dcgm-exporter, ports: [{containerPort: 9400}]}
  - gpuOperator:
      version: v26.3.3
      clusterPolicy: {dcgmExporter: {hostNetwork: "${{ hostNetwork }}"}}
  - expect:
      - scheduled: {workloads: [ds/host-exporter, ds/nvidia-dcgm-exporter], nodes: pool}

variants:
  - name: broken
    vars: {hostNetwork: true}
    reproduces: {reason: Unschedulable, workload: ds/nvidia-dcgm-exporter, node: pool}
  - name: fixed
    vars: {hostNetwork: false}
