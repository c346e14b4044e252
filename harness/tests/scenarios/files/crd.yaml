apiVersion: landfall/v1
kind: Steps
description: Defines a kind that accepts any fields.
vars: {scope: Namespaced}
steps:
  - apply:
      objects:
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: "${{ plural }}.${{ group }}"}
        spec:
          group: "${{ group }}"
          scope: "${{ scope }}"
          names: {kind: "${{ kind }}", plural: "${{ plural }}"}
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
