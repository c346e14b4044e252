# The kinds of well-known add-ons. This file is built into the binary; adding to it takes no Rust.

# The kinds whose CRDs `try` may assume, by API group and scope. A kind that is not listed may be misspelt, or be one
# whose CRD the chart itself should have brought.
groups:
  monitoring.coreos.com:
    namespaced: [Alertmanager, AlertmanagerConfig, PodMonitor, Probe, Prometheus, PrometheusRule, ScrapeConfig, ServiceMonitor]
  monitoring.googleapis.com: {namespaced: [PodMonitoring, Rules], cluster: [ClusterPodMonitoring, ClusterRules]}
  azmonitoring.coreos.com: {namespaced: [PodMonitor, ServiceMonitor]}
  operator.victoriametrics.com: {namespaced: [VMPodScrape, VMRule, VMServiceScrape]}
  grafana.integreatly.org: {namespaced: [GrafanaDashboard, GrafanaDatasource, GrafanaFolder]}
  opentelemetry.io: {namespaced: [Instrumentation, OpenTelemetryCollector]}
  cert-manager.io: {namespaced: [Certificate, CertificateRequest, Issuer], cluster: [ClusterIssuer]}
  trust.cert-manager.io: {cluster: [Bundle]}
  external-secrets.io:
    namespaced: [ExternalSecret, PushSecret, SecretStore]
    cluster: [ClusterExternalSecret, ClusterSecretStore]
  bitnami.com: {namespaced: [SealedSecret]}
  secrets.hashicorp.com: {namespaced: [VaultAuth, VaultConnection, VaultDynamicSecret, VaultStaticSecret]}
  secrets-store.csi.x-k8s.io: {namespaced: [SecretProviderClass]}
  nfd.k8s-sigs.io: {namespaced: [NodeFeature, NodeFeatureGroup], cluster: [NodeFeatureRule]}
  autoscaling.k8s.io: {namespaced: [VerticalPodAutoscaler]}
  keda.sh: {namespaced: [ScaledJob, ScaledObject, TriggerAuthentication]}
  gateway.networking.k8s.io: {namespaced: [GRPCRoute, Gateway, HTTPRoute, ReferenceGrant], cluster: [GatewayClass]}
  networking.istio.io: {namespaced: [DestinationRule, Gateway, ServiceEntry, Sidecar, VirtualService]}
  security.istio.io: {namespaced: [AuthorizationPolicy, PeerAuthentication]}
  traefik.io: {namespaced: [IngressRoute, Middleware]}
  cilium.io: {namespaced: [CiliumNetworkPolicy], cluster: [CiliumClusterwideNetworkPolicy]}
  crd.projectcalico.org: {namespaced: [NetworkPolicy], cluster: [GlobalNetworkPolicy]}
  elbv2.k8s.aws: {namespaced: [TargetGroupBinding], cluster: [IngressClassParams]}
  cloud.google.com: {namespaced: [BackendConfig], cluster: [ComputeClass]}
  networking.gke.io: {namespaced: [FrontendConfig, ManagedCertificate]}
  route.openshift.io: {namespaced: [Route]}
  security.openshift.io: {cluster: [SecurityContextConstraints]}
  kyverno.io: {namespaced: [Policy, PolicyException], cluster: [ClusterPolicy]}
  kueue.x-k8s.io:
    namespaced: [LocalQueue]
    cluster: [AdmissionCheck, ClusterQueue, Cohort, ResourceFlavor, Topology, WorkloadPriorityClass]
  scheduling.volcano.sh: {namespaced: [PodGroup], cluster: [Queue]}
  scheduling.x-k8s.io: {namespaced: [ElasticQuota, PodGroup]}
  scheduling.run.ai: {namespaced: [PodGroup], cluster: [Queue]}
  karpenter.sh: {cluster: [NodePool]}
  karpenter.k8s.aws: {cluster: [EC2NodeClass]}
  karpenter.azure.com: {cluster: [AKSNodeClass]}
  k8s.cni.cncf.io: {namespaced: [NetworkAttachmentDefinition]}
  snapshot.storage.k8s.io: {namespaced: [VolumeSnapshot], cluster: [VolumeSnapshotClass]}

# The objects for which an add-on makes a ConfigMap or a Secret. `name` points to its name; the first that is set counts.
configMakers:
  - of: {apiVersions: [cert-manager.io/v1], kind: Certificate}
    makes: Secret
    name: [/spec/secretName]
  - of: {apiVersions: [trust.cert-manager.io/v1alpha1], kind: Bundle}
    makes: ConfigMap
    name: [/metadata/name]
  - of: {apiVersions: [external-secrets.io/v1, external-secrets.io/v1beta1], kind: ExternalSecret}
    makes: Secret
    name: [/spec/target/name, /metadata/name]
  - of: {apiVersions: [bitnami.com/v1alpha1], kind: SealedSecret}
    makes: Secret
    name: [/metadata/name]
  - of: {apiVersions: [secrets.hashicorp.com/v1beta1], kind: VaultStaticSecret}
    makes: Secret
    name: [/spec/destination/name]

# The objects from which an autoscaler makes nodes.
nodePools:
  - {apiVersions: [karpenter.sh/v1, karpenter.sh/v1beta1], kind: NodePool}
