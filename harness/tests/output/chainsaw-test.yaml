apiVersion: chainsaw.kyverno.io/v1alpha1
kind: Test
metadata: {name: chainsaw-test-fails}
spec:
  namespace: chainsaw
  steps:
    - name: settings
      try:
        - apply: {resource: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: plain}}}
        - assert:
            timeout: 200ms
            resource: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: mig}}
