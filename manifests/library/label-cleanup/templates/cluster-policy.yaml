apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata: {name: cluster-policy}
spec:
  # GFD has labels of its own, which are not the operator's to remove.
  gfd: {enabled: false}
