# The well-known device plugins. This file is built into the binary; adding a plugin takes no Rust.
#
# A container is one of them if its image has one of `images` as its last path segments, under any
# registry, prefix, tag or digest, and it mounts the kubelet's device-plugins folder. It advertises
# `resource` on nodes that have GPUs of `vendor`. An entry with no `resource` is a plugin that is
# known not to advertise whole GPUs. On kind, the fake plugin names its devices after `deviceIds`, in
# which {index}, {bus} and {uuid} stand for those of the GPU; a vendor's first entry is its default.
- name: NVIDIA device plugin
  images: [nvidia/k8s-device-plugin, nvidia-k8s-device-plugin, nvidia-device-plugin]
  deviceIds: GPU-{uuid}
  vendor: nvidia
  resource: nvidia.com/gpu
- name: GKE GPU device plugin
  images: [nvidia-gpu-device-plugin]
  deviceIds: nvidia{index}
  vendor: nvidia
  resource: nvidia.com/gpu
- name: AMD GPU device plugin
  images: [rocm/k8s-device-plugin]
  deviceIds: "0000:{bus}:00.0"
  vendor: amd
  resource: amd.com/gpu
- name: Intel GPU device plugin
  images: [intel-gpu-plugin]
  deviceIds: card{index}-0
  vendor: intel
  resource: gpu.intel.com/i915
# Mirrors often drop the owner from the path. The longest match wins, so AMD's stays AMD's.
- name: NVIDIA device plugin, mirrored
  images: [k8s-device-plugin]
  vendor: nvidia
  resource: nvidia.com/gpu
# These name their resources after the GPU model, for virtual machines.
- name: NVIDIA sandbox device plugin
  images: [kubevirt-gpu-device-plugin, nvidia-sandbox-device-plugin]
