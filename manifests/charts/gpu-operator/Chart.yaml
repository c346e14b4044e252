apiVersion: v2
name: gpu-operator
description: >
  Stands for NVIDIA's chart in Landfall's own scenarios. Like that one, it copies named values into a
  ClusterPolicy one by one, omits empty lists, and drops any other key in silence.
version: 0.1.0
