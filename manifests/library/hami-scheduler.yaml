# Installs or updates HAMi's scheduler. It takes `tag` and `podAntiAffinity`.
apiVersion: landfall/v1
kind: Steps
steps:
  - apply:
      namespace: hami
      objects:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: hami-scheduler}
          spec:
            selector: {matchLabels: {app: hami-scheduler}}
            template:
              metadata: {labels: {app: hami-scheduler}}
              spec:
                affinity: {podAntiAffinity: "${{ podAntiAffinity }}"}
                containers: [{name: scheduler, image: "registry.example.com/hami:${{ tag }}"}]
