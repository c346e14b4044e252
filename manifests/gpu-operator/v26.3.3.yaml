# What decides where the operands of GPU Operator v26.3.3 land. The facts are from NVIDIA/gpu-operator
# at that tag; docs/gpu-operator.md describes the fields. A setting is a dotted path in the ClusterPolicy's spec.

# The value of a setting that the ClusterPolicy leaves out. Any other switch is off.
defaults:
  driver.enabled: true
  toolkit.enabled: true
  devicePlugin.enabled: true
  dcgm.enabled: true
  dcgmExporter.enabled: true
  gfd.enabled: true
  migManager.enabled: true
  cdi.enabled: true
  operator.runtimeClass: nvidia
  sandboxWorkloads.mode: kubevirt

# The nvidia.com/gpu.deploy.* labels of each kind of GPU node.
workloads:
  container: [driver, container-toolkit, device-plugin, gpu-feature-discovery, dcgm, dcgm-exporter, node-status-exporter, operator-validator]
  vm-passthrough: [vfio-manager, sandbox-validator, kata-manager, cc-manager, sandbox-device-plugin]
  vm-vgpu: [vgpu-manager, vgpu-device-manager, sandbox-validator, cc-manager, sandbox-device-plugin]
kataWorkloads:
  vm-passthrough: [vfio-manager, sandbox-validator, kata-manager, cc-manager, kata-sandbox-device-plugin]
otherLabels: []
fillsEmptyLabels: false
stripsOtherNodes: false
ignoredSettings: []

# Every operand's pod, before its own `pod` and the ClusterPolicy are laid over it.
pod:
  priorityClassName: system-node-critical
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  volumes: [{name: host, hostPath: {path: /run/nvidia}}]

# Containers that are there only if a setting is on.
optionalContainers:
  config-manager: devicePlugin.config.name
  config-manager-init: devicePlugin.config.name
  nvidia-peermem-ctr: driver.rdma.enabled
  nvidia-fs-ctr: gds.enabled
  nvidia-gdrcopy-ctr: gdrcopy.enabled
  openshift-driver-toolkit-ctr: never

operands:
  nvidia-driver-daemonset:
    deploy: driver
    section: driver
    when: {driver.enabled: true}
    account: nvidia-driver
    image: driver
    sidecars: [nvidia-peermem-ctr, nvidia-fs-ctr, nvidia-gdrcopy-ctr]
    labels: {app.kubernetes.io/component: nvidia-driver}
    isDriver: true
    pod:
      hostPID: true
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [nvidia-driver]}]}
  nvidia-container-toolkit-daemonset:
    {deploy: container-toolkit, section: toolkit, when: {toolkit.enabled: true}, account: nvidia-container-toolkit, image: k8s/container-toolkit}
  nvidia-operator-validator:
    {deploy: operator-validator, section: validator, account: nvidia-operator-validator, image: gpu-operator, runtimeClass: true}
  nvidia-device-plugin-daemonset:
    deploy: device-plugin
    section: devicePlugin
    when: {devicePlugin.enabled: true}
    account: nvidia-device-plugin
    image: k8s-device-plugin
    sidecars: [config-manager]
    runtimeClass: true
    mountPath: /var/lib/kubelet/device-plugins
    pod: &plugin {volumes: [{name: host, hostPath: {path: /var/lib/kubelet/device-plugins}}]}
  nvidia-device-plugin-mps-control-daemon:
    deploy: device-plugin
    section: devicePlugin
    when: {devicePlugin.enabled: true}
    account: nvidia-device-plugin
    image: k8s-device-plugin
    sidecars: [config-manager]
    runtimeClass: true
    pod: {nodeSelector: {nvidia.com/mps.capable: "true"}}
  nvidia-dcgm:
    {deploy: dcgm, section: dcgm, when: {dcgm.enabled: true}, account: nvidia-dcgm, image: cloud-native/dcgm, port: 5555, runtimeClass: true}
  nvidia-dcgm-exporter:
    deploy: dcgm-exporter
    section: dcgmExporter
    when: {dcgmExporter.enabled: true}
    account: nvidia-dcgm-exporter
    image: k8s/dcgm-exporter
    port: 9400
    runtimeClass: true
  gpu-feature-discovery:
    deploy: gpu-feature-discovery
    section: gfd
    when: {gfd.enabled: true}
    account: nvidia-gpu-feature-discovery
    image: k8s-device-plugin
    sidecars: [config-manager]
    runtimeClass: true
  nvidia-mig-manager:
    deploy: mig-manager
    section: migManager
    when: {migManager.enabled: true}
    account: nvidia-mig-manager
    image: cloud-native/k8s-mig-manager
    runtimeClass: true
  nvidia-node-status-exporter:
    deploy: node-status-exporter
    section: nodeStatusExporter
    when: {nodeStatusExporter.enabled: true}
    account: nvidia-node-status-exporter
    image: gpu-operator
    port: 8000
  nvidia-vgpu-manager-daemonset:
    deploy: vgpu-manager
    section: vgpuManager
    when: {sandboxWorkloads.enabled: true, vgpuManager.enabled: true}
    account: nvidia-vgpu-manager
    image: vgpu-manager
  nvidia-vgpu-device-manager:
    deploy: vgpu-device-manager
    section: vgpuDeviceManager
    when: {sandboxWorkloads.enabled: true, vgpuDeviceManager.enabled: true}
    account: nvidia-vgpu-device-manager
    image: cloud-native/vgpu-device-manager
    pod: {tolerations: [], priorityClassName: ""}
  nvidia-sandbox-validator:
    {deploy: sandbox-validator, section: validator, when: {sandboxWorkloads.enabled: true}, account: nvidia-sandbox-validator, image: gpu-operator}
  nvidia-vfio-manager:
    deploy: vfio-manager
    section: vfioManager
    when: {sandboxWorkloads.enabled: true, vfioManager.enabled: true}
    account: nvidia-vfio-manager
    image: cloud-native/k8s-driver-manager
    resources: &small {requests: {cpu: 100m, memory: 200Mi}, limits: {memory: 200Mi}}
  nvidia-sandbox-device-plugin-daemonset:
    deploy: sandbox-device-plugin
    section: sandboxDevicePlugin
    when: {sandboxWorkloads.enabled: true, sandboxDevicePlugin.enabled: true, sandboxWorkloads.mode: kubevirt}
    account: nvidia-sandbox-device-plugin
    image: kubevirt-gpu-device-plugin
    mountPath: /var/lib/kubelet/device-plugins
    pod: *plugin
  nvidia-kata-sandbox-device-plugin-daemonset:
    deploy: kata-sandbox-device-plugin
    section: kataSandboxDevicePlugin
    when: {sandboxWorkloads.enabled: true, kataSandboxDevicePlugin.enabled: true, sandboxWorkloads.mode: kata}
    account: nvidia-kata-sandbox-device-plugin
    image: cloud-native/nvidia-sandbox-device-plugin
    mountPath: /var/lib/kubelet/device-plugins
    pod: *plugin
  nvidia-kata-manager:
    deploy: kata-manager
    section: kataManager
    when: {sandboxWorkloads.enabled: true, kataManager.enabled: true}
    account: nvidia-kata-manager
    image: cloud-native/k8s-kata-manager
  nvidia-cc-manager:
    deploy: cc-manager
    section: ccManager
    when: {sandboxWorkloads.enabled: true, ccManager.enabled: true, sandboxWorkloads.mode: kata}
    account: nvidia-cc-manager
    image: cloud-native/k8s-cc-manager
    resources: *small
