apiVersion: landfall/v1
kind: Scenario
name: owned-by-a-custom-resource
description: A pod or a ReplicaSet is a workload of its own if no controller of Kubernetes owns it.
matrix: {kind: [Pod, ReplicaSet]}
cluster: {nodes: [{name: a, taints: "${{ taints }}"}]}
steps:
  - include: {file: files/crd.yaml, vars: {group: example.com, kind: Trainer, plural: trainers}}
  - apply: {objects: {apiVersion: example.com/v1, kind: Trainer, metadata: {name: t}}}
  - run: |
      owner="{apiVersion: example.com/v1, kind: Trainer, name: t, controller: true, uid: $(kubectl get trainer t -o 'jsonpath={.metadata.uid}')}"
      spec='{containers: [{name: c, image: example.com/w}]}'
      version=v1
      if [ ${{ kind }} != Pod ]; then
        spec="{selector: {matchLabels: {app: w}}, template: {metadata: {labels: {app: w}}, spec: $spec}}"
        version=apps/v1
      fi
      printf 'apiVersion: %s\nkind: ${{ kind }}\nmetadata: {name: w, ownerReferences: [%s]}\nspec: %s' $version "$owner" "$spec" | kubectl create -f -
  - expect: {everythingScheduled: {}}
variants:
  - {name: placed, vars: {taints: []}}
  - {name: pending, vars: {taints: ["x:NoSchedule"]}, reproduces: {reason: UntoleratedTaint, workload: "*/w"}}
---
apiVersion: landfall/v1
kind: Scenario
name: old-pod-hides-nothing
description: A surge keeps the old pod for as long as the new one is refused or stuck, on any node.
vars:
  account: default
  cpu: 1
  image: example.com/w:2
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector: {matchLabels: {app: w}}
cluster: {nodes: [{name: a, count: 3, cpu: 4}]}
steps:
  - apply:
      objects: {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: w}, spec: {updateStrategy: "${{ strategy }}", selector: "${{ selector }}", template: {metadata: {labels: {app: w}}, spec: {containers: [{name: c, image: "example.com/w:1"}]}}}}
  - apply:
      objects: {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: w}, spec: {updateStrategy: "${{ strategy }}", selector: "${{ selector }}", template: {metadata: {labels: {app: w}}, spec: {serviceAccountName: "${{ account }}", containers: [{name: c, image: "${{ image }}", resources: {requests: {cpu: "${{ cpu }}"}}}]}}}}
  - expect: {scheduled: {workloads: ds/w, nodes: a-2, ready: true}}
variants:
  - {name: completes}
  - {name: refused, vars: {account: absent}, reproduces: AdmissionRefused}
  - {name: no-room, vars: {cpu: 5}, reproduces: Unschedulable}
  - {name: does-not-start, vars: {image: "example.com/w:"}, reproduces: NotReady}
---
apiVersion: landfall/v1
kind: Scenario
name: upgrade-leaves-tainted-nodes
description: The update deletes the old pods one by one, although the DaemonSet's status no longer counts them.
matrix:
  surge: [0, 1]
cluster: {nodes: [{name: open}, {name: tainted, count: 6, taints: ["x:NoSchedule"]}]}
steps:
  - include: {file: files/daemon-set.yaml, vars: {name: w, image: w, tolerations: [{operator: Exists}]}}
  - when: "${{ surge }} == 1"
    run: |
      kubectl patch ds w -p '{"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}}'
  - run: |
      kubectl patch ds w -p '{"spec": {"template": {"spec": {"tolerations": null}}}}'
  - expect: {notScheduled: {workloads: ds/w, nodes: tainted}}
---
apiVersion: landfall/v1
kind: Scenario
name: failed-job-with-a-completion
cluster: {nodes: [{name: a}]}
steps:
  - apply:
      objects:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: j}
        spec: {completions: 2, parallelism: 2, backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/j}]}}}
  - run: |
      set -e
      set -- $(kubectl get pods -o name)
      kubectl patch "$1" --subresource status -p '{"status": {"phase": "Succeeded"}}'
      kubectl patch "$2" --subresource status -p '{"status": {"phase": "${{ second }}"}}'
      kubectl wait job/j --for condition=${{ condition }}
  - expect: [{scheduled: {workloads: job/j, nodes: a}}, {rolledOut: {workloads: job/j}}]
variants:
  - {name: complete, vars: {second: Succeeded, condition: Complete}}
  - {name: failed, vars: {second: Failed, condition: Failed}, reproduces: [NotReady, RolloutStalled]}
---
apiVersion: landfall/v1
kind: Scenario
name: template-is-not-the-pod
description: A workload with no pod is judged by what admission would make of one.
vars: {class: null, limits: {}, because: null}
cluster:
  admission: {extendedResourceToleration: true}
  nodes: [{name: cpu}, {name: gpu, gpus: 1, advertises: nvidia.com/gpu, labels: {kata: "true"}, taints: ["nvidia.com/gpu:NoSchedule"]}]
steps:
  - apply:
      objects:
        - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, handler: kata, scheduling: {nodeSelector: {kata: "true"}}}
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: w}
          spec:
            replicas: 0
            selector: {matchLabels: {app: w}}
            template:
              metadata: {labels: {app: w}}
              spec: {runtimeClassName: "${{ class }}", containers: [{name: c, image: example.com/w, resources: {limits: "${{ limits }}"}}]}
  - expect: {notScheduled: {workloads: deploy/w, nodes: "${{ node }}", because: "${{ because }}"}}
variants:
  - {name: taint, vars: {node: gpu, because: UntoleratedTaint}}
  - {name: added-toleration, vars: {node: gpu, limits: {nvidia.com/gpu: 1}}, reproduces: Eligible}
  - {name: open, vars: {node: cpu}, reproduces: Eligible}
  - {name: added-selector, vars: {node: cpu, class: kata, because: SelectorMismatch}}
  - {name: request, vars: {node: cpu, limits: {nvidia.com/gpu: 1}, because: Unschedulable}}
---
apiVersion: landfall/v1
kind: Scenario
name: never-had-a-pod
vars: {then: {node: {nodes: a, label: unused=x}}}
cluster: {nodes: [{name: a, labels: {pool: "${{ pool }}"}}]}
steps:
  - include: {file: files/daemon-set.yaml, vars: {name: w, image: w, selector: {pool: wanted}}}
  - node: {nodes: a, label: pool=other}
  - expect: {nodeCount: {nodes: a, min: 1}}
  - "${{ then }}"
  - expect: {undisturbed: {workloads: ds/w}}
variants:
  - {name: had-one-once, vars: {pool: wanted, then: {delete: {podsOf: ds/w}}}}
  - {name: nothing-to-watch, vars: {pool: other}, reproduces: SelectorMismatch}
  - {name: nothing-to-delete, vars: {pool: other, then: {delete: {podsOf: ds/w}}}, reproduces: SelectorMismatch}
---
apiVersion: landfall/v1
kind: Scenario
name: scheduler-error
description: A selector that fails on every device is the scheduler's error. It voids no other check.
cluster: {nodes: [{name: a, gpus: 1}]}
steps:
  - include: {file: files/daemon-set.yaml, vars: {name: driver, image: k8s-dra-driver-gpu}}
  - apply:
      objects:
        - {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {selectors: [{cel: {expression: "device.attributes['absent'].size > 1"}}]}}
        - {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: gpu}, spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}
        - {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {resourceClaims: [{name: gpu, resourceClaimName: gpu}], containers: [{name: c, image: example.com/p}]}}
  - expect:
      - scheduled: {workloads: ds/driver, nodes: a}
      - scheduled: {workloads: pod/p, nodes: a}
      - allocates: {deviceClass: gpu}
variants:
  - {name: is-a-verdict, reproduces: [{reason: Unschedulable, workload: pod/p}, {reason: Unschedulable, node: a}]}
---
apiVersion: landfall/v1
kind: Scenario
name: every-controller-runs
cluster: {nodes: [{name: a, count: 2}]}
steps:
  - include: {file: files/workload.yaml, vars: {kind: Deployment, version: 1}}
  - apply:
      objects:
        - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: w}, spec: {maxUnavailable: 2, selector: {matchLabels: {app: w}}}}
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: ClusterRole
          metadata: {name: widgets, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}
          rules: [{apiGroups: [example.com], resources: [widgets], verbs: [get]}]
  - run: |
      set -e
      kubectl get clusterrole admin -o yaml | grep -q widgets
      kubectl drain a-1 --timeout 4s
  - expect: {scheduled: {workloads: deploy/w, nodes: a-2}}
---
apiVersion: landfall/v1
kind: Scenario
name: template-that-replaces-no-pod
description: The old pods stay, but none that is lost could be replaced.
vars:
  pod: {metadata: {labels: {app: w}}, spec: {containers: [{name: c, image: example.com/w}]}}
cluster: {nodes: [{name: a}]}
steps:
  - apply:
      objects:
        - {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: w}, spec: {updateStrategy: {type: OnDelete}, selector: {matchLabels: {app: w}}, template: "${{ pod }}"}}
        - {apiVersion: v1, kind: ReplicationController, metadata: {name: w}, spec: {template: "${{ pod }}"}}
        - {apiVersion: v1, kind: ServiceAccount, metadata: {name: there}}
  - run: |
      kubectl patch ds/w rc/w -p '{"spec": {"template": {"spec": {"serviceAccountName": "${{ account }}"}}}}'
  - expect: {everythingScheduled: {}}
variants:
  - {name: admitted, vars: {account: there}}
  - name: refused
    vars: {account: absent}
    reproduces: [{reason: AdmissionRefused, workload: ds/w}, {reason: AdmissionRefused, workload: rc/w}]
---
apiVersion: landfall/v1
kind: Scenario
name: cron-job-that-never-runs
vars: {parallelism: 1, suspend: false, jobs: 1, limits: {}}
cluster: {nodes: [{name: a, gpus: 1}]}
steps:
  - include: {file: files/daemon-set.yaml, vars: {name: driver, image: k8s-dra-driver-gpu}}
  - apply:
      objects:
        - {apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {count/jobs.batch: "${{ jobs }}"}}}
        - apiVersion: batch/v1
          kind: CronJob
          metadata: {name: c}
          spec:
            schedule: 0 0 29 2 *
            jobTemplate:
              spec:
                parallelism: "${{ parallelism }}"
                suspend: "${{ suspend }}"
                template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/c, resources: {limits: "${{ limits }}"}}]}}
  - expect: {everythingScheduled: {}}
variants:
  - {name: runs}
  - {name: no-pods, vars: {parallelism: 0}, reproduces: NoPodsWanted}
  - {name: suspended-jobs, vars: {suspend: true}, reproduces: NoPodsWanted}
  - {name: no-jobs, vars: {jobs: 0}, reproduces: AdmissionRefused}
  - {name: gpu-that-no-class-serves, vars: {limits: {nvidia.com/gpu: 1}}, reproduces: Unschedulable}
---
apiVersion: landfall/v1
kind: Scenario
name: slow-rollout-voids-no-check
matrix: {kind: [DaemonSet, Deployment, StatefulSet]}
cluster: {nodes: [{name: a, count: 2}]}
steps:
  - include: {file: files/daemon-set.yaml, vars: {name: other, image: other}}
  - include: {file: files/workload.yaml, vars: {version: 1}}
  - run: |
      kubectl patch ${{ kind }} w -p '{"spec": {"minReadySeconds": 500, "template": {"metadata": {"labels": {"version": "2"}}}}}'
  - expect: {scheduled: {workloads: ds/other, nodes: a, ready: true}}
---
apiVersion: landfall/v1
kind: Scenario
name: autoscaler-keeps-its-bounds
cluster: {nodes: [{name: a}]}
steps:
  - include: {file: files/workload.yaml, vars: {kind: Deployment, version: 1}}
  - apply:
      objects:
        apiVersion: autoscaling/v2
        kind: HorizontalPodAutoscaler
        metadata: {name: w}
        spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: w}, minReplicas: 3, maxReplicas: 4}
  - expect: {match: {apiVersion: apps/v1, kind: Deployment, metadata: {name: w}, status: {readyReplicas: 3}}}
---
apiVersion: landfall/v1
kind: Scenario
name: operator-that-is-deleted
cluster: {nodes: [{name: a, gpus: 1}]}
steps:
  - apply:
      objects: {apiVersion: apps/v1, kind: Deployment, metadata: {name: o}, spec: {selector: {matchLabels: {app: o}}, template: {metadata: {labels: {app: o}}, spec: {containers: [{name: c, image: nvcr.io/nvidia/gpu-operator}]}}}}
  - gpuOperator: {version: v26.7.0, clusterPolicy: {}}
  - {run: kubectl delete deploy o, when: "${{ deleted }}"}
  - node: {nodes: a, label: feature.node.kubernetes.io/pci-10de.present=true}
  - expect: {nodeLabel: {nodes: a, rule: nvidia.com/gpu.present=true}}
variants:
  - {name: kept, vars: {deleted: false}}
  - {name: deleted, vars: {deleted: true}, reproduces: LabelMissing}
