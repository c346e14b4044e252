apiVersion: landfall/v1
kind: Scenario
name: an-operand-runs-unedited
description: Nothing that its containers need is there, and the pod in the API server is still the one that was applied.
requires: [kubelet]
cluster: {nodes: [{name: a, cpu: 1500m, memory: 200Gi, pods: 7, labels: {kubernetes.io/hostname: other}}]}
steps:
  - apply:
      objects:
        - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}
        - apiVersion: v1
          kind: Pod
          metadata: {name: p}
          spec:
            runtimeClassName: nvidia
            hostPID: true
            securityContext: {runAsNonRoot: true}
            initContainers: [{name: wait, image: nvcr.io/nvidia/validator, command: [sh, -c, sleep inf]}]
            containers:
              - name: driver
                image: nvcr.io/nvidia/driver:latest
                envFrom: [{secretRef: {name: absent}}]
                resources: {requests: {memory: 150Gi}}
                securityContext: {privileged: true}
                startupProbe: {exec: {command: [nvidia-smi]}, initialDelaySeconds: 600}
                readinessProbe: {httpGet: {port: 9400}}
                lifecycle: {postStart: {exec: {command: [absent]}}}
                volumeMounts: [{name: config, mountPath: /a}, {name: device, mountPath: /b, mountPropagation: Bidirectional}]
            volumes:
              - {name: config, configMap: {name: absent}}
              - {name: device, hostPath: {path: /dev/nvidia0, type: CharDevice}}
  - expect:
      - scheduled: {workloads: pod/p, nodes: a, ready: true}
      - nodeLabel: {nodes: a, rule: kubernetes.io/hostname=other}
  - run: |
      set -ex
      test "$(kubectl get nodes -o name)" = node/a
      test "$(kubectl get pods -A -o 'jsonpath={..spec.containers[*].image}')" = nvcr.io/nvidia/driver:latest
      test "$(kubectl get node a -o 'jsonpath={.status.allocatable.cpu} {.status.allocatable.memory} {.status.allocatable.pods}')" = "1500m 200Gi 7"
---
apiVersion: landfall/v1
kind: Scenario
name: plugins
requires: [kubelet]
vars:
  inNode: docker exec "$(basename "$(kubectl get node pool -o 'jsonpath={.spec.providerID}')")"
  secondPlugin: {apply: {files: ../../../manifests/gke/device-plugin.yaml}}
  nothing: {run: "true"}
  first: "${{ nothing }}"
  second: "${{ nothing }}"
  third: "${{ nothing }}"
cluster:
  nodes:
    - name: pool
      gpus: 1
      labels: {cloud.google.com/gke-accelerator: l4, nvidia.com/gpu.deploy.device-plugin: "true"}
steps:
  - apply: {files: ../../../manifests/operands/default.yaml}
  - "${{ first }}"
  - "${{ second }}"
  - "${{ third }}"
  - expect:
      - singleAdvertiser: {}
  - expect:
      - allocates: {}
variants:
  - {name: registers-again-after-a-kubelet-restart, vars: {first: {run: "${{ inNode }} systemctl restart kubelet"}}}
  - name: the-newer-of-two-leaves
    vars: {first: "${{ secondPlugin }}", second: &leaves {delete: {workloads: ds/nvidia-gpu-device-plugin}}}
    reproduces: NoAdvertiser
  - name: the-older-of-two-leaves
    vars: {first: "${{ secondPlugin }}", second: {delete: {workloads: ds/nvidia-device-plugin-daemonset}}}
    reproduces: NoAdvertiser
  - name: a-restart-cures-it
    vars: {first: "${{ secondPlugin }}", second: *leaves, third: {delete: {podsOf: ds/nvidia-device-plugin-daemonset}}}
  - name: one-that-no-object-shows
    vars:
      first:
        run: |
          ${{ inNode }} sh -ec 'cd /var/lib/landfall
            sed "s/serve$/advertise \"\$1\"/" agent.sh > node/stranger.sh
            sed "s/\"pod\":\"[^\"]*\"/\"pod\":\"none\"/" node/plugins-*.json > node/stranger.json
            sh node/stranger.sh "$PWD/node/stranger.json" > /dev/null 2>&1 &
            until grep -q none node/registrations; do sleep 0.1; done
            sed -i /none/d node/registrations'
    reproduces: MultipleAdvertisers
---
apiVersion: landfall/v1
kind: Scenario
name: a-real-image
description: The test builds this image. Its shell must run with its own command, environment and volume, and reach the API server.
realImages: [landfall-test/shell]
vars: {script: 'read -r b </config/b; test "$A $b" = "a b" && : </dev/tcp/$KUBERNETES_SERVICE_HOST/443 && echo started && : >/ready && read -r </dev/ptmx'}
cluster: {nodes: [{name: a}]}
steps:
  - apply:
      objects:
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {b: b}}
        - apiVersion: v1
          kind: Pod
          metadata: {name: p}
          spec:
            containers:
              - name: shell
                image: landfall-test/shell
                command: [bash, -c, "${{ script }}"]
                env: [{name: A, value: a}]
                readinessProbe: {exec: {command: [bash, -c, test -e /ready]}, periodSeconds: 1}
                volumeMounts: [{name: c, mountPath: /config}]
            volumes: [{name: c, configMap: {name: c}}]
  - expect:
      - scheduled: {workloads: pod/p, nodes: a, ready: true}
  # The API server reaches a node, and no other address.
  - run: |
      set -ex
      test "$(kubectl logs p)" = started
      test "$(kubectl exec p -- bash -c 'echo "$A"')" = a
      kubectl get --raw /api/v1/namespaces/default/pods/https:p:443/proxy/ 2>&1 | grep 'Landfall answers only'
variants:
  - {name: runs}
  - {name: crashes, vars: {script: exit 7}, reproduces: NotReady}
