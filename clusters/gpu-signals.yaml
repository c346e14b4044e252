# How to tell a GPU node in a dump. This file is built into the binary.
# A node has GPUs of a vendor if it has one of the resources, or matches one of the selectors. `try` takes its
# input to be for the vendor whose `words` it has most often.
- vendor: amd
  words: [amd.com/, rocm, amd-gpu, amdgpu]
  resources: [amd.com/gpu]
  selectors:
    - amd.com/gpu=true
    - feature.node.kubernetes.io/amd-gpu=true
    - karpenter.k8s.aws/instance-gpu-manufacturer=amd
    - kubernetes.azure.com/accelerator=amd
- vendor: intel
  words: [gpu.intel.com, intel-gpu, intel-device-plugins-gpu, gpudeviceplugin]
  resources: [gpu.intel.com/i915, gpu.intel.com/xe]
  selectors: [intel.feature.node.kubernetes.io/gpu=true]
- vendor: nvidia
  words: [nvidia]
  resources: [nvidia.com/gpu, nvidia.com/gpu.shared, nvidia.com/mig-*]
  countLabels: [nvidia.com/gpu.count, karpenter.k8s.aws/instance-gpu-count, eks.amazonaws.com/instance-gpu-count]
  selectors:
    # The providers' own, which exist before any operator runs.
    - cloud.google.com/gke-accelerator
    - cloud.google.com/gke-gpu=true
    - eks.amazonaws.com/instance-gpu-name
    - karpenter.k8s.aws/instance-gpu-name
    - k8s.amazonaws.com/accelerator
    - karpenter.azure.com/sku-gpu-name
    - kubernetes.azure.com/accelerator=nvidia
    - accelerator=nvidia
    - nvidia.com/gpu=true
    - cluster-api/accelerator
    # NFD's and the GPU Operator's.
    - feature.node.kubernetes.io/pci-10de.present=true
    - feature.node.kubernetes.io/pci-0300_10de.present=true
    - feature.node.kubernetes.io/pci-0302_10de.present=true
    - nvidia.com/gpu.present=true
