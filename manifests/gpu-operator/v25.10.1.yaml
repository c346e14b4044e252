# GPU Operator v25.10.1, as a JSON merge patch on its base. It has no sandbox modes.
base: v26.3.3
kataWorkloads: {vm-passthrough: null}
ignoredSettings: [sandboxWorkloads.mode, cdi.nriPluginEnabled, "*.hostNetwork"]
operands:
  nvidia-kata-sandbox-device-plugin-daemonset: null
  nvidia-cc-manager:
    when: {sandboxWorkloads.mode: null}
    pod: {nodeSelector: {nvidia.com/cc.capable: "true"}}
