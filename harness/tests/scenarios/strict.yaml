apiVersion: landfall/v1
kind: Scenario
name: missing-secret
description: A Secret is assumed unless the scenario is strict, but a key that it turns out to lack never is.
vars:
  strict: false
  nothing: {node: {nodes: a, label: unused=x}}
  then: "${{ nothing }}"
strict: "${{ strict }}"
cluster: {nodes: [{name: a}]}
steps:
  - include: {file: files/pod.yaml, vars: {name: p, fate: any, image: example.com/p, env: [{name: A, valueFrom: {secretKeyRef: {name: tls, key: crt}}}]}}
  - "${{ then }}"
  - expect: {scheduled: {workloads: pod/p, nodes: a, ready: true}}
variants:
  - {name: assumed}
  - {name: strict, vars: {strict: true}, reproduces: NotReady}
  - name: made-later
    vars: {strict: true, then: {apply: {objects: {apiVersion: v1, kind: Secret, metadata: {name: tls}, data: {crt: AA==}}}}}
  - name: made-later-without-the-key
    vars: {then: {apply: {objects: {apiVersion: v1, kind: Secret, metadata: {name: tls}}}}}
    reproduces: NotReady
---
apiVersion: landfall/v1
kind: Scenario
name: secret-deleted-after-the-start
strict: true
cluster: {nodes: [{name: a}]}
steps:
  - apply: {objects: {apiVersion: v1, kind: Secret, metadata: {name: tls}}}
  - include: {file: files/pod.yaml, vars: {name: p, fate: any, image: example.com/p, envFrom: [{secretRef: {name: tls}}]}}
  - run: kubectl delete secret tls
  - expect: {scheduled: {workloads: pod/p, nodes: a, ready: true}}
---
apiVersion: landfall/v1
kind: Scenario
name: secret-of-a-certificate
strict: true
cluster: {nodes: [{name: a}]}
steps:
  - include: {file: files/crd.yaml, vars: {group: cert-manager.io, kind: Certificate, plural: certificates}}
  - apply: {objects: {apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: c}, spec: {secretName: "${{ makes }}"}}}
  - include: {file: files/pod.yaml, vars: {name: p, fate: any, image: example.com/p, envFrom: [{secretRef: {name: tls}}]}}
  - expect: {scheduled: {workloads: pod/p, nodes: a, ready: true}}
variants:
  - {name: the-same, vars: {makes: tls}}
  - {name: another, vars: {makes: other}, reproduces: NotReady}
---
apiVersion: landfall/v1
kind: Scenario
name: secret-of-a-hook
vars: {strict: true, owns: false, serverSide: false, suspend: false}
strict: "${{ strict }}"
cluster: {nodes: [{name: a}]}
assumeCrds: true
standIns: {workloads: job/use, labels: {used: "true"}}
steps:
  - helm: {chart: files/hooked, namespace: own, serverSide: "${{ serverSide }}", values: {secretFrom: "${{ from }}", ownsNamespace: "${{ owns }}", suspend: "${{ suspend }}"}}
  - expect:
      - scheduled: {workloads: ds/w, nodes: a, ready: true}
      - nodeLabel: {nodes: a, rule: used=true}
      - match: {apiVersion: v1, kind: Namespace, metadata: {name: own, (annotations != null): "${{ owns }}"}}
variants:
  - {name: assumed, vars: {strict: false, from: nothing, owns: true}}
  - {name: strict, vars: {from: nothing}, reproduces: {reason: NotReady, workload: job/use}}
  - {name: made-too-late-by-the-release, vars: {strict: false, from: release}, reproduces: {reason: NotReady, workload: job/use}}
  - {name: made-too-late-by-an-add-on, vars: {strict: false, from: certificate}, reproduces: {reason: NotReady, workload: job/use}}
  - {name: made-in-time-by-an-add-on, vars: {strict: false, from: early-certificate}}
  - {name: suspended, vars: {from: early-hook, suspend: true}, reproduces: {reason: NoPodsWanted, workload: job/use}}
  - {name: made-by-an-earlier-hook, vars: {from: early-hook, serverSide: true}}
  - {name: made-by-a-later-hook, vars: {from: late-hook}, reproduces: {reason: NotReady, workload: job/use}}
---
apiVersion: landfall/v1
kind: Scenario
name: nfd-needs-its-master
vars: {strict: true, master: true}
strict: "${{ strict }}"
cluster: {nodes: [{name: a, gpus: 1}]}
steps:
  - include: {file: files/daemon-set.yaml, vars: {name: worker, image: node-feature-discovery}}
  - {include: {file: files/daemon-set.yaml, vars: {name: nfd-master, container: master, image: node-feature-discovery}}, when: "${{ master }}"}
  - expect: {nodeLabel: {nodes: a, rule: "feature.node.kubernetes.io/pci-${{ device }}.present=true"}}
variants:
  - {name: assumed, vars: {strict: false, master: false, device: 10de}}
  - {name: default-label, vars: {device: 0302_10de}}
  - {name: no-configuration, vars: {device: 10de}, reproduces: LabelMissing}
  - {name: no-master, vars: {master: false, device: 0302_10de}, reproduces: LabelMissing}
---
apiVersion: landfall/v1
kind: Scenario
name: operator-needs-os-labels
vars: {strict: true, labels: []}
strict: "${{ strict }}"
cluster: {nodes: [{name: a, gpus: 1, labels: {feature.node.kubernetes.io/pci-10de.present: "true"}}]}
steps:
  - node: {nodes: a, label: "${{ labels }}"}
  - gpuOperator: {version: v26.7.0, clusterPolicy: {}}
  - expect: [{singleAdvertiser: {}}, {everythingScheduled: {}}]
variants:
  - {name: strict, vars: {labels: a=b}, reproduces: [NoAdvertiser, NoSuchWorkload]}
  - {name: some, vars: {strict: false, labels: feature.node.kubernetes.io/system-os_release.ID=rhel}, reproduces: [NoAdvertiser, NoSuchWorkload]}
  - name: both
    vars: {labels: [feature.node.kubernetes.io/system-os_release.ID=rhel, feature.node.kubernetes.io/system-os_release.VERSION_ID=9.4]}
---
apiVersion: landfall/v1
kind: Scenario
name: deleted-secret-is-not-assumed
cluster: {nodes: [{name: a}]}
steps:
  - {run: kubectl create secret generic tls && kubectl delete secret tls, when: "${{ deleted }}"}
  - apply:
      objects: {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: example.com/p, envFrom: [{secretRef: {name: tls}}]}]}}
  - expect: {scheduled: {workloads: pod/p, nodes: a, ready: true}}
variants:
  - {name: deleted, vars: {deleted: true}, reproduces: NotReady}
  - {name: never-made, vars: {deleted: false}}
