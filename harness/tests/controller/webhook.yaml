# The tests put the test controller beside this file, or into the image landfall-test/controller.
apiVersion: landfall/v1
kind: Scenario
name: webhook
assumeCrds: true
vars:
  values: {}
  controller: {as: deploy/stamper, command: ./test-controller, quiet: 200ms}
  timeout: 60s
timeout: ${{ timeout }}
cluster: {nodes: [{name: a}]}
steps:
  - helm: {chart: chart, release: stamper, set: "${{ values }}"}
  - controller: ${{ controller }}
  - apply: {objects: {apiVersion: v1, kind: ConfigMap, metadata: {name: one, labels: {stamp: wanted}}}}
  - expect:
      - match: {apiVersion: v1, kind: ConfigMap, metadata: {name: one, labels: {stamp: first}}}
  - helm: {chart: chart, release: stamper, set: {stamp: second}}
  - apply: {objects: {apiVersion: v1, kind: ConfigMap, metadata: {name: two, labels: {stamp: wanted}}}}
  - expect:
      - match: {apiVersion: v1, kind: ConfigMap, metadata: {name: two, labels: {stamp: second}}}
  - delete: {workloads: deploy/stamper}
  - run: |
      echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: three, labels: {stamp: wanted}}}' |
        kubectl create -f - 2>&1 | grep 'no endpoints available for service default/stamper'
variants:
  - {name: command}
  - {name: wrong-certificate, vars: {values: {certificateName: other.default.svc}}, reproduces: ApplyRejected}
  - {name: wrong-authority, vars: {values: {injectFrom: default/typo, failurePolicy: Ignore}}, reproduces: Mismatch}
  - {name: on-loopback, vars: {values: {address: "127.0.0.1:9443", probe: false}}, reproduces: ApplyRejected}
  - {name: never-ready, vars: {values: {"verbs[0]": get}, timeout: 12s}, reproduces: Forbidden}
  - {name: image, vars: {controller: {as: deploy/stamper, image: landfall-test/controller, quiet: 200ms}}}
---
apiVersion: landfall/v1
kind: Scenario
name: real-image
assumeCrds: true
realImages: [landfall-test/controller]
# The Service leads to one of the two pods, so one calls itself and the other calls another node.
vars: {values: {peer: "stamper:443", replicas: 2}}
cluster: {nodes: [{name: a, count: 2}]}
steps:
  - helm: {chart: chart, release: stamper, set: "${{ values }}"}
  - apply: {objects: {apiVersion: v1, kind: ConfigMap, metadata: {name: one, labels: {stamp: wanted}}}}
  - expect:
      - scheduled: {workloads: deploy/stamper, nodes: a, ready: true}
      - match: {apiVersion: v1, kind: ConfigMap, metadata: {name: one, labels: {stamp: first}}}
variants:
  - {name: calls-its-service}
  - {name: wrong-certificate, vars: {values: {certificateName: other.default.svc}}, reproduces: ApplyRejected}
