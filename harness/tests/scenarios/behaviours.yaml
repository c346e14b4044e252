apiVersion: landfall/v1
kind: Scenario
name: behaviours
description: A tuner lifts its taint only if it gets to its work.
vars: {kind: Job, restart: Never}
cluster:
  nodes: [{name: a, taints: ["tuning:NoSchedule"]}]
standIns: {image: "*/tuner", removesTaint: tuning, labels: {tuned: "yes"}, behaves: "${{ behaves }}"}
steps:
  - apply:
      files: files/agent.yaml
      objects:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: tuner}
        spec:
          template:
            spec:
              restartPolicy: "${{ restart }}"
              terminationGracePeriodSeconds: 1
              tolerations: [{operator: Exists}]
              containers: [{name: c, image: example.com/tuner:1}]
  - expect:
      - scheduled: {workloads: ds/agent, nodes: a}
      - scheduled: {workloads: job/tuner, nodes: a, ready: true}
  - node: {nodes: a, label: tuned-}
  - expect: {nodeLabel: {nodes: a, rule: "!tuned"}}
variants:
  - {name: succeeds, vars: {behaves: succeeds}}
  - {name: runs, vars: {behaves: runs}, reproduces: LabelPresent}
  - {name: fails, vars: {behaves: fails}, reproduces: &broken [{reason: UntoleratedTaint, workload: job/tuner}, NotReady]}
  - {name: crashes, vars: {behaves: fails, restart: OnFailure}, reproduces: *broken}
  - {name: hangs, vars: {behaves: hangsInInit}, reproduces: *broken}
