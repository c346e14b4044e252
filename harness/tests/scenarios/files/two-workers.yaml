apiVersion: landfall/v1
kind: Cluster
nodes:
  - {name: a, gpus: 2, cpu: 4, labels: {pool: a}}
  - {name: b, gpus: 2, cpu: 4, labels: {pool: b}, taints: ["dedicated=ml:NoSchedule"]}
