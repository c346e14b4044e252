apiVersion: landfall/v1
kind: Scenario
name: crd-prunes-tolerations
description: >
  The installed CRD is older than the chart and has no `spec.tolerations`, so the API server drops the field
  before Intel's operator can see it.
bug: https://github.com/intel/intel-device-plugins-for-kubernetes/issues/1921
tags: [library]

cluster:
  nodes:
    - {name: pool, gpus: 1, vendor: intel, taints: ["gpu.intel.com/i915=true:NoSchedule"]}

steps:
  - apply:
      objects:
        - apiVersion: apiextensions.k8s.io/v1
          kind: CustomResourceDefinition
          metadata: {name: gpudeviceplugins.deviceplugin.intel.com}
          spec:
            group: deviceplugin.intel.com
            scope: Cluster
            names: {kind: GpuDevicePlugin, plural: gpudeviceplugins}
            versions:
              - name: v1
                served: true
                storage: true
                schema:
                  openAPIV3Schema:
                    type: object
                    properties:
                      spec: {type: object, properties: "${{ fields }}"}
        - apiVersion: deviceplugin.intel.com/v1
          kind: GpuDevicePlugin
          metadata: {name: plugin}
          spec:
            image: intel/intel-gpu-plugin:0.31.1
            tolerations: [{key: gpu.intel.com/i915, operator: Exists, effect: NoSchedule}]
  - expect:
      - valuesConsumed: {}

variants:
  - name: broken
    vars:
      fields:
        image: {type: string}
    reproduces: PrunedField
  - name: fixed
    vars:
      fields:
        image: {type: string}
        tolerations: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
