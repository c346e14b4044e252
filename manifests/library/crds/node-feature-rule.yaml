# NFD's CRD for labelling rules, without its schema.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodefeaturerules.nfd.k8s-sigs.io}
spec:
  group: nfd.k8s-sigs.io
  names: {kind: NodeFeatureRule, plural: nodefeaturerules}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
