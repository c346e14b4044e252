apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  nodeSelector: {pool: THE POOL}
  containers: [{name: c, image: example.com/p:1}]
