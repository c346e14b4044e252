# Where the operands of GPU Operator v26.3.3 land, and what rolls them. The facts are from NVIDIA/gpu-operator
# at that tag; docs/operator-tables.md describes the fields. A setting is a dotted path in the ClusterPolicy's spec.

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
  # Writing one of these values out changes no pod.
  sandboxWorkloads.defaultWorkload: container
  driver.kernelModuleType: auto
  toolkit.installDir: /usr/local/nvidia
  devicePlugin.mps.root: /run/nvidia/mps
  migManager.gpuClientsConfig.name: default-gpu-clients
  vgpuDeviceManager.config.name: default-vgpu-devices-config
  vgpuDeviceManager.config.default: default
  hostPaths.rootFS: /
  hostPaths.driverInstallDir: /run/nvidia/driver
  # The chart's images. It has none for kataManager, and users build their own for vgpuManager.
  validator.repository: nvcr.io/nvidia
  validator.image: gpu-operator
  validator.version: v26.3.3
  driver.repository: nvcr.io/nvidia
  driver.image: driver
  driver.version: "580.126.20"
  driver.manager.repository: nvcr.io/nvidia/cloud-native
  driver.manager.image: k8s-driver-manager
  driver.manager.version: v0.11.0
  toolkit.repository: nvcr.io/nvidia/k8s
  toolkit.image: container-toolkit
  toolkit.version: v1.19.1
  devicePlugin.repository: nvcr.io/nvidia
  devicePlugin.image: k8s-device-plugin
  devicePlugin.version: v0.19.3
  dcgm.repository: nvcr.io/nvidia/cloud-native
  dcgm.image: dcgm
  dcgm.version: "4.5.2-1-ubuntu22.04"
  dcgmExporter.repository: nvcr.io/nvidia/k8s
  dcgmExporter.image: dcgm-exporter
  dcgmExporter.version: "4.5.3-4.8.2-distroless"
  gfd.repository: nvcr.io/nvidia
  gfd.image: k8s-device-plugin
  gfd.version: v0.19.3
  migManager.repository: nvcr.io/nvidia/cloud-native
  migManager.image: k8s-mig-manager
  migManager.version: v0.14.2
  nodeStatusExporter.repository: nvcr.io/nvidia
  nodeStatusExporter.image: gpu-operator
  nodeStatusExporter.version: v26.3.3
  gds.repository: nvcr.io/nvidia/cloud-native
  gds.image: nvidia-fs
  gds.version: "2.27.3"
  gdrcopy.repository: nvcr.io/nvidia/cloud-native
  gdrcopy.image: gdrdrv
  gdrcopy.version: v2.5.2
  vgpuManager.image: vgpu-manager
  vgpuManager.driverManager.repository: nvcr.io/nvidia/cloud-native
  vgpuManager.driverManager.image: k8s-driver-manager
  vgpuManager.driverManager.version: v0.11.0
  vgpuDeviceManager.repository: nvcr.io/nvidia/cloud-native
  vgpuDeviceManager.image: vgpu-device-manager
  vgpuDeviceManager.version: v0.4.2
  vfioManager.repository: nvcr.io/nvidia/cloud-native
  vfioManager.image: k8s-driver-manager
  vfioManager.version: v0.11.0
  vfioManager.driverManager.repository: nvcr.io/nvidia/cloud-native
  vfioManager.driverManager.image: k8s-driver-manager
  vfioManager.driverManager.version: v0.11.0
  sandboxDevicePlugin.repository: nvcr.io/nvidia
  sandboxDevicePlugin.image: kubevirt-gpu-device-plugin
  sandboxDevicePlugin.version: v1.5.0
  kataSandboxDevicePlugin.repository: nvcr.io/nvidia/cloud-native
  kataSandboxDevicePlugin.image: nvidia-sandbox-device-plugin
  kataSandboxDevicePlugin.version: v0.0.3
  ccManager.repository: nvcr.io/nvidia/cloud-native
  ccManager.image: k8s-cc-manager
  ccManager.version: v0.4.0

# The sections whose image tag ends in the GPU nodes' operating system, unless the image is a digest.
osSuffixed: [driver, gds, gdrcopy, vgpuManager]
# The systems whose minor version is left out of that ending. So is that of rhel, but only from version 10.
majorVersionOnly: [rocky]

# The ConfigMaps that the operator makes along with the operands that mount them.
madeConfigMaps:
  [default-gpu-clients, default-mig-parted-config, default-vgpu-devices-config, nvidia-container-toolkit-entrypoint,
   nvidia-device-plugin-entrypoint, nvidia-driver-startup-probe, nvidia-kata-manager-config,
   nvidia-kata-manager-entrypoint, nvidia-mig-manager-entrypoint]

# Whether a driver upgrade also evicts the pods that hold a ResourceClaim.
evictsClaims: false
# If the driver's images and these settings stay the same, an upgrade evicts nothing. This version has no such list.
installSettings: []

nvidiaDriver:
  hasOwnerLabel: false
  needsSwitch: true
  hasUpgradePolicy: false
  ignoredFields:
    [nodeAffinity, livenessProbe, readinessProbe, useOpenKernelModules, gds.args, gds.imagePullPolicy, gdrcopy.args]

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

# The settings that reach every operand's pod template.
settings:
  [daemonsets.labels, daemonsets.annotations, daemonsets.tolerations, daemonsets.priorityClassName,
   daemonsets.podSecurityContext]

# Containers that are there only if a setting is on.
optionalContainers:
  config-manager: devicePlugin.config.name
  config-manager-init: devicePlugin.config.name
  nvidia-peermem-ctr: driver.rdma.enabled
  nvidia-fs-ctr: gds.enabled
  nvidia-gdrcopy-ctr: gdrcopy.enabled
  plugin-validation: devicePlugin.enabled
  cc-manager-validation: ccManager.enabled
  openshift-driver-toolkit-ctr: never

# An operand's `settings` assume containerd, and include those that count only while a related switch is on,
# such as gds.env.
operands:
  nvidia-driver-daemonset:
    deploy: driver
    order: 3
    section: driver
    when: {driver.enabled: true}
    account: nvidia-driver
    container: nvidia-driver-ctr
    initContainers: {k8s-driver-manager: driver.manager}
    sidecars: {nvidia-peermem-ctr: driver, nvidia-fs-ctr: gds, nvidia-gdrcopy-ctr: gdrcopy}
    labels: {app.kubernetes.io/component: nvidia-driver}
    isDriver: true
    pod:
      hostPID: true
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [nvidia-driver]}]}
    # The liveness and readiness probes are left out, because the container has none for the operator to adjust.
    settings:
      [driver.imagePullPolicy, driver.imagePullSecrets, driver.args, driver.env, driver.resources, driver.hostNetwork,
       driver.usePrecompiled, driver.kernelModuleType, driver.startupProbe, driver.rdma.enabled,
       driver.rdma.useHostMofed, driver.licensingConfig, driver.virtualTopology.config, driver.secretEnv,
       driver.kernelModuleConfig.name, driver.repoConfig.configMapName, driver.certConfig.name,
       driver.manager.imagePullPolicy, driver.manager.imagePullSecrets, driver.manager.env, gds.enabled,
       gds.imagePullPolicy, gds.imagePullSecrets, gds.env, gdrcopy.enabled, gdrcopy.imagePullPolicy,
       gdrcopy.imagePullSecrets, gdrcopy.env, hostPaths.rootFS]
    configMaps:
      [driver.kernelModuleConfig.name, driver.repoConfig.configMapName, driver.certConfig.name,
       driver.licensingConfig.configMapName, driver.virtualTopology.config]
    secrets: [driver.licensingConfig.secretName, driver.secretEnv]
    readsConfigMaps: [driver.kernelModuleConfig.name, driver.repoConfig.configMapName, driver.certConfig.name]
    readsSecrets: [driver.secretEnv]
  nvidia-container-toolkit-daemonset:
    deploy: container-toolkit
    order: 4
    section: toolkit
    when: {toolkit.enabled: true}
    account: nvidia-container-toolkit
    container: nvidia-container-toolkit-ctr
    initContainers: {driver-validation: validator}
    settings:
      [toolkit.imagePullPolicy, toolkit.imagePullSecrets, toolkit.env, toolkit.resources, toolkit.hostNetwork,
       toolkit.installDir, validator.imagePullPolicy, validator.imagePullSecrets, validator.driver.env, cdi.enabled,
       operator.runtimeClass, cdi.nriPluginEnabled, hostPaths.rootFS, hostPaths.driverInstallDir]
  nvidia-operator-validator:
    deploy: operator-validator
    order: 5
    section: validator
    account: nvidia-operator-validator
    container: nvidia-operator-validator
    initContainers:
      driver-validation: validator
      toolkit-validation: validator
      cuda-validation: validator
      plugin-validation: validator
    runtimeClass: true
    settings:
      [validator.imagePullPolicy, validator.imagePullSecrets, validator.args, validator.env, validator.resources,
       validator.hostNetwork, validator.driver.env, validator.toolkit.env, validator.cuda.env, validator.plugin.env,
       devicePlugin.enabled, mig.strategy, operator.runtimeClass, cdi.nriPluginEnabled, hostPaths.rootFS,
       hostPaths.driverInstallDir]
  nvidia-device-plugin-daemonset:
    deploy: device-plugin
    order: 6
    section: devicePlugin
    when: {devicePlugin.enabled: true}
    account: nvidia-device-plugin
    container: nvidia-device-plugin
    initContainers: {toolkit-validation: validator, config-manager-init: devicePlugin}
    sidecars: {config-manager: devicePlugin}
    readsPluginConfig: true
    runtimeClass: true
    mountPath: /var/lib/kubelet/device-plugins
    pod: &plugin {volumes: [{name: host, hostPath: {path: /var/lib/kubelet/device-plugins}}]}
    settings:
      [devicePlugin.imagePullPolicy, devicePlugin.imagePullSecrets, devicePlugin.args, devicePlugin.env,
       devicePlugin.resources, devicePlugin.hostNetwork, devicePlugin.mps.root, devicePlugin.config.name,
       devicePlugin.config.default, mig.strategy, gds.enabled, gdrcopy.enabled, cdi.enabled, toolkit.enabled,
       toolkit.installDir, validator.imagePullPolicy, validator.imagePullSecrets, validator.toolkit.env,
       operator.runtimeClass, cdi.nriPluginEnabled, hostPaths.rootFS, hostPaths.driverInstallDir]
    configMaps: [devicePlugin.config.name]
  nvidia-device-plugin-mps-control-daemon:
    deploy: device-plugin
    order: 7
    section: devicePlugin
    when: {devicePlugin.enabled: true}
    account: nvidia-device-plugin
    container: mps-control-daemon-ctr
    initContainers:
      toolkit-validation: validator
      mps-control-daemon-mounts: devicePlugin
      config-manager-init: devicePlugin
    sidecars: {config-manager: devicePlugin}
    readsPluginConfig: true
    runtimeClass: true
    pod: {nodeSelector: {nvidia.com/mps.capable: "true"}}
    settings:
      [devicePlugin.imagePullPolicy, devicePlugin.imagePullSecrets, devicePlugin.resources, devicePlugin.hostNetwork,
       devicePlugin.mps.root, devicePlugin.config.name, devicePlugin.config.default, mig.strategy,
       validator.imagePullPolicy, validator.imagePullSecrets, validator.toolkit.env, operator.runtimeClass,
       cdi.nriPluginEnabled]
    configMaps: [devicePlugin.config.name]
  nvidia-dcgm:
    deploy: dcgm
    order: 8
    section: dcgm
    when: {dcgm.enabled: true}
    account: nvidia-dcgm
    container: nvidia-dcgm-ctr
    initContainers: {toolkit-validation: validator}
    port: 5555
    runtimeClass: true
    settings:
      [dcgm.imagePullPolicy, dcgm.imagePullSecrets, dcgm.args, dcgm.env, dcgm.resources, dcgm.hostNetwork,
       validator.imagePullPolicy, validator.imagePullSecrets, validator.toolkit.env, operator.runtimeClass,
       cdi.nriPluginEnabled]
  nvidia-dcgm-exporter:
    deploy: dcgm-exporter
    order: 9
    section: dcgmExporter
    when: {dcgmExporter.enabled: true}
    account: nvidia-dcgm-exporter
    container: nvidia-dcgm-exporter
    initContainers: {toolkit-validation: validator}
    port: 9400
    runtimeClass: true
    settings:
      [dcgmExporter.imagePullPolicy, dcgmExporter.imagePullSecrets, dcgmExporter.args, dcgmExporter.env,
       dcgmExporter.resources, dcgmExporter.hostNetwork, dcgmExporter.annotations, dcgmExporter.hostPID,
       dcgmExporter.hpcJobMapping, dcgmExporter.enablePodLabels, dcgmExporter.enablePodUID,
       dcgmExporter.podLabelAllowlistRegex, dcgmExporter.config.name, dcgm.enabled, validator.imagePullPolicy,
       validator.imagePullSecrets, validator.toolkit.env, operator.runtimeClass, cdi.nriPluginEnabled]
    configMaps: [dcgmExporter.config.name]
  gpu-feature-discovery:
    deploy: gpu-feature-discovery
    order: 10
    section: gfd
    when: {gfd.enabled: true}
    account: nvidia-gpu-feature-discovery
    container: gpu-feature-discovery
    initContainers: {toolkit-validation: validator, config-manager-init: devicePlugin}
    sidecars: {config-manager: devicePlugin}
    readsPluginConfig: true
    runtimeClass: true
    settings:
      [gfd.imagePullPolicy, gfd.imagePullSecrets, gfd.args, gfd.env, gfd.resources, gfd.hostNetwork,
       devicePlugin.config.name, devicePlugin.config.default, devicePlugin.imagePullPolicy, mig.strategy,
       validator.imagePullPolicy, validator.imagePullSecrets, validator.toolkit.env, operator.runtimeClass,
       cdi.nriPluginEnabled]
    configMaps: [devicePlugin.config.name]
  nvidia-mig-manager:
    deploy: mig-manager
    order: 11
    section: migManager
    when: {migManager.enabled: true}
    account: nvidia-mig-manager
    container: nvidia-mig-manager
    readsMigConfig: true
    initContainers: {toolkit-validation: validator}
    runtimeClass: true
    settings:
      [migManager.imagePullPolicy, migManager.imagePullSecrets, migManager.args, migManager.env, migManager.resources,
       migManager.hostNetwork, migManager.config.name, migManager.gpuClientsConfig.name, cdi.enabled, toolkit.enabled,
       toolkit.installDir, validator.imagePullPolicy, validator.imagePullSecrets, validator.toolkit.env,
       operator.runtimeClass, cdi.nriPluginEnabled, hostPaths.rootFS, hostPaths.driverInstallDir]
    configMaps: [migManager.config.name, migManager.gpuClientsConfig.name]
  nvidia-node-status-exporter:
    deploy: node-status-exporter
    order: 12
    section: nodeStatusExporter
    when: {nodeStatusExporter.enabled: true}
    account: nvidia-node-status-exporter
    container: nvidia-node-status-exporter
    port: 8000
    settings:
      [nodeStatusExporter.imagePullPolicy, nodeStatusExporter.imagePullSecrets, nodeStatusExporter.args,
       nodeStatusExporter.env, nodeStatusExporter.resources, nodeStatusExporter.hostNetwork, hostPaths.rootFS]
  nvidia-vgpu-manager-daemonset:
    deploy: vgpu-manager
    order: 13
    section: vgpuManager
    when: {sandboxWorkloads.enabled: true, vgpuManager.enabled: true}
    account: nvidia-vgpu-manager
    container: nvidia-vgpu-manager-ctr
    initContainers: {k8s-driver-manager: vgpuManager.driverManager}
    settings:
      [vgpuManager.imagePullPolicy, vgpuManager.imagePullSecrets, vgpuManager.args, vgpuManager.env,
       vgpuManager.resources, vgpuManager.hostNetwork, vgpuManager.kernelModuleConfig.name,
       vgpuManager.driverManager.imagePullPolicy, vgpuManager.driverManager.imagePullSecrets,
       vgpuManager.driverManager.env, hostPaths.rootFS]
    configMaps: [vgpuManager.kernelModuleConfig.name]
    readsConfigMaps: [vgpuManager.kernelModuleConfig.name]
  nvidia-vgpu-device-manager:
    deploy: vgpu-device-manager
    order: 14
    section: vgpuDeviceManager
    when: {sandboxWorkloads.enabled: true, vgpuDeviceManager.enabled: true}
    account: nvidia-vgpu-device-manager
    container: nvidia-vgpu-device-manager
    initContainers: {vgpu-manager-validation: validator}
    pod: {tolerations: [], priorityClassName: ""}
    settings:
      [vgpuDeviceManager.imagePullPolicy, vgpuDeviceManager.imagePullSecrets, vgpuDeviceManager.args,
       vgpuDeviceManager.env, vgpuDeviceManager.resources, vgpuDeviceManager.hostNetwork, vgpuDeviceManager.config.name,
       vgpuDeviceManager.config.default, validator.imagePullPolicy, validator.imagePullSecrets, hostPaths.rootFS,
       hostPaths.driverInstallDir]
    configMaps: [vgpuDeviceManager.config.name]
  nvidia-sandbox-validator:
    deploy: sandbox-validator
    order: 15
    section: validator
    when: {sandboxWorkloads.enabled: true}
    account: nvidia-sandbox-validator
    container: nvidia-sandbox-validator
    initContainers:
      cc-manager-validation: validator
      vfio-pci-validation: validator
      vgpu-manager-validation: validator
      vgpu-devices-validation: validator
    settings:
      [validator.imagePullPolicy, validator.imagePullSecrets, validator.args, validator.env, validator.resources,
       validator.hostNetwork, validator.vfioPCI.env, validator.vgpuManager.env, validator.vgpuDevices.env,
       ccManager.enabled, sandboxWorkloads.defaultWorkload, hostPaths.rootFS]
  nvidia-vfio-manager:
    deploy: vfio-manager
    order: 16
    section: vfioManager
    when: {sandboxWorkloads.enabled: true, vfioManager.enabled: true}
    account: nvidia-vfio-manager
    container: nvidia-vfio-manager
    initContainers: {k8s-driver-manager: vfioManager.driverManager}
    resources: &small {requests: {cpu: 100m, memory: 200Mi}, limits: {memory: 200Mi}}
    settings:
      [vfioManager.imagePullPolicy, vfioManager.imagePullSecrets, vfioManager.args, vfioManager.env,
       vfioManager.resources, vfioManager.hostNetwork, vfioManager.driverManager.imagePullPolicy,
       vfioManager.driverManager.imagePullSecrets, vfioManager.driverManager.env, hostPaths.rootFS]
  nvidia-sandbox-device-plugin-daemonset:
    deploy: sandbox-device-plugin
    order: 17
    section: sandboxDevicePlugin
    when: {sandboxWorkloads.enabled: true, sandboxDevicePlugin.enabled: true, sandboxWorkloads.mode: kubevirt}
    account: nvidia-sandbox-device-plugin
    container: nvidia-sandbox-device-plugin-ctr
    initContainers: {vfio-pci-validation: validator, vgpu-devices-validation: validator}
    mountPath: /var/lib/kubelet/device-plugins
    pod: *plugin
    settings:
      [sandboxDevicePlugin.imagePullPolicy, sandboxDevicePlugin.imagePullSecrets, sandboxDevicePlugin.args,
       sandboxDevicePlugin.env, sandboxDevicePlugin.resources, sandboxDevicePlugin.hostNetwork,
       validator.imagePullPolicy, validator.imagePullSecrets]
  nvidia-kata-sandbox-device-plugin-daemonset:
    deploy: kata-sandbox-device-plugin
    order: 18
    section: kataSandboxDevicePlugin
    when: {sandboxWorkloads.enabled: true, kataSandboxDevicePlugin.enabled: true, sandboxWorkloads.mode: kata}
    account: nvidia-kata-sandbox-device-plugin
    container: nvidia-kata-sandbox-device-plugin-ctr
    initContainers: {vfio-pci-validation: validator}
    mountPath: /var/lib/kubelet/device-plugins
    pod: *plugin
    settings:
      [kataSandboxDevicePlugin.imagePullPolicy, kataSandboxDevicePlugin.imagePullSecrets, kataSandboxDevicePlugin.args,
       kataSandboxDevicePlugin.env, kataSandboxDevicePlugin.resources, kataSandboxDevicePlugin.hostNetwork,
       validator.imagePullPolicy, validator.imagePullSecrets]
  nvidia-kata-manager:
    deploy: kata-manager
    order: 19
    section: kataManager
    when: {sandboxWorkloads.enabled: true, kataManager.enabled: true}
    account: nvidia-kata-manager
    container: nvidia-kata-manager
    settings:
      [kataManager.imagePullPolicy, kataManager.imagePullSecrets, kataManager.args, kataManager.env,
       kataManager.resources, kataManager.hostNetwork, kataManager.config, operator.runtimeClass, cdi.nriPluginEnabled,
       hostPaths.rootFS]
  nvidia-cc-manager:
    deploy: cc-manager
    order: 20
    section: ccManager
    when: {sandboxWorkloads.enabled: true, ccManager.enabled: true, sandboxWorkloads.mode: kata}
    account: nvidia-cc-manager
    container: nvidia-cc-manager
    resources: *small
    settings:
      [ccManager.imagePullPolicy, ccManager.imagePullSecrets, ccManager.args, ccManager.env, ccManager.resources,
       ccManager.hostNetwork, ccManager.defaultMode]
