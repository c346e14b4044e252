apiVersion: v2
name: sample
version: 1.0.0
dependencies: [{name: sub, version: 1.0.0, condition: sub.enabled}]
