apiVersion: landfall/v1
kind: Scenario
name: agent-reaches-gpu-nodes
cluster: {profile: eks, nodes: [{name: system}, {name: gpu-pool, gpus: 1}]}
steps:
  - apply:
      objects:
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: agent}
        spec:
          selector: {matchLabels: {app: agent}}
          template:
            metadata: {labels: {app: agent}}
            spec:
              tolerations: [{key: nvidia.com/gpu, operator: Exists}]
              containers: [{name: agent, image: example.com/agent:1}]
  - expect:
      - scheduled: {workloads: ds/agent, nodes: gpu}
