worker:
  tolerations: []
