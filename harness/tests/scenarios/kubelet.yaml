# What a kubelet admits and starts. The kind tests run this file with stand-ins, and again with `image` as a real image,
# so that a real kubelet decides about real containers.
apiVersion: landfall/v1
kind: Scenario
name: kubelet-start-up
strict: true
timeout: 2m
vars:
  image: example.com/app
  real: []
  mount: [{name: v, mountPath: /v}]
realImages: "${{ real }}"
cluster: {nodes: [{name: a}]}
steps:
  - apply:
      objects:
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: there}, data: {text: x}, binaryData: {blob: AA==}}
        - {apiVersion: v1, kind: Secret, metadata: {name: there}, stringData: {text: not-a-real-secret}}
  - include: {file: files/pod.yaml, vars: {name: ok-keys, fate: Running, env: [{name: A, valueFrom: {secretKeyRef: {name: there, key: text}}}], mounts: "${{ mount }}", volumes: [{name: v, configMap: {name: there, items: [{key: blob, path: b}]}}]}}
  - include: {file: files/pod.yaml, vars: {name: ok-optional, fate: Running, env: [{name: A, valueFrom: {configMapKeyRef: {name: there, key: absent, optional: true}}}], mounts: "${{ mount }}", volumes: [{name: v, secret: {secretName: absent, optional: true}}]}}
  - include: {file: files/pod.yaml, vars: {name: ok-unmounted, fate: Running, volumes: [{name: v, configMap: {name: absent}}]}}
  - include: {file: files/pod.yaml, vars: {name: ok-override, fate: Running, podSecurity: {runAsNonRoot: true, runAsUser: 0}, security: {runAsUser: 7}}}
  - include: {file: files/pod.yaml, vars: {name: ok-unlisted, fate: Running, nodeName: a, resources: {limits: {example.com/widget: 1}}}}
  - include: {file: files/pod.yaml, vars: {name: stuck-volume, fate: FailedMount, mounts: "${{ mount }}", volumes: [{name: v, configMap: {name: absent}}]}}
  - include: {file: files/pod.yaml, vars: {name: stuck-item, fate: FailedMount, mounts: "${{ mount }}", volumes: [{name: v, projected: {sources: [{secret: {name: there, items: [{key: absent, path: a}]}}]}}]}}
  - include: {file: files/pod.yaml, vars: {name: stuck-claim, fate: FailedMount, nodeName: a, mounts: "${{ mount }}", volumes: [{name: v, persistentVolumeClaim: {claimName: absent}}]}}
  - include: {file: files/pod.yaml, vars: {name: stuck-env-from, fate: CreateContainerConfigError, envFrom: [{secretRef: {name: absent}}]}}
  - include: {file: files/pod.yaml, vars: {name: stuck-binary, fate: CreateContainerConfigError, env: [{name: A, valueFrom: {configMapKeyRef: {name: there, key: blob}}}]}}
  - include: {file: files/pod.yaml, vars: {name: stuck-root, fate: CreateContainerConfigError, podSecurity: {runAsNonRoot: true}, security: {runAsUser: 0}}}
  - include: {file: files/pod.yaml, vars: {name: stuck-path, fate: CreateContainerConfigError, env: [{name: A, value: ""}], mounts: [{name: v, mountPath: /v, subPathExpr: $(A)}], volumes: [{name: v, emptyDir: {}}]}}
  - include: {file: files/pod.yaml, vars: {name: stuck-tag, fate: InvalidImageName, ownImage: "example.com/app:"}}
  - include: {file: files/pod.yaml, vars: {name: stuck-case, fate: InvalidImageName, ownImage: example.com/App}}
  - include: {file: files/pod.yaml, vars: {name: stuck-host-name, fate: FailedCreatePodSandBox.longer, subdomain: a-subdomain-that-is-too-long-for-a-host}}
  - include: {file: files/pod.yaml, vars: {name: refused-sysctl, fate: SysctlForbidden, podSecurity: {sysctls: [{name: kernel.msgmax, value: "1"}]}}}
  - include: {file: files/pod.yaml, vars: {name: refused-os, fate: PodOSNotSupported, os: {name: windows}}}
  - include: {file: files/pod.yaml, vars: {name: refused-label, fate: PodOSSelectorNodeLabelDoesNotMatch, osLabel: windows}}
  - include: files/fates.yaml
  - expect: {scheduled: {workloads: pod/ok-*, nodes: a, ready: true}}
  - expect: {scheduled: {workloads: "pod/*", nodes: a, ready: true}}
variants:
  - name: each
    reproduces:
      - {reason: NotReady, workload: pod/stuck-volume}
      - {reason: NotReady, workload: pod/stuck-item}
      - {reason: NotReady, workload: pod/stuck-claim}
      - {reason: NotReady, workload: pod/stuck-env-from}
      - {reason: NotReady, workload: pod/stuck-binary}
      - {reason: NotReady, workload: pod/stuck-root}
      - {reason: NotReady, workload: pod/stuck-path}
      - {reason: NotReady, workload: pod/stuck-tag}
      - {reason: NotReady, workload: pod/stuck-case}
      - {reason: NotReady, workload: pod/stuck-host-name}
      - {reason: Unschedulable, workload: pod/refused-sysctl}
      - {reason: Unschedulable, workload: pod/refused-os}
      - {reason: Unschedulable, workload: pod/refused-label}
---
apiVersion: landfall/v1
kind: Scenario
name: kubelet-makes-room
description: A critical pod evicts the fewest pods of the lowest class, but none for a device.
timeout: 2m
vars: {image: example.com/app, real: []}
realImages: "${{ real }}"
cluster: {nodes: [{name: a, cpu: 2, gpus: 1, advertises: nvidia.com/gpu}]}
steps:
  - include: {file: files/pod.yaml, vars: {name: guaranteed, fate: Running, resources: {limits: {cpu: 1, memory: 64Mi, nvidia.com/gpu: 1}}}}
  - include: {file: files/pod.yaml, vars: {name: burstable, fate: Preempting, resources: {requests: {cpu: 700m}}}}
  - include: {file: files/pod.yaml, vars: {name: small, fate: Running, resources: {requests: {cpu: 100m}}}}
  - include: {file: files/pod.yaml, vars: {name: ordinary, fate: OutOfcpu, nodeName: a, resources: {requests: {cpu: 800m}}}}
  - include: {file: files/pod.yaml, vars: {name: wants-gpu, fate: UnexpectedAdmissionError, nodeName: a, priority: system-node-critical, resources: {limits: {nvidia.com/gpu: 1}}}}
  - include: {file: files/pod.yaml, vars: {name: critical, fate: Running, nodeName: a, priority: system-node-critical, resources: {requests: {cpu: 800m}}}}
  - include: files/fates.yaml
  - expect:
      - scheduled: {workloads: [pod/critical, pod/guaranteed, pod/small], nodes: a, ready: true}
      - undisturbed: {workloads: [pod/guaranteed, pod/small, pod/burstable]}
      - scheduled: {workloads: pod/burstable, nodes: a}
variants:
  - name: each
    reproduces: [{reason: Disrupted, workload: pod/burstable}, {reason: Unschedulable, workload: pod/burstable}]
---
apiVersion: landfall/v1
kind: Scenario
name: kubelet-rejects-in-a-loop
description: A controller that replaces a rejected pod for ever has a verdict, and recovers once the cause is gone.
vars: {image: example.com/app, real: []}
realImages: "${{ real }}"
matrix: {kind: [DaemonSet, Deployment]}
cluster: {nodes: [{name: a}]}
steps:
  - include: {file: files/sysctl.yaml, vars: {sysctls: [{name: kernel.msgmax, value: "1"}]}}
  - {include: {file: files/sysctl.yaml, vars: {sysctls: []}}, when: "${{ cured }}"}
  - expect: {scheduled: {workloads: "*/w", nodes: a, ready: true}}
variants:
  - {name: loops, vars: {cured: false}, reproduces: Unschedulable}
  - {name: cured, vars: {cured: true}}
