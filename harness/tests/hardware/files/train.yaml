apiVersion: apps/v1
kind: Deployment
metadata: {name: train}
spec:
  selector: {matchLabels: {app: train}}
  template:
    metadata: {labels: {app: train}}
    spec: {containers: [{name: c, image: example.com/train, resources: {limits: {nvidia.com/gpu: 1}}}]}
