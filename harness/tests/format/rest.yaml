# The parts of the format that no runnable scenario of the project uses. The schema's test only loads this.
apiVersion: landfall/v1
kind: Scenario
name: rest
cluster:
  nodes: {name: n, taints: {key: k, effect: NoSchedule}}
matrix:
  recipe: {files: "*.yaml"}
steps:
  - controller: {command: "cat ${{ recipe }}"}
  - include: {file: steps.yaml}
  - chainsaw: {path: test.yaml}
