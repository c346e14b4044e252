tag: v0.20.0
replicas: 1
restartsOnConfig: true
tolerations: []
nodeSelector: {}
