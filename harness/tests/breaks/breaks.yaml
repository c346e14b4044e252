# The ways to break stack.yaml. The generator picks one of a break's `targets` and changes it:
#   container, pod, labels, spec   merge patches on its container, pod spec, pod labels and own spec
#   objects                        more objects, which replace earlier ones of the same kind and name
#   gpuNodes, otherNodes, cluster  a patch on the GPU nodes, more node groups, and a patch on the cluster
#   steps                          steps that follow the install
# A finding about the target must then have the `reason` and all the `words`. Its fix must hold `fix`, and `cure` is the
# change that this advice asks for: with it, every check must pass.

# --- Placement
- name: drops its toleration
  targets: &all [exporter, server, store, legacy, train, report]
  change: {pod: {tolerations: null}}
  reason: UntoleratedTaint
  words: [TAINT]
  fix: "tolerations: [{key: TAINT, operator: Exists, effect: NoSchedule}]"
  cure: {pod: {tolerations: [{key: TAINT, operator: Exists, effect: NoSchedule}]}}
- name: tolerates another value
  targets: *all
  change: {pod: {tolerations: [{key: TAINT, value: other}]}}
  reason: UntoleratedTaint
  words: [TAINT]
  fix: does not fit
  cure: {pod: {tolerations: [{key: TAINT, operator: Exists, effect: NoSchedule}]}}
- name: selects a label that no node has
  targets: *all
  change: {pod: {nodeSelector: {tier: gold}}}
  reason: SelectorMismatch
  words: [tier=gold]
  fix: Label the node tier=gold
  cure: {gpuNodes: {labels: {tier: gold}}}
- name: selects another architecture
  targets: *all
  change: {pod: {nodeSelector: {kubernetes.io/arch: s390x}}}
  reason: SelectorMismatch
  words: [kubernetes.io/arch=s390x]
  fix: Change the nodeSelector, or add a node
  cure: {pod: {nodeSelector: {kubernetes.io/arch: null}}}
- name: has an affinity for a label that no node has
  targets: *all
  change:
    pod: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: tier, operator: Exists}]}]}}}}
  reason: AffinityMismatch
  words: [tier]
  fix: Change the node's labels
  cure: {gpuNodes: {labels: {tier: any}}}
- name: has an affinity for another architecture
  targets: *all
  change:
    pod: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [s390x]}]}]}}}}
  reason: AffinityMismatch
  words: [s390x]
  fix: Change the affinity, or add a node
  cure: {pod: {affinity: null}}
- name: gets a selector from its RuntimeClass
  targets: *all
  change:
    pod: {runtimeClassName: sandbox}
    objects: [{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, handler: kata, scheduling: {nodeSelector: {kata: "true"}}}]
  reason: SelectorMismatch
  words: [kata=true]
  fix: RuntimeClass
  cure: {gpuNodes: {labels: {kata: "true"}}}
- name: meets cordoned nodes
  targets: [server]
  change:
    steps: [{node: {nodes: gpu, cordon: true}}, {delete: {podsOf: deploy/server}}]
  reason: UntoleratedTaint
  words: [unschedulable]
  fix: Uncordon the node
  cure: {steps: [{node: {nodes: gpu, cordon: false}}]}
- name: tolerates the control plane
  targets: [exporter]
  change: {pod: {tolerations: [{operator: Exists}], nodeSelector: null}}
  reason: UnexpectedPod
  words: [control-plane]
  fix: Narrow the tolerations
  cure: {pod: {tolerations: [{key: TAINT, operator: Exists}], nodeSelector: {role: worker}}}

# --- The API server's admission
- name: names a missing ServiceAccount
  targets: *all
  change: {pod: {serviceAccountName: absent}}
  reason: AdmissionRefused
  words: [absent]
  fix: Create that ServiceAccount in NAMESPACE
  cure: {objects: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: absent}}]}
- name: names a missing RuntimeClass
  targets: *all
  change: {pod: {runtimeClassName: absent}}
  reason: AdmissionRefused
  words: [RuntimeClass, absent]
  fix: Create that RuntimeClass
  cure: {objects: [{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: absent}, handler: runc}]}
- name: names a missing PriorityClass
  targets: *all
  change: {pod: {priorityClassName: absent}}
  reason: AdmissionRefused
  words: [PriorityClass, absent]
  fix: Create that PriorityClass
  cure: {objects: [{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: absent}, value: 1}]}
- name: exceeds a quota
  targets: *all
  change:
    container: {resources: {limits: {nvidia.com/gpu: 1}}}
    objects: [{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus}, spec: {hard: {requests.nvidia.com/gpu: 0}}}]
  reason: AdmissionRefused
  words: ["exceeded quota: gpus"]
  fix: Raise the limit in the ResourceQuota NAMESPACE/gpus
  cure: {objects: [{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus}, spec: {hard: {requests.nvidia.com/gpu: 9}}}]}
- name: lacks the limit that a quota counts
  targets: *all
  change:
    pod: {priorityClassName: counted}
    objects:
      - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: counted}, value: 1}
      - apiVersion: v1
        kind: ResourceQuota
        metadata: {name: cpus}
        spec: {hard: {limits.cpu: 9}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [counted]}]}}
  reason: AdmissionRefused
  words: [limits.cpu]
  fix: Give each container the requests and limits that the ResourceQuota NAMESPACE/cpus counts
  cure: {container: {resources: {limits: {cpu: 10m}}}}
- name: is critical where that needs a quota
  targets: [exporter]
  change: {pod: {priorityClassName: system-node-critical}, cluster: {admission: {criticalPodQuota: true}}}
  reason: AdmissionRefused
  words: [system-node-critical]
  fix: Give NAMESPACE a ResourceQuota with
  cure:
    objects:
      - apiVersion: v1
        kind: ResourceQuota
        metadata: {name: critical}
        spec: {hard: {pods: 100}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]}}
- name: is in a namespace that forbids host paths
  targets: [plugin]
  onlyAtInstall: true
  change: {objects: [{apiVersion: v1, kind: Namespace, metadata: {name: NAMESPACE, labels: {pod-security.kubernetes.io/enforce: baseline}}}]}
  reason: AdmissionRefused
  words: [PodSecurity]
  fix: pod-security.kubernetes.io/enforce=privileged
  cure: {objects: [{apiVersion: v1, kind: Namespace, metadata: {name: NAMESPACE, labels: {pod-security.kubernetes.io/enforce: privileged}}}]}
- name: meets a webhook that nothing serves
  targets: [server]
  change:
    steps: [{delete: {podsOf: deploy/server}}]
    objects:
      - apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingWebhookConfiguration
        metadata: {name: gate}
        webhooks:
          - &gate
            name: gate.example.com
            admissionReviewVersions: [v1]
            sideEffects: None
            clientConfig: {service: {namespace: NAMESPACE, name: absent}}
            objectSelector: {matchLabels: {app: server}}
            rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  reason: AdmissionRefused
  words: [gate.example.com]
  fix: set its failurePolicy to Ignore
  cure:
    objects:
      - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: gate}, webhooks: [{<<: *gate, failurePolicy: Ignore}]}
- name: may have no claim
  targets: [store]
  onlyAtInstall: true
  change:
    spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}
    objects: [{apiVersion: v1, kind: ResourceQuota, metadata: {name: claims}, spec: {hard: {persistentvolumeclaims: 0}}}]
  reason: AdmissionRefused
  words: [data-store-0, "exceeded quota: claims"]

# --- The scheduler
- name: requests more GPUs than a node has
  targets: *all
  change: {container: {resources: {limits: {nvidia.com/gpu: 99}}}}
  reason: Unschedulable
  words: [Insufficient nvidia.com/gpu, "99"]
- name: has more replicas than there are host ports
  targets: [server, store, legacy]
  change: {spec: {replicas: 5}, container: {ports: [{containerPort: 9400, hostPort: 9400}]}}
  reason: Unschedulable
  words: [of 5 pods, host port 9400]
- name: spreads over a label that no node has
  targets: [server, store, legacy, train]
  change: {pod: {topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]}}
  reason: Unschedulable
  words: [spreads over rack]
- name: spreads over a domain that it may not enter
  targets: [store]
  onlyAtInstall: true
  change:
    spec: {replicas: 2}
    pod: {topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: store}}}]}
    gpuNodes: {labels: {rack: open}}
    otherNodes: [{name: closed, labels: {rack: closed, pool: gpu}, taints: ["closed:NoSchedule"]}]
  reason: Unschedulable
  words: [1 of 2 pods, open has 1 pod, closed has 0]
- name: names a scheduler that nothing could be
  targets: *all
  change: {pod: {schedulerName: gang}}
  reason: Unschedulable
  words: [scheduler gang]
- name: waits at a gate that nothing could lift
  targets: *all
  change: {pod: {schedulingGates: [{name: example.com/quota}]}}
  reason: Unschedulable
  words: [example.com/quota]
- name: names a missing ResourceClaimTemplate
  targets: [exporter, server, store, train, report]
  change: {pod: {resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]}}
  reason: Unschedulable
  words: [ResourceClaimTemplate one-gpu does not exist]
- name: names a missing ResourceClaim
  targets: [exporter, server, store, train, report]
  change: {pod: {resourceClaims: [{name: gpu, resourceClaimName: shared}]}}
  reason: Unschedulable
  words: [ResourceClaim shared does not exist]
- name: names a missing PersistentVolumeClaim
  targets: [server, train, report]
  change: {pod: {volumes: [{name: data, persistentVolumeClaim: {claimName: models}}]}}
  reason: Unschedulable
  words: [models]
- name: waits for a volume that nothing provisions
  targets: [server, store, legacy, train]
  change:
    pod: {volumes: [{name: data, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}]}
    objects: [{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disk}, provisioner: example.com/disk, volumeBindingMode: WaitForFirstConsumer}]
  reason: Unschedulable
  words: [StorageClass disk]

# --- The kubelet's admission
- name: sets an unsafe sysctl
  targets: *all
  change: {pod: {securityContext: {sysctls: [{name: net.core.somaxconn, value: "1024"}]}}}
  reason: Unschedulable
  words: [SysctlForbidden, net.core.somaxconn]
  fix: Drop the sysctl
  cure: {pod: {securityContext: {sysctls: [{name: net.ipv4.tcp_syncookies, value: "1"}]}}}
- name: is for another operating system
  targets: [server, store, legacy, train, report]
  change: {pod: {os: {name: windows}}}
  reason: Unschedulable
  words: [PodOSNotSupported]
  fix: "nodeSelector: {kubernetes.io/os: windows}"
  cure: {pod: {nodeSelector: {pool: null, kubernetes.io/os: windows}}, otherNodes: [&windows {name: windows, os: windows, taints: ["TAINT:NoSchedule"]}]}
- name: has the label of another operating system
  targets: *all
  change: {labels: {kubernetes.io/os: windows}}
  reason: Unschedulable
  words: [PodOSSelectorNodeLabelDoesNotMatch]
  fix: Move kubernetes.io/os from the pod's labels to its nodeSelector
  cure: {labels: {kubernetes.io/os: null}, pod: {nodeSelector: {pool: null, kubernetes.io/os: windows}}, otherNodes: [*windows]}
- name: names a node that has no room
  targets: [server, store, legacy, train]
  change: {pod: {nodeName: small, nodeSelector: null}, container: {resources: {requests: {cpu: 3}}}, otherNodes: [{name: small, cpu: 2}]}
  reason: Unschedulable
  words: [OutOfcpu]
- name: is evicted as soon as it runs
  targets: [exporter, server, store, legacy]
  change:
    pod: {nodeSelector: {pool: draining}, tolerations: [{key: draining, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]}
    otherNodes: [{name: draining, labels: {pool: draining}, taints: ["draining:NoExecute"]}]
  reason: Disrupted
  words: ["draining:NoExecute", 0s]
  fix: Remove tolerationSeconds
  cure: {pod: {tolerations: [{key: draining, operator: Exists, effect: NoExecute}]}}

# --- The kubelet's start-up
- name: has an empty image tag
  targets: *all
  change: {container: {image: "example.com/app:"}}
  reason: NotReady
  words: [InvalidImageName, "example.com/app:"]
  fix: no empty part
  cure: {container: {image: example.com/app}}
- name: has an init container with an image in upper case
  targets: *all
  change: {pod: {initContainers: [{name: setup, image: example.com/Setup}]}}
  reason: NotReady
  words: [container setup, InvalidImageName]
  fix: lower case
  cure: {pod: {initContainers: [{name: setup, image: example.com/setup}]}}
- name: mounts a missing ConfigMap
  targets: *all
  change: {pod: {volumes: [{name: extra, configMap: {name: absent}}]}, container: &mount {volumeMounts: [{name: extra, mountPath: /extra}]}}
  reason: NotReady
  words: [FailedMount, ConfigMap NAMESPACE/absent]
  fix: Create ConfigMap NAMESPACE/absent
  cure: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: absent}}]}
- name: projects a missing Secret
  targets: *all
  change: {pod: {volumes: [{name: extra, projected: {sources: [{secret: {name: absent}}]}}]}, container: *mount}
  reason: NotReady
  words: [Secret NAMESPACE/absent]
  fix: "optional: true"
  cure: {pod: {volumes: [{name: extra, projected: {sources: [{secret: {name: absent, optional: true}}]}}]}}
- name: mounts a key that its Secret lacks
  targets: *all
  change: {pod: {volumes: [{name: extra, secret: {secretName: token, items: [{key: cert, path: cert}]}}]}, container: *mount}
  reason: NotReady
  words: [Secret NAMESPACE/token has no key cert]
  fix: Add cert to the data
  cure: {objects: [{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {cert: not-a-real-cert}}]}
- name: takes its environment from a missing Secret
  targets: *all
  change: {container: {envFrom: [{secretRef: {name: absent}}]}}
  reason: NotReady
  words: [CreateContainerConfigError, Secret NAMESPACE/absent]
- name: takes a variable from binary data
  targets: *all
  change: {container: {env: [{name: BLOB, valueFrom: {configMapKeyRef: {name: settings, key: blob}}}]}}
  reason: NotReady
  words: [has no key blob]
  fix: use a key that it has
  cure: {container: {env: [{name: BLOB, valueFrom: {configMapKeyRef: {name: settings, key: mode}}}]}}
- name: gives a CSI driver a missing Secret
  targets: *all
  change:
    container: {volumeMounts: [{name: store, mountPath: /store}]}
    pod: {volumes: [{name: store, csi: {driver: store.example.com, nodePublishSecretRef: {name: login}}}]}
  reason: NotReady
  words: [FailedMount, login does not exist]
- name: must not be root, and is
  targets: *all
  change: {pod: {securityContext: {runAsNonRoot: true}}, container: {securityContext: {runAsUser: 0}}}
  reason: NotReady
  words: [runAsNonRoot]
  fix: runAsNonRoot to false
  cure: {container: {securityContext: {runAsNonRoot: false}}}
- name: mounts a path that a missing variable names
  targets: *all
  change: {pod: {volumes: [{name: logs, emptyDir: {}}]}, container: {volumeMounts: [{name: logs, mountPath: /logs, subPathExpr: $(POD)}]}}
  reason: NotReady
  words: [variable POD]
  fix: Give the variable a value
  cure: {container: {env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}}
- name: has a host name that is too long
  targets: [exporter, server, legacy, train, report]
  change: {pod: {setHostnameAsFQDN: true, subdomain: a-subdomain-that-is-far-too-long-for-a-host-name}}
  reason: NotReady
  words: [longer than 64]
  fix: drop setHostnameAsFQDN
  cure: {pod: {setHostnameAsFQDN: null}}
- name: names its node and a missing claim
  targets: [server, legacy, train]
  change:
    pod: {nodeName: small, nodeSelector: null, volumes: [{name: extra, persistentVolumeClaim: {claimName: absent}}]}
    container: *mount
    otherNodes: [{name: small}]
  reason: NotReady
  words: [PersistentVolumeClaim absent]
  fix: Create the claim absent, and a PersistentVolume
  cure:
    objects:
      - {apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /tmp}}}
      - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: absent}, spec: {accessModes: [ReadWriteOnce], volumeName: disk, resources: {requests: {storage: 1Gi}}}}

# --- No pods
- name: is scaled to zero
  targets: [server, store, legacy]
  change: {spec: {replicas: 0}}
  reason: NoPodsWanted
  words: [scaled to zero]
- name: is paused
  targets: [server]
  onlyAtInstall: true
  change: {spec: {paused: true}}
  reason: NoPodsWanted
  words: [paused]
- name: is suspended
  targets: [train, report]
  change: {spec: {suspend: true}}
  reason: NoPodsWanted
  words: [suspended]
- name: is managed by a controller that is not there
  targets: [train]
  change: {spec: {managedBy: example.com/queue}}
  reason: NoPodsWanted
  words: [example.com/queue]

# --- Advertisers
- name: mounts the kubelet's folder read-only
  targets: [plugin]
  change: {container: {volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins, readOnly: true}]}}
  reason: NoAdvertiser
  words: [read-only]
  fix: without readOnly
  cure: {container: {volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]}}
- name: mounts the kubelet's folder where it does not look
  targets: [plugin]
  change: {container: {volumeMounts: [{name: sockets, mountPath: /sockets}]}}
  reason: NoAdvertiser
  words: [at /sockets]
  fix: Mount it at /var/lib/kubelet/device-plugins
  cure: {container: {volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]}}
- name: misspells the kubelet's folder
  targets: [plugin]
  change: {pod: {volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugin}}]}}
  reason: NoAdvertiser
  words: [no writable mount]
  fix: Mount it at /var/lib/kubelet/device-plugins
  cure: {pod: {volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]}}
- name: is a second plugin
  targets: [exporter]
  change:
    container: {image: gke.gcr.io/nvidia-gpu-device-plugin, volumeMounts: [{name: sockets, mountPath: /device-plugin}]}
    pod: {volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]}
  reason: MultipleAdvertisers
  words: [daemonset/plugin]
  fix: Keep all but one off the node
  cure: {pod: {nodeSelector: {pool: system}}}
- name: keeps NFD's worker off the GPU nodes
  targets: [nfd-worker]
  onlyAtInstall: true
  change: {pod: {tolerations: null}}
  reason: SelectorMismatch
  words: [daemonset/plugin, would set feature.node.kubernetes.io/pci-10de.present, TAINT]
  fix: The fix belongs in NAMESPACE/daemonset/nfd-worker
  cure: {pod: {tolerations: [{key: TAINT, operator: Exists, effect: NoSchedule}]}}
- name: stops NFD's master
  targets: [nfd-master]
  onlyAtInstall: true
  change: {spec: {replicas: 0}}
  reason: SelectorMismatch
  words: [daemonset/plugin, NFD's master, scaled to zero]
- name: leaves NFD's label fields at their default
  targets: [plugin]
  onlyAtInstall: true
  change: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: nfd}, data: {nfd-worker.conf: ""}}]}
  reason: SelectorMismatch
  words: [pci-0302_10de.present instead]
  fix: Set sources.pci.deviceLabelFields to [vendor]
  cure: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: nfd}, data: {nfd-worker.conf: "sources: {pci: {deviceLabelFields: [vendor]}}"}}]}
