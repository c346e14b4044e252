apiVersion: landfall/v1
kind: Scenario
name: agent
matrix: {nodes: [system, gpu]}
steps:
  - expect: {scheduled: {workloads: ds/agent, nodes: "${{ nodes }}"}}
---
apiVersion: landfall/v1
kind: Scenario
name: mistakes
steps:
  - expect: {noLikelyMistake: {}}
---
apiVersion: landfall/v1
kind: Scenario
name: misspelt-stand-in
standIns: {workloads: ds/absent, advertises: [nvidia.com/gpu]}
steps:
  - expect: {noLikelyMistake: {}}
