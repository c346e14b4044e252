apiVersion: landfall/v1
kind: Scenario
name: bad-input
cluster: {nodes: {name: a, gpu: 2, role: master, vendor: nvida}, admission: {podSecurity: strict, quota: true}}
standIns: {workloads: ds/agent, behaves: crashes, label: {}}
steps:
  - aply: {files: agent.yaml}
  - apply: {file: agent.yaml}
  - helm: {name: x}
  - gpuOperator: {daemonsetsNodeSelector: merged, xyz: 1}
  - controller: {xyz: 1}
  - node: {nodes: a, xyz: 1}
  - delete: {xyz: 1}
  - {xyz: 1}
  - expect:
      - {xyz: {}}
      - scheduled: {workload: ds/agent, xyz: 1}
      - notScheduled: {workloads: ds/agent, nodes: a, because: NotReady}
      - nodeCount: {nodes: all}
variants: {name: v, xyz: 1, reproduces: {reason: Taint, xyz: 1}}
xyz: 1
