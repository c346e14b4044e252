apiVersion: v1
kind: ConfigMap
metadata: {name: configs}
data:
  default: "version: v1"
  sliced: "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}"
  renamed: "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 5}]}}"
  only-one: "sharing: {timeSlicing: {failRequestsGreaterThanOne: true, resources: [{name: gpu, replicas: 4}]}}"
  misplaced: "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2, renameByDefault: true}]}}"
  fatal: "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 1}]}}"
  mps: "sharing: {mps: {resources: [{name: gpu, replicas: 2}]}}"
