apiVersion: landfall/v1
kind: Scenario
name: provider-plugins
description: Each provider's own plugin runs, or is opted out of, and is not the scenario's workload.
vars: {labels: {}, vendor: nvidia, resource: nvidia.com/gpu}
cluster:
  profile: "${{ profile }}"
  nodes: [{name: system}, {name: pool, gpus: 2, vendor: "${{ vendor }}", labels: "${{ labels }}"}]
steps:
  - apply: {files: files/agent.yaml}
  - expect:
      - everythingScheduled: {}
      - notScheduled: {workloads: ds/agent, nodes: gpu, because: UntoleratedTaint}
      - singleAdvertiser: {resource: "${{ resource }}"}
variants:
  - {name: oke, vars: {profile: oke}}
  - {name: oke-amd, vars: {profile: oke, vendor: amd, resource: amd.com/gpu}}
  - {name: oke-opted-out, vars: {profile: oke, labels: {oci.oraclecloud.com/disable-gpu-device-plugin: "true"}}, reproduces: NoAdvertiser}
  - {name: gke-opted-in, vars: {profile: gke, labels: {gke-no-default-nvidia-gpu-device-plugin: "false"}}}
  - {name: gke-opted-out, vars: {profile: gke, labels: {gke-no-default-nvidia-gpu-device-plugin: "true"}}, reproduces: NoAdvertiser}
  - {name: eks, vars: {profile: eks}, reproduces: NoAdvertiser}
  - {name: eks-auto, vars: {profile: eks-auto}}
  - {name: aks, vars: {profile: aks}, reproduces: NoAdvertiser}
  - {name: aks-managed, vars: {profile: aks, labels: {kubernetes.azure.com/dcgm-exporter: enabled}}}
