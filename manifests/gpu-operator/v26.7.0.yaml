# GPU Operator v26.7.0, as a JSON merge patch on its base.
base: v26.3.3
defaults:
  hostPaths.kubeletRootDir: /var/lib/kubelet
  validator.version: v26.7.0
  driver.version: "595.91.07"
  driver.manager.version: v0.12.0
  toolkit.version: v1.20.0
  devicePlugin.version: v0.20.0
  dcgm.version: "4.6.0-1-ubuntu24.04"
  dcgmExporter.version: "4.6.0-4.8.3-distroless"
  gfd.version: v0.20.0
  migManager.version: v0.15.0
  nodeStatusExporter.version: v26.7.0
  gds.version: "2.29.4"
  gdrcopy.version: v2.6
  vgpuManager.driverManager.version: v0.12.0
  vgpuDeviceManager.version: v0.5.0
  vfioManager.version: v0.12.0
  vfioManager.driverManager.version: v0.12.0
  sandboxDevicePlugin.version: v1.6.0
  kataSandboxDevicePlugin.version: v0.0.5
  ccManager.version: v0.4.3
majorVersionOnly: [ol, rhel, rocky]
madeConfigMaps:
  [default-gpu-clients, default-mig-parted-config, default-vgpu-devices-config, nvidia-container-toolkit-entrypoint,
   nvidia-device-plugin-entrypoint, nvidia-driver-startup-probe, nvidia-mig-manager-entrypoint]
evictsClaims: true
installSettings:
  [driver.args, driver.env, driver.kernelModuleType, driver.usePrecompiled, driver.rdma, driver.licensingConfig,
   driver.virtualTopology, driver.virtualTopologyConfig, driver.secretEnv, driver.kernelModuleConfig, driver.repoConfig,
   driver.certConfig, driver.manager.env, gds.env, gdrcopy.env, hostPaths.rootFS]
nvidiaDriver:
  hasOwnerLabel: true
  hasUpgradePolicy: true
  ignoredFields:
    [nodeAffinity, livenessProbe, readinessProbe, useOpenKernelModules, gds.args, gds.imagePullPolicy, gdrcopy.args,
     default, upgradePolicy]
workloads:
  container: [client, driver, container-toolkit, device-plugin, gpu-feature-discovery, dcgm, dcgm-exporter, node-status-exporter, operator-validator]
  vm-passthrough: [client, vfio-manager, sandbox-validator, kata-manager, cc-manager, sandbox-device-plugin]
  vm-vgpu: [client, vgpu-manager, vgpu-device-manager, sandbox-validator, cc-manager, sandbox-device-plugin]
kataWorkloads:
  vm-passthrough: [client, vfio-manager, sandbox-validator, kata-manager, cc-manager, kata-sandbox-device-plugin]
otherLabels: [dra-driver, dra-validator, dcgm-dra, dcgm-exporter-dra]
fillsEmptyLabels: true
stripsOtherNodes: true

# Every validation container takes validator.resources. A patch can't add to a list, so the lists are given whole.
operands:
  nvidia-container-toolkit-daemonset:
    settings:
      [toolkit.imagePullPolicy, toolkit.imagePullSecrets, toolkit.env, toolkit.resources, toolkit.hostNetwork,
       toolkit.installDir, validator.imagePullPolicy, validator.imagePullSecrets, validator.resources,
       validator.driver.env, cdi.enabled, operator.runtimeClass, cdi.nriPluginEnabled, hostPaths.rootFS,
       hostPaths.driverInstallDir]
  nvidia-device-plugin-daemonset:
    settings:
      [devicePlugin.imagePullPolicy, devicePlugin.imagePullSecrets, devicePlugin.args, devicePlugin.env,
       devicePlugin.resources, devicePlugin.hostNetwork, devicePlugin.mps.root, devicePlugin.config.name,
       devicePlugin.config.default, mig.strategy, gds.enabled, gdrcopy.enabled, cdi.enabled, toolkit.enabled,
       toolkit.installDir, validator.imagePullPolicy, validator.imagePullSecrets, validator.resources,
       validator.toolkit.env, operator.runtimeClass, cdi.nriPluginEnabled, hostPaths.rootFS, hostPaths.driverInstallDir]
  nvidia-device-plugin-mps-control-daemon:
    settings:
      [devicePlugin.imagePullPolicy, devicePlugin.imagePullSecrets, devicePlugin.resources, devicePlugin.hostNetwork,
       devicePlugin.mps.root, devicePlugin.config.name, devicePlugin.config.default, mig.strategy,
       validator.imagePullPolicy, validator.imagePullSecrets, validator.resources, validator.toolkit.env,
       operator.runtimeClass, cdi.nriPluginEnabled]
  nvidia-dcgm:
    settings:
      [dcgm.imagePullPolicy, dcgm.imagePullSecrets, dcgm.args, dcgm.env, dcgm.resources, dcgm.hostNetwork,
       validator.imagePullPolicy, validator.imagePullSecrets, validator.resources, validator.toolkit.env,
       operator.runtimeClass, cdi.nriPluginEnabled]
  nvidia-dcgm-exporter:
    settings:
      [dcgmExporter.imagePullPolicy, dcgmExporter.imagePullSecrets, dcgmExporter.args, dcgmExporter.env,
       dcgmExporter.resources, dcgmExporter.hostNetwork, dcgmExporter.annotations, dcgmExporter.hostPID,
       dcgmExporter.hpcJobMapping, dcgmExporter.enablePodLabels, dcgmExporter.enablePodUID,
       dcgmExporter.podLabelAllowlistRegex, dcgmExporter.config.name, dcgm.enabled, validator.imagePullPolicy,
       validator.imagePullSecrets, validator.resources, validator.toolkit.env, operator.runtimeClass,
       cdi.nriPluginEnabled, hostPaths.kubeletRootDir]
  gpu-feature-discovery:
    settings:
      [gfd.imagePullPolicy, gfd.imagePullSecrets, gfd.args, gfd.env, gfd.resources, gfd.hostNetwork,
       devicePlugin.config.name, devicePlugin.config.default, devicePlugin.imagePullPolicy, mig.strategy,
       validator.imagePullPolicy, validator.imagePullSecrets, validator.resources, validator.toolkit.env,
       operator.runtimeClass, cdi.nriPluginEnabled]
  nvidia-mig-manager:
    settings:
      [migManager.imagePullPolicy, migManager.imagePullSecrets, migManager.args, migManager.env, migManager.resources,
       migManager.hostNetwork, migManager.config.name, migManager.gpuClientsConfig.name, cdi.enabled, toolkit.enabled,
       toolkit.installDir, validator.imagePullPolicy, validator.imagePullSecrets, validator.resources,
       validator.toolkit.env, operator.runtimeClass, cdi.nriPluginEnabled, hostPaths.rootFS, hostPaths.driverInstallDir]
  nvidia-vgpu-device-manager:
    pod: null
    settings:
      [vgpuDeviceManager.imagePullPolicy, vgpuDeviceManager.imagePullSecrets, vgpuDeviceManager.args,
       vgpuDeviceManager.env, vgpuDeviceManager.resources, vgpuDeviceManager.hostNetwork, vgpuDeviceManager.config.name,
       vgpuDeviceManager.config.default, validator.imagePullPolicy, validator.imagePullSecrets, validator.resources,
       hostPaths.rootFS, hostPaths.driverInstallDir]
  nvidia-sandbox-device-plugin-daemonset:
    settings:
      [sandboxDevicePlugin.imagePullPolicy, sandboxDevicePlugin.imagePullSecrets, sandboxDevicePlugin.args,
       sandboxDevicePlugin.env, sandboxDevicePlugin.resources, sandboxDevicePlugin.hostNetwork,
       validator.imagePullPolicy, validator.imagePullSecrets, validator.resources]
  nvidia-kata-sandbox-device-plugin-daemonset:
    settings:
      [kataSandboxDevicePlugin.imagePullPolicy, kataSandboxDevicePlugin.imagePullSecrets, kataSandboxDevicePlugin.args,
       kataSandboxDevicePlugin.env, kataSandboxDevicePlugin.resources, kataSandboxDevicePlugin.hostNetwork,
       validator.imagePullPolicy, validator.imagePullSecrets, validator.resources]
  nvidia-kata-manager: {when: {never: true}}

# What a GPUCluster deploys. Here a setting is a path in its spec, and an error in one operand stops no other.
gpuCluster:
  defaults:
    hostPaths.driverInstallDir: /run/nvidia/driver
    hostPaths.kubeletRootDir: /var/lib/kubelet
    draDriver.repository: nvcr.io/nvidia
    draDriver.image: dra-driver-nvidia-gpu
    draDriver.version: v0.5.0
    dcgm.repository: nvcr.io/nvidia/cloud-native
    dcgm.image: dcgm
    dcgm.version: "4.6.0-1-ubuntu24.04"
    dcgmExporter.repository: nvcr.io/nvidia/k8s
    dcgmExporter.image: dcgm-exporter
    dcgmExporter.version: "4.6.0-4.8.3-distroless"
    # The spec has no such section. The chart passes this image in the operator's VALIDATOR_IMAGE variable.
    validator.repository: nvcr.io/nvidia
    validator.image: gpu-operator
    validator.version: v26.7.0
  # These are on by default, but only if their section is present.
  onIfPresent: [dcgmExporter, draDriver.computeDomains]
  optionalContainers: {compute-domains: draDriver.computeDomains.enabled}
  labels: [driver, dra-driver, dra-validator, dcgm-dra, dcgm-exporter-dra]
  # An NVIDIADriver may still select this one.
  keptLabels: [vgpu-manager]
  operands:
    nvidia-dra-driver-kubelet-plugin:
      deploy: dra-driver
      section: draDriver
      account: nvidia-dra-driver-kubeletplugin
      container: gpus
      initContainers: {driver-validation: validator}
      sidecars: {compute-domains: draDriver}
      takesPriorityClass: true
      pod:
        tolerations: []
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}]
                - matchExpressions: [{key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}]
                - &gpuPresent {matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]}
      settings:
        [draDriver.imagePullPolicy, draDriver.imagePullSecrets, draDriver.featureGates, draDriver.gpus.kubeletPlugin,
         draDriver.computeDomains.enabled, draDriver.computeDomains.kubeletPlugin, hostPaths.driverInstallDir,
         hostPaths.kubeletRootDir, daemonsets.labels, daemonsets.annotations, daemonsets.tolerations,
         daemonsets.priorityClassName]
    nvidia-dra-driver-controller:
      section: draDriver
      when: {draDriver.computeDomains.enabled: true}
      account: nvidia-dra-driver-controller
      container: compute-domain
      isDeployment: true
      takesPriorityClass: true
      pod:
        # daemonsets.tolerations are added to these.
        tolerations:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
          - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
          - {key: CriticalAddonsOnly, operator: Exists}
        affinity:
          nodeAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - weight: 100
                preference: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}
          podAntiAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - weight: 100
                podAffinityTerm:
                  topologyKey: kubernetes.io/hostname
                  labelSelector: {matchLabels: {app: nvidia-dra-driver-controller}}
      settings:
        [draDriver.imagePullPolicy, draDriver.imagePullSecrets, draDriver.featureGates,
         draDriver.computeDomains.controller, daemonsets.labels, daemonsets.annotations, daemonsets.tolerations,
         daemonsets.priorityClassName]
    nvidia-dcgm-dra:
      deploy: dcgm-dra
      section: dcgm
      when: {dcgm.enabled: true}
      account: nvidia-dcgm-dra
      container: nvidia-dcgm-ctr
      port: 5555
      claimsAdminAccess: true
      pod: {tolerations: []}
      settings:
        [dcgm.imagePullPolicy, dcgm.imagePullSecrets, dcgm.args, dcgm.env, dcgm.resources, dcgm.hostNetwork,
         daemonsets.labels, daemonsets.annotations, daemonsets.tolerations]
    nvidia-dcgm-exporter-dra:
      deploy: dcgm-exporter-dra
      section: dcgmExporter
      when: {dcgmExporter.enabled: true}
      account: nvidia-dcgm-exporter-dra
      container: nvidia-dcgm-exporter-dra
      port: 9400
      claimsAdminAccess: true
      pod: {tolerations: []}
      settings:
        [dcgmExporter.imagePullPolicy, dcgmExporter.imagePullSecrets, dcgmExporter.args, dcgmExporter.env,
         dcgmExporter.resources, dcgmExporter.hostNetwork, dcgmExporter.annotations, dcgmExporter.hostPID,
         dcgmExporter.hpcJobMapping, dcgmExporter.enablePodLabels, dcgmExporter.enablePodUID,
         dcgmExporter.podLabelAllowlistRegex, dcgmExporter.config.name, dcgm.enabled, hostPaths.kubeletRootDir,
         daemonsets.labels, daemonsets.annotations, daemonsets.tolerations]
      configMaps: [dcgmExporter.config.name]
    nvidia-dra-validator:
      deploy: dra-validator
      section: validator
      account: nvidia-dra-validator
      container: nvidia-dra-validator
      initContainers: {gpu-validation: validator}
      claimsAdminAccess: true
      pod:
        tolerations: []
        affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [*gpuPresent]}}}
      settings:
        [draDriver.imagePullPolicy, draDriver.imagePullSecrets, daemonsets.labels, daemonsets.annotations,
         daemonsets.tolerations]
  deviceClasses:
    gpu.nvidia.com: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'
    mig.nvidia.com: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig'
    vfio.gpu.nvidia.com: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'vfio'
  computeDomainClasses:
    compute-domain-daemon.nvidia.com: >-
      device.driver == 'compute-domain.nvidia.com' && device.attributes['compute-domain.nvidia.com'].type == 'daemon'
    compute-domain-default-channel.nvidia.com: >-
      device.driver == 'compute-domain.nvidia.com' && device.attributes['compute-domain.nvidia.com'].type == 'channel'
      && device.attributes['compute-domain.nvidia.com'].id == 0
