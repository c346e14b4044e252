# What well-known containers do to their node. This file is built into the binary; adding to it takes no Rust.
#
# A container fits an entry if its image has one of `images` as its last path segments, under any registry,
# prefix, tag or digest. Where one image holds several programs, one of `named` must be, and none of `notNamed` may
# be, a word in the container's name or command. An entry with a `vendor` acts only on nodes with that vendor's GPUs.
# `program` names the model that reads the container's configuration; see docs/hardware.md.

# A plugin must also mount the kubelet's device-plugins folder, writable, at the same path or at its `socketFolder`, or
# plugins_registry if it `usesRegistry`. With no `program`, it advertises a device of `resource` for each GPU. One with
# `instanceResources` advertises what clusters/instance-types.yaml lists under those keys, or `devices` on a node of
# another type. On a real cluster, `otherResources` are taken for the plugin's too. On kind, devices are named after
# `deviceIds`, with the device's {index}, {bus} and {uuid}; a vendor's first entry is its default.
plugins:
  - name: NVIDIA device plugin
    images: [nvidia/k8s-device-plugin, nvidia-k8s-device-plugin, nvidia-device-plugin]
    notNamed: &not-the-plugin [config-manager, gpu-feature-discovery, mps-control-daemon]
    program: nvidiaPlugin
    deviceIds: GPU-{uuid}
    vendor: nvidia
    resource: nvidia.com/gpu
    otherResources: &shared-or-cut [nvidia.com/gpu.shared, nvidia.com/mig-*]
  - name: GKE GPU device plugin
    images: [nvidia-gpu-device-plugin]
    socketFolder: /device-plugin
    program: gkePlugin
    deviceIds: nvidia{index}
    vendor: nvidia
    resource: nvidia.com/gpu
  - name: HAMi device plugin
    images: [projecthami/hami]
    notNamed: [scheduler, monitor, vGPUmonitor]
    program: hamiPlugin
    vendor: nvidia
    resource: nvidia.com/gpu
  - name: AMD GPU device plugin
    images: [rocm/k8s-device-plugin]
    notNamed: [labeller]
    deviceIds: "0000:{bus}:00.0"
    vendor: amd
    resource: amd.com/gpu
  - name: Intel GPU device plugin
    images: [intel-gpu-plugin]
    program: intelPlugin
    deviceIds: card{index}-0
    vendor: intel
    resource: gpu.intel.com/i915
  - name: AWS EFA device plugin
    images: [aws-efa-k8s-device-plugin]
    deviceIds: uverbs{index}
    resource: vpc.amazonaws.com/efa
    instanceResources: {vpc.amazonaws.com/efa: efa}
    devices: 1
  - name: AWS Neuron device plugin
    images: [neuron-device-plugin]
    instanceResources: {aws.amazon.com/neuron: neuron, aws.amazon.com/neuroncore: neuroncore}
    otherResources: [aws.amazon.com/neuron*]
  - name: GKE TPU device plugin
    images: [tpu-device-plugin]
    socketFolder: /device-plugin
    instanceResources: {google.com/tpu: tpu}
    otherResources: [google.com/tpu]
  - name: RDMA shared device plugin
    images: [k8s-rdma-shared-dev-plugin]
    program: rdmaPlugin
    usesRegistry: true
    otherResources: [rdma/*]
  - name: SR-IOV network device plugin
    images: [sriov-network-device-plugin, sriov-device-plugin]
    program: sriovPlugin
    usesRegistry: true
  # Mirrors often drop the owner from the path. The longest match wins, so AMD's stays AMD's.
  - name: NVIDIA device plugin, mirrored
    images: [k8s-device-plugin]
    notNamed: *not-the-plugin
    program: nvidiaPlugin
    vendor: nvidia
    resource: nvidia.com/gpu
    otherResources: *shared-or-cut
  # These name their resources after the GPU model, for virtual machines.
  - name: NVIDIA sandbox device plugin
    images: [kubevirt-gpu-device-plugin, nvidia-sandbox-device-plugin]

# With no `program`, a labeller sets `labels`, which may hold the node's {gpus} and {product}. A check that depends on
# one of `unknownLabels` has no verdict.
labellers:
  - name: NFD
    images: &nfd [node-feature-discovery, ose-node-feature-discovery]
    notNamed: [master, gc, topology, prune]
    program: nfdWorker
  - name: GFD
    images: [gpu-feature-discovery]
    notNamed: [config-manager]
    program: gfd
    vendor: nvidia
  - name: GFD
    images: &plugin-image [k8s-device-plugin, nvidia-k8s-device-plugin]
    named: [gpu-feature-discovery, gfd]
    notNamed: [config-manager]
    program: gfd
    vendor: nvidia
  - name: the MIG manager
    images: [k8s-mig-manager]
    program: migManager
    vendor: nvidia
  - name: AMD's node labeller
    images: [rocm/k8s-device-plugin]
    named: [labeller]
    vendor: amd
    unknownLabels: [amd.com/gpu.*, beta.amd.com/gpu.*]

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

# NVIDIA's plugin advertises GPUs that are shared with MPS only while this runs.
mpsDaemon: {images: *plugin-image, named: [mps-control-daemon], notNamed: [config-manager], program: mpsDaemon, vendor: nvidia}

# The tag of this image begins with the version of NVIDIA's driver.
gpuDriver: {images: [driver], named: [nvidia-driver]}

# NFD's workers label no node unless this runs.
nfdMaster: {images: *nfd, named: [master], program: nfdMaster}

# The model of the GPU Operator acts only while this runs, if the cluster has it at all.
gpuOperator: {images: [gpu-operator], notImages: [rocm/gpu-operator, amd/gpu-operator]}

# A DaemonSet that selects one of these labels is idle by design until some node has the label.
optionalFeatures: [nvidia.com/mps.capable, nvidia.com/mig.capable, nvidia.com/gpu.deploy.mig-manager]
