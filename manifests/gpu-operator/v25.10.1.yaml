# GPU Operator v25.10.1, as a JSON merge patch on its base. It has no sandbox modes.
base: v26.3.3
defaults:
  migManager.config.name: default-mig-parted-config
  validator.version: v25.10.1
  driver.version: "580.105.08"
  driver.manager.version: v0.9.1
  toolkit.version: v1.18.1
  devicePlugin.version: v0.18.1
  dcgm.version: "4.4.2-1-ubuntu22.04"
  dcgmExporter.version: "4.4.2-4.7.0-distroless"
  gfd.version: v0.18.1
  migManager.version: v0.13.1
  nodeStatusExporter.version: v25.10.1
  gds.version: "2.26.6"
  gdrcopy.version: v2.5.1
  vgpuManager.driverManager.version: v0.9.1
  vgpuDeviceManager.version: v0.4.1
  vfioManager.repository: nvcr.io/nvidia
  vfioManager.image: cuda
  vfioManager.version: "13.0.1-base-ubi9"
  vfioManager.driverManager.version: v0.9.1
  kataManager.repository: nvcr.io/nvidia/cloud-native
  kataManager.image: k8s-kata-manager
  kataManager.version: v0.2.3
  sandboxDevicePlugin.version: v1.4.0
  ccManager.version: v0.1.1
  kataSandboxDevicePlugin.repository: null
  kataSandboxDevicePlugin.image: null
  kataSandboxDevicePlugin.version: null
majorVersionOnly: []
madeConfigMaps:
  [default-gpu-clients, default-mig-parted-config, default-vgpu-devices-config, nvidia-container-toolkit-entrypoint,
   nvidia-dcgm-exporter, nvidia-device-plugin-entrypoint, nvidia-kata-manager-config, nvidia-kata-manager-entrypoint,
   nvidia-mig-manager-entrypoint, nvidia-vfio-manager]
nvidiaDriver: {needsSwitch: false}
kataWorkloads: {vm-passthrough: null}
# The base's lists name these, but this version's CRD lacks them.
ignoredSettings:
  [sandboxWorkloads.mode, cdi.nriPluginEnabled, "*.hostNetwork", daemonsets.podSecurityContext,
   dcgmExporter.annotations, dcgmExporter.enablePodLabels, dcgmExporter.enablePodUID,
   dcgmExporter.podLabelAllowlistRegex, vgpuManager.kernelModuleConfig.name]
optionalContainers: {nvidia-fs-validation: gds.enabled, gdrcopy-validation: gdrcopy.enabled}
operands:
  # The driver and the node status exporter get the validator's pull secrets, though neither runs its image.
  nvidia-driver-daemonset:
    settings:
      [driver.imagePullPolicy, driver.imagePullSecrets, driver.args, driver.env, driver.resources,
       driver.usePrecompiled, driver.kernelModuleType, driver.startupProbe, driver.rdma.enabled,
       driver.rdma.useHostMofed, driver.licensingConfig, driver.virtualTopology.config, driver.secretEnv,
       driver.kernelModuleConfig.name, driver.repoConfig.configMapName, driver.certConfig.name,
       driver.manager.imagePullPolicy, driver.manager.imagePullSecrets, driver.manager.env, gds.enabled,
       gds.imagePullPolicy, gds.imagePullSecrets, gds.env, gdrcopy.enabled, gdrcopy.imagePullPolicy,
       gdrcopy.imagePullSecrets, gdrcopy.env, hostPaths.rootFS, validator.imagePullSecrets]
  nvidia-node-status-exporter:
    settings:
      [nodeStatusExporter.imagePullPolicy, nodeStatusExporter.imagePullSecrets, nodeStatusExporter.args,
       nodeStatusExporter.env, nodeStatusExporter.resources, hostPaths.rootFS, validator.imagePullSecrets]
  nvidia-operator-validator:
    # These two run right after driver-validation.
    initContainers: {nvidia-fs-validation: validator, gdrcopy-validation: validator}
    settings:
      [validator.imagePullPolicy, validator.imagePullSecrets, validator.args, validator.env, validator.resources,
       validator.driver.env, validator.toolkit.env, validator.cuda.env, validator.plugin.env, devicePlugin.enabled,
       mig.strategy, operator.runtimeClass, hostPaths.rootFS, hostPaths.driverInstallDir, gds.enabled, gdrcopy.enabled]
  nvidia-kata-sandbox-device-plugin-daemonset: null
  nvidia-kata-manager: {order: 18}
  nvidia-cc-manager:
    order: 19
    when: {sandboxWorkloads.mode: null}
    pod: {nodeSelector: {nvidia.com/cc.capable: "true"}}
