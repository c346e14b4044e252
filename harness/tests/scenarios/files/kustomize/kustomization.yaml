resources: [pod.yaml]
namePrefix: built-
