# What well-known containers do to their node. This file is built into the binary; adding to it takes no Rust.
#
# A container fits an entry if its image has one of `images` as its last path segments, under any registry,
# prefix, tag or digest. Where one image holds several programs, one of `named` must be, and none of `notNamed` may
# be, a word in the container's name or command. An entry acts only on nodes with GPUs of its `vendor`.

# A plugin must also mount the kubelet's device-plugins folder, writable, at the same path or at its `socketFolder`. It
# advertises a device for each GPU or, on any node, `devices` of them. One with no `resource` is known not to advertise
# whole GPUs. On kind, devices are named after `deviceIds`, with the GPU's {index}, {bus} and {uuid}; a vendor's first
# entry is its default.
plugins:
  - name: NVIDIA device plugin
    images: [nvidia/k8s-device-plugin, nvidia-k8s-device-plugin, nvidia-device-plugin]
    notNamed: &not-the-plugin [config-manager, gpu-feature-discovery, mps-control-daemon]
    deviceIds: GPU-{uuid}
    vendor: nvidia
    resource: nvidia.com/gpu
  - name: GKE GPU device plugin
    images: [nvidia-gpu-device-plugin]
    socketFolder: /device-plugin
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
  - name: AWS EFA device plugin
    images: [aws-efa-k8s-device-plugin]
    deviceIds: uverbs{index}
    resource: vpc.amazonaws.com/efa
    devices: 1
  # Mirrors often drop the owner from the path. The longest match wins, so AMD's stays AMD's.
  - name: NVIDIA device plugin, mirrored
    images: [k8s-device-plugin]
    notNamed: *not-the-plugin
    vendor: nvidia
    resource: nvidia.com/gpu
  # These name their resources after the GPU model, for virtual machines.
  - name: NVIDIA sandbox device plugin
    images: [kubevirt-gpu-device-plugin, nvidia-sandbox-device-plugin]

# Their labels may hold the node's {gpus} and {product}. NFD's are those of the configuration in NVIDIA's charts,
# and its `defaultLabels` those of no configuration.
labellers:
  - name: NFD
    images: &nfd [node-feature-discovery, ose-node-feature-discovery]
    notNamed: &not-the-worker [master, gc, topology, prune]
    vendor: nvidia
    labels: {feature.node.kubernetes.io/pci-10de.present: "true"}
    defaultLabels: {feature.node.kubernetes.io/pci-0302_10de.present: "true"}
  - name: NFD
    images: *nfd
    notNamed: *not-the-worker
    vendor: amd
    labels: {feature.node.kubernetes.io/pci-1002.present: "true"}
    defaultLabels: {feature.node.kubernetes.io/pci-0302_1002.present: "true"}
  - name: NFD
    images: *nfd
    notNamed: *not-the-worker
    vendor: intel
    labels: {feature.node.kubernetes.io/pci-8086.present: "true"}
    defaultLabels: {feature.node.kubernetes.io/pci-0302_8086.present: "true"}
  - name: GFD
    images: [gpu-feature-discovery]
    vendor: nvidia
    labels: &gfd {nvidia.com/gpu.count: "{gpus}", nvidia.com/gpu.product: "{product}"}
  - name: GFD
    images: [k8s-device-plugin, nvidia-k8s-device-plugin]
    named: [gpu-feature-discovery, gfd]
    vendor: nvidia
    labels: *gfd

# Each publishes a ResourceSlice with the node's GPUs, which are the devices of `resource` too.
draDrivers:
  - name: NVIDIA DRA driver
    images: [k8s-dra-driver-gpu, dra-driver-nvidia-gpu]
    notNamed: [compute-domain, compute-domains, controller, webhook]
    vendor: nvidia
    driver: gpu.nvidia.com
    resource: nvidia.com/gpu
  - name: AMD DRA driver
    images: [k8s-gpu-dra-driver]
    vendor: amd
    driver: gpu.amd.com
    resource: amd.com/gpu
  - name: Intel DRA driver
    images: [intel-gpu-resource-driver]
    vendor: intel
    driver: gpu.intel.com
    resource: gpu.intel.com/i915

# NFD's workers label no node unless this runs.
nfdMaster: {images: *nfd, named: [master]}

# The model of the GPU Operator acts only while this runs, if the cluster has it at all.
gpuOperator: {images: [gpu-operator], notImages: [rocm/gpu-operator, amd/gpu-operator]}

# A DaemonSet that selects one of these labels is idle by design until some node has the label.
optionalFeatures: [nvidia.com/mps.capable, nvidia.com/mig.capable, nvidia.com/gpu.deploy.mig-manager]
