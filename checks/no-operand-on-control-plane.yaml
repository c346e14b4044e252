apiVersion: landfall/v1
kind: Scenario
name: no-operand-is-on-the-control-plane
description: For clusters whose control-plane nodes are visible, which those of managed clouds are not.
steps:
  - expect:
      - notScheduled:
          workloads: operands
          nodes: control-plane
          remediation: "Set daemonsets.tolerations: [], which leaves each operand its own GPU toleration."
