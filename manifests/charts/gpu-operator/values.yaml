daemonsets:
  priorityClassName: system-node-critical
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
sandboxWorkloads: {enabled: false, defaultWorkload: container}

driver: {enabled: true}
toolkit: {enabled: true}
devicePlugin: {enabled: true}
gfd: {enabled: true}
dcgm: {enabled: false}
dcgmExporter: {enabled: true}
migManager: {enabled: true}
vgpuManager: {enabled: false}
vgpuDeviceManager: {enabled: true}
sandboxDevicePlugin: {enabled: true}
validator: {resources: {}}
