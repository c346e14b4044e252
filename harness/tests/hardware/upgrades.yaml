apiVersion: landfall/v1
kind: Scenario
name: upgrade
cluster: {nodes: [{name: gpu, count: 2, gpus: 2, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
vars:
  policy: {autoUpgrade: true, podDeletion: {}}
  extra: {apply: {files: files/train.yaml}}
  then: {nodeCount: {nodes: gpu, min: 2}}
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {driver: {version: 580.95.05, upgradePolicy: "${{ policy }}"}}}
  - apply: {files: files/train.yaml}
  - "${{ extra }}"
  - expect: {rolledOut: {workloads: deploy/train}}
  - gpuOperator: {version: v26.7.0, clusterPolicy: {driver: {version: 595.91.07, upgradePolicy: "${{ policy }}"}}}
  - expect: [{rolledOut: {workloads: ds/nvidia-driver-daemonset}}, "${{ then }}"]
variants:
  - name: completes
    vars:
      then: {scheduled: {workloads: deploy/train, nodes: {selector: nvidia.com/cuda.driver-version.major=595}, ready: true}}
  - {name: evicts, vars: {then: {undisturbed: {workloads: deploy/train}}}}
  - name: pod-that-ignores-the-cordon
    vars:
      extra: {apply: {files: files/train.yaml, replace: {train: pinned, "spec: {containers": "spec: {nodeSelector: {kubernetes.io/hostname: gpu-1}, tolerations: [{operator: Exists}], containers"}}}
      then: {rolledOut: {workloads: deploy/pinned}}
  - name: keeps-a-cordon
    vars:
      policy: {autoUpgrade: true, maxUnavailable: 2, podDeletion: {}}
      extra: {node: {nodes: gpu-2, cordon: true}}
      then: {each: {nodes: gpu-2, match: {spec: {unschedulable: true}}}}
  - {name: too-many-cordoned, vars: {extra: {node: {nodes: gpu-2, cordon: true}}}}
  - {name: "off", vars: {policy: {}}}
  - {name: no-pod-deletion, vars: {policy: {autoUpgrade: true}}}
  - name: budget
    vars:
      extra:
        apply:
          objects: {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: keep}, spec: {minAvailable: 1, selector: {matchLabels: {app: train}}}}
  - name: budget-with-room
    vars:
      extra:
        apply:
          objects: {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: keep}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: train}}}}
  - name: bare-pod
    vars:
      extra: &bare
        apply:
          objects:
            apiVersion: v1
            kind: Pod
            metadata: {name: notebook}
            spec: {containers: [{name: c, image: example.com/notebook, resources: {limits: {nvidia.com/gpu: 1}}}]}
  - {name: bare-pod-is-drained, vars: {extra: *bare, policy: {autoUpgrade: true, podDeletion: {}, drain: {enable: true, force: true}}}}
  - name: holder
    vars:
      extra:
        apply:
          objects: {apiVersion: v1, kind: Pod, metadata: {name: viewer}, spec: {runtimeClassName: nvidia, containers: [{name: c, image: example.com/viewer}]}}
  - name: waits-for-a-job
    vars: {policy: {autoUpgrade: true, podDeletion: {}, waitForCompletion: {podSelector: app=train}}}
---
apiVersion: landfall/v1
kind: Scenario
name: restart-in-place
cluster: {nodes: [{name: a, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {driver: &driver {upgradePolicy: {autoUpgrade: true, podDeletion: {}}}}}
  - apply: {files: files/train.yaml}
  - expect: {rolledOut: {workloads: deploy/train}}
  - gpuOperator: {version: v26.7.0, clusterPolicy: {driver: *driver, daemonsets: {labels: {team: ml}}}}
  - expect: [{rolledOut: {workloads: ds/nvidia-driver-daemonset}}, {undisturbed: {workloads: deploy/train}}]
---
apiVersion: landfall/v1
kind: Scenario
name: pod-keeps-coming-back
cluster: {nodes: [{name: a, gpus: 1, advertises: [nvidia.com/gpu], labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
vars: {upgrade: {autoUpgrade: true, podDeletion: {}}}
steps:
  - gpuOperator: {version: v26.7.0, clusterPolicy: {devicePlugin: {enabled: false}, driver: {version: "1", upgradePolicy: "${{ upgrade }}"}}}
  - apply: {files: files/train.yaml, replace: {"spec: {containers": "spec: {tolerations: [{operator: Exists}], containers"}}
  - gpuOperator: {version: v26.7.0, clusterPolicy: {devicePlugin: {enabled: false}, driver: {version: "2", upgradePolicy: "${{ upgrade }}"}}}
  - expect: {rolledOut: {workloads: ds/nvidia-driver-daemonset}}
