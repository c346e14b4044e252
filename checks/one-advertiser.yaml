apiVersion: landfall/v1
kind: Scenario
name: one-advertiser-on-each-gpu-node
vars: {resource: nvidia.com/gpu}
steps:
  - expect:
      - singleAdvertiser: {resource: "${{ resource }}"}
