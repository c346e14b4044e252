tag: v1
hook:
  nodeSelector: {}
