apiVersion: landfall/v1
kind: Scenario
name: pod-inputs
cluster: {nodes: [{name: a}]}
steps:
  - apply: {files: operator.yaml}
  - controller:
      as: deploy/operator
      quiet: 200ms
      args: [--own]
      mounts: {/opt/landfall-test: chart, /opt/landfall-test/more/values: chart/values.yaml}
      command:
        - sh
        - -exc
        - |
          test "$*" = '--own --from-command --node=a'
          test -z "$ONLY_ON_THE_HOST"
          test -f operator.yaml
          test -f /opt/landfall-test/Chart.yaml
          cmp /opt/landfall-test/values.yaml /opt/landfall-test/more/values
          test ! -w /etc/landfall-test/tier
          test ! -w /fixed
          kubectl --server https://kubernetes.default.svc auth whoami | grep system:serviceaccount:default:operator
          touch /state/ready
          while [ "$(cat /etc/landfall-test/tier)" = gold ]; do sleep 0.1; done
          kubectl label node a "now=$(cat /etc/landfall-test/tier)" "at-start=$(cat /tier.txt)"
          exec sleep 999
        - script
  - apply: {objects: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {tier: silver}}}
  - expect:
      eventually:
        - nodeLabel: {nodes: a, rule: now=silver}
        - nodeLabel: {nodes: a, rule: at-start=gold}
        - nodeLabel: {nodes: a, rule: never, when: false}
  - run: test ! -e /etc/landfall-test -a ! -e /tier.txt -a ! -e /opt/landfall-test -a ! -e chart/more
---
apiVersion: landfall/v1
kind: Scenario
name: lacks-its-config
vars: {at_first: true}
cluster: {nodes: [{name: a}]}
steps:
  - apply: {files: operator.yaml}
  - run: kubectl delete configmap settings
    when: ${{ at_first }}
  - controller: {as: deploy/operator, command: touch /state/ready; sleep 999 | cat, quiet: 200ms}
  - run: |
      kubectl patch deploy/operator --patch '{"spec": {"template": {"spec": {"volumes": [{"name": "settings", "configMap": {"name": "other"}}]}}}}'
  - expect: {nodeCount: {nodes: all, min: 1}}
variants:
  - {name: at-first, vars: {at_first: true}, reproduces: NotReady}
  - {name: after-an-upgrade, vars: {at_first: false}, reproduces: NotReady}
---
# Like a leader, it can't start while the Lease of its predecessor is there.
apiVersion: landfall/v1
kind: Scenario
name: next-leader
cluster: {nodes: [{name: a}]}
steps:
  - apply: {files: operator.yaml}
  - controller:
      as: deploy/operator
      quiet: 200ms
      command: |
        set -e
        kubectl get lease leader --ignore-not-found
        echo '{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}}' | kubectl create -f -
        kubectl label node a "$HOSTNAME=led"
        touch /state/ready
        sleep 999 | cat
  - delete: {podsOf: deploy/operator}
  - run: test "$(kubectl get node a -o yaml | grep -c ':.led$')" = 2
  - expect: {nodeCount: {nodes: all, min: 1}}
---
# It rewrites an object whenever a DaemonSet or a node is written, which settling itself does.
apiVersion: landfall/v1
kind: Scenario
name: reacts-to-every-write
cluster: {nodes: [{name: a}]}
steps:
  - apply: {files: [operator.yaml, ../scenarios/agent.yaml]}
  - controller:
      as: deploy/operator
      quiet: 1s
      command: |
        touch /state/ready
        { kubectl get daemonsets --watch -o name & kubectl get nodes --watch -o name; } |
          while read -r _; do kubectl annotate --overwrite configmap settings "at=$(date +%N)"; done
  - node: {nodes: a, label: new=label}
  - expect: {scheduled: {workloads: ds/agent, nodes: a}}
---
# Each round stores the object again, with only its managedFields changed.
apiVersion: landfall/v1
kind: Scenario
name: rewrites-with-no-change
cluster: {nodes: [{name: a}]}
steps:
  - apply: {files: operator.yaml}
  - controller:
      as: deploy/operator
      command: |
        touch /state/ready
        while sleep 0.2; do
          echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {tier: gold}}' |
            kubectl apply --server-side --field-manager "m$(date +%N)" -f -
        done
  - expect: {nodeCount: {nodes: all, min: 1}}
---
apiVersion: landfall/v1
kind: Scenario
name: scheduler
cluster: {nodes: [{name: a, cpu: 4}]}
steps:
  - apply: {files: operator.yaml}
  - apply:
      objects:
        - {apiVersion: v1, kind: Pod, metadata: {name: small}, spec: {schedulerName: own, containers: [{name: c, image: example.com/a:1}]}}
        - {apiVersion: v1, kind: Pod, metadata: {name: ignored}, spec: {schedulerName: own, containers: [{name: c, image: example.com/a:1}]}}
        - {apiVersion: v1, kind: Pod, metadata: {name: refused}, spec: {schedulerName: own, containers: [{name: c, image: example.com/a:1}]}}
        - apiVersion: v1
          kind: Pod
          metadata: {name: large}
          spec: {schedulerName: own, containers: [{name: c, image: example.com/a:1, resources: {requests: {cpu: 5}}}]}
        - apiVersion: batch/v1
          kind: Job
          metadata: {name: held}
          spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/a:1}]}}}
  - controller:
      as: deploy/operator
      quiet: 200ms
      command: |
        set -e
        for pod in small large; do
          echo "{apiVersion: v1, kind: Binding, metadata: {name: $pod}, target: {name: a}}" | kubectl create -f -
        done
        kubectl patch pod refused --subresource status \
          --patch '{"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "its gang is incomplete"}]}}'
        uid=$(kubectl get job held -o jsonpath='{.metadata.uid}')
        echo "{apiVersion: v1, kind: Event, metadata: {name: held}, type: Warning, message: over quota,
          source: {component: queue}, involvedObject: {namespace: default, uid: $uid}}" | kubectl create -f -
        touch /state/ready
        sleep 999 | cat
  - expect:
      - scheduled: {workloads: pod/small, nodes: a}
      - notScheduled: {workloads: [job/held, pod/ignored], nodes: a, because: Unschedulable}
  - expect:
      - scheduled: {workloads: [pod/refused, pod/large, job/held], nodes: a}
variants:
  - name: refuses
    reproduces:
      - {reason: Unschedulable, workload: pod/refused}
      - {reason: Unschedulable, workload: pod/large}
      - {reason: NoPodsWanted, workload: job/held}
---
# Its event is no reason to think that the simulated queue would hold the Job.
apiVersion: landfall/v1
kind: Scenario
name: only-a-bystander-is-real
cluster: {nodes: [{name: a}]}
steps:
  - apply: {files: operator.yaml}
  - run: |
      set -e
      kubectl create deployment bystander --image example.com/bystander:1
      kubectl create role events --verb create --resource events
      kubectl create rolebinding events --role events --serviceaccount default:default
      echo '{apiVersion: batch/v1, kind: Job, metadata: {name: held},
        spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/a:1}]}}}}' | kubectl create -f -
      echo "{apiVersion: v1, kind: Event, metadata: {name: held}, message: seen, source: {component: bystander},
        involvedObject: {namespace: default, uid: $(kubectl get job held -o jsonpath='{.metadata.uid}')}}" >"${{ scratch }}/event.yaml"
  - controller:
      as: deploy/bystander
      command: kubectl create --validate=false -f "${{ scratch }}/event.yaml" && sleep 999
  - expect: {notScheduled: {workloads: job/held, nodes: a, because: Unschedulable}}
