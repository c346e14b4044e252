apiVersion: landfall/v1
kind: Steps
steps:
  - expect:
      - nodeCount: {nodes: {of: {selector: a}, except: n}, min: 1}
      - noLikelyMistake: {}
