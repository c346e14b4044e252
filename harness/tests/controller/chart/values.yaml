replicas: 1
stamp: first
address: 0.0.0.0:9443
certificateName: stamper.default.svc
injectFrom: default/stamper
failurePolicy: Fail
verbs: [list]
probe: true
# A host and port that the server has to reach before it is ready.
peer: ""
