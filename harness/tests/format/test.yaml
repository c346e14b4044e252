apiVersion: chainsaw.kyverno.io/v1alpha1
kind: Test
metadata: {name: pause}
spec:
  steps:
    - try: [sleep: {duration: 0s}]
