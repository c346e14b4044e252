# GPU Operator v26.7.0, as a JSON merge patch on its base.
base: v26.3.3
workloads:
  container: [client, driver, container-toolkit, device-plugin, gpu-feature-discovery, dcgm, dcgm-exporter, node-status-exporter, operator-validator]
  vm-passthrough: [client, vfio-manager, sandbox-validator, kata-manager, cc-manager, sandbox-device-plugin]
  vm-vgpu: [client, vgpu-manager, vgpu-device-manager, sandbox-validator, cc-manager, sandbox-device-plugin]
kataWorkloads:
  vm-passthrough: [client, vfio-manager, sandbox-validator, kata-manager, cc-manager, kata-sandbox-device-plugin]
otherLabels: [dra-driver, dra-validator, dcgm-dra, dcgm-exporter-dra]
fillsEmptyLabels: true
stripsOtherNodes: true
operands:
  nvidia-vgpu-device-manager: {pod: null}
  nvidia-kata-manager: {when: {never: true}}
