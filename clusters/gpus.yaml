# The GPUs that a simulated node can have. Figures come from public sources; none was measured for this file.
#
# product            GFD's gpu.product label; for AMD and Intel, the name hyphenated in the same way
# name               the driver's name for the card
# aliases            lower case and unique: short names, GKE's and Karpenter's names, older GFD spellings
# pciClass           0300 VGA, 0302 3D controller, 0380 other display controller, 1200 processing accelerator
# pciDevice          from pci.ids
# memory             the total in MiB that the driver reports (GFD's gpu.memory); driver version and ECC can move it
# computeCapability  NVIDIA only, as are architecture and brand, which are spelled as the DRA driver publishes them
# source             what the entry rests on. "lgip" is published `nvidia-smi mig -lgip` output, converted to MiB
# mig.balanced       the slices that all-balanced makes on one GPU, as in the GPU Operator v26.7.0
# mig.profiles       id: NVML's number for the profile. count: how many fit on one GPU. size: memory slices that one
#                    takes. starts: where NVML may place it, from published `nvidia-smi mig -lgipp`. memory (MiB),
#                    multiprocessors and engines describe one slice, and are absent where no source was found. A
#                    slice's memory varies by driver version.
# isTypical          whether `try --vendor` uses it

- product: Tesla-T4
  name: Tesla T4
  aliases: [t4, nvidia-tesla-t4]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "1eb8"
  memory: 15360
  computeCapability: "7.5"
  architecture: Turing
  brand: Nvidia
  source: Published nvidia-smi and lspci output; GFD's memory label; NVIDIA's mock NVML.

- product: Tesla-V100-SXM2-16GB
  name: Tesla V100-SXM2-16GB
  aliases: [v100, v100-16gb, nvidia-tesla-v100]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "1db1"
  memory: 16384
  computeCapability: "7.0"
  architecture: Volta
  brand: Tesla
  source: Published nvidia-smi and lspci output. Older drivers report 16160 MiB.

- product: NVIDIA-L4
  isTypical: true
  name: NVIDIA L4
  aliases: [l4, nvidia-l4]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "27b8"
  memory: 23034
  computeCapability: "8.9"
  architecture: Ada Lovelace
  brand: Nvidia
  source: Published nvidia-smi and lspci output; a published ResourceSlice.

- product: NVIDIA-L40S
  name: NVIDIA L40S
  aliases: [l40s]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "26b9"
  memory: 46068
  computeCapability: "8.9"
  architecture: Ada Lovelace
  brand: Nvidia
  source: Published nvidia-smi and lspci output; NVIDIA's mock NVML.

- product: NVIDIA-A10G
  name: NVIDIA A10G
  aliases: [a10g]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2237"
  memory: 23028
  computeCapability: "8.6"
  architecture: Ampere
  brand: Nvidia
  source: >-
    Published nvidia-smi and lspci output. Inferred: the brand, and the A10's compute capability (same chip).

- product: NVIDIA-A10
  name: NVIDIA A10
  aliases: [a10]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2236"
  memory: 23028
  computeCapability: "8.6"
  architecture: Ampere
  brand: Nvidia
  source: >-
    Published nvidia-smi and lspci output. Inferred: the brand.

- product: NVIDIA-A30
  name: NVIDIA A30
  aliases: [a30]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "20b7"
  memory: 24576
  computeCapability: "8.0"
  architecture: Ampere
  brand: Nvidia
  source: >-
    Published nvidia-smi output and lgip; go-nvml's mock. NVIDIA's MIG guide gives 1g.6gb no decoder, lgip one.
    Inferred: the PCI class.
  mig:
    balanced: {1g.6gb: 2, 2g.12gb: 1}
    profiles:
      - {name: 1g.6gb, id: 14, count: 4, memory: 5952, multiprocessors: 14, size: 1, starts: [0, 1, 2, 3],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 1g.6gb+me, id: 21, count: 1, memory: 5952, multiprocessors: 14, size: 1, starts: [0, 1, 2, 3],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 2g.12gb, id: 5, count: 2, memory: 11968, multiprocessors: 28, size: 2, starts: [0, 2],
         engines: {copy: 2, decoder: 2, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 2g.12gb+me, id: 6, count: 1, memory: 11968, multiprocessors: 28, size: 2, starts: [0, 2],
         engines: {copy: 2, decoder: 2, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 4g.24gb, id: 0, count: 1, memory: 24000, multiprocessors: 56, size: 4, starts: [0],
         engines: {copy: 4, decoder: 4, encoder: 0, jpeg: 1, ofa: 1}}

- product: NVIDIA-A100-SXM4-40GB
  name: NVIDIA A100-SXM4-40GB
  aliases: [a100, a100-40gb, nvidia-tesla-a100, a100-sxm4-40gb]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "20b0"
  memory: 40960
  computeCapability: "8.0"
  architecture: Ampere
  brand: Nvidia
  source: The lgip in NVIDIA's MIG guide; go-nvml's mock; published lspci output.
  mig: &a100-40gb
    balanced: {1g.5gb: 2, 2g.10gb: 1, 3g.20gb: 1}
    profiles:
      - {name: 1g.5gb, id: 19, count: 7, memory: 4864, multiprocessors: 14, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 0, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 1g.5gb+me, id: 20, count: 1, memory: 4864, multiprocessors: 14, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.10gb, id: 15, count: 4, memory: 9856, multiprocessors: 14, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 2g.10gb, id: 14, count: 3, memory: 9856, multiprocessors: 28, size: 2, starts: [0, 2, 4],
         engines: {copy: 2, decoder: 1, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 3g.20gb, id: 9, count: 2, memory: 19968, multiprocessors: 42, size: 4, starts: [0, 4],
         engines: {copy: 3, decoder: 2, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 4g.20gb, id: 5, count: 1, memory: 19968, multiprocessors: 56, size: 4, starts: [0],
         engines: {copy: 4, decoder: 2, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 7g.40gb, id: 0, count: 1, memory: 40192, multiprocessors: 98, size: 8, starts: [0],
         engines: {copy: 7, decoder: 5, encoder: 0, jpeg: 1, ofa: 1}}

- product: NVIDIA-A100-PCIE-40GB
  name: NVIDIA A100-PCIE-40GB
  aliases: [a100-pcie, a100-pcie-40gb]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "20f1"
  memory: 40960
  computeCapability: "8.0"
  architecture: Ampere
  brand: Nvidia
  source: go-nvml's mock, which gives it the SXM4 card's profiles; published lspci output.
  mig: *a100-40gb

- product: NVIDIA-A100-SXM4-80GB
  name: NVIDIA A100-SXM4-80GB
  aliases: [a100-80gb, nvidia-a100-80gb, a100-sxm4-80gb]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "20b2"
  memory: 81920
  computeCapability: "8.0"
  architecture: Ampere
  brand: Nvidia
  source: >-
    Published nvidia-smi and lspci output; lgip; go-nvml's mock for 1g.20gb. Inferred: slices equal to the PCIe card's.
  mig: &a100-80gb
    balanced: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}
    profiles:
      - {name: 1g.10gb, id: 19, count: 7, memory: 9728, multiprocessors: 14, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 0, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 1g.10gb+me, id: 20, count: 1, memory: 9728, multiprocessors: 14, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.20gb, id: 15, count: 4, memory: 19968, multiprocessors: 14, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 2g.20gb, id: 14, count: 3, memory: 19968, multiprocessors: 28, size: 2, starts: [0, 2, 4],
         engines: {copy: 2, decoder: 1, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 3g.40gb, id: 9, count: 2, memory: 40192, multiprocessors: 42, size: 4, starts: [0, 4],
         engines: {copy: 3, decoder: 2, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 4g.40gb, id: 5, count: 1, memory: 40192, multiprocessors: 56, size: 4, starts: [0],
         engines: {copy: 4, decoder: 2, encoder: 0, jpeg: 0, ofa: 0}}
      - {name: 7g.80gb, id: 0, count: 1, memory: 80640, multiprocessors: 98, size: 8, starts: [0],
         engines: {copy: 7, decoder: 5, encoder: 0, jpeg: 1, ofa: 1}}

- product: NVIDIA-A100-80GB-PCIe
  name: NVIDIA A100 80GB PCIe
  aliases: [a100-80gb-pcie, a100-pcie-80gb]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "20b5"
  memory: 81920
  computeCapability: "8.0"
  architecture: Ampere
  brand: Nvidia
  source: >-
    A published node's GFD labels, with all-balanced's slices; lgip; go-nvml's mock. Inferred: the PCI class.
  mig: *a100-80gb

- product: NVIDIA-H100-80GB-HBM3
  name: NVIDIA H100 80GB HBM3
  aliases: [h100, h100-80gb, h100-sxm, nvidia-h100-80gb, nvidia-h100-mega-80gb]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2330"
  memory: 81559
  computeCapability: "9.0"
  architecture: Hopper
  brand: Nvidia
  source: Published nvidia-smi and lspci output; GFD labels; lgip; NVIDIA's mock NVML.
  mig:
    balanced: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}
    profiles:
      - {name: 1g.10gb, id: 19, count: 7, memory: 9984, multiprocessors: 16, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 1g.10gb+me, id: 20, count: 1, memory: 9984, multiprocessors: 16, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.20gb, id: 15, count: 4, memory: 20096, multiprocessors: 26, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 2g.20gb, id: 14, count: 3, memory: 20096, multiprocessors: 32, size: 2, starts: [0, 2, 4],
         engines: {copy: 2, decoder: 2, encoder: 0, jpeg: 2, ofa: 0}}
      - {name: 3g.40gb, id: 9, count: 2, memory: 40448, multiprocessors: 60, size: 4, starts: [0, 4],
         engines: {copy: 3, decoder: 3, encoder: 0, jpeg: 3, ofa: 0}}
      - {name: 4g.40gb, id: 5, count: 1, memory: 40448, multiprocessors: 64, size: 4, starts: [0],
         engines: {copy: 4, decoder: 4, encoder: 0, jpeg: 4, ofa: 0}}
      - {name: 7g.80gb, id: 0, count: 1, memory: 81152, multiprocessors: 132, size: 8, starts: [0],
         engines: {copy: 8, decoder: 7, encoder: 0, jpeg: 7, ofa: 1}}

- product: NVIDIA-H100-PCIe
  name: NVIDIA H100 PCIe
  aliases: [h100-pcie]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2331"
  memory: 81559
  computeCapability: "9.0"
  architecture: Hopper
  brand: Nvidia
  source: >-
    Published nvidia-smi and lspci output; lgip. Inferred: the brand.
  mig:
    balanced: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}
    profiles:
      - {name: 1g.10gb, id: 19, count: 7, memory: 9984, multiprocessors: 14, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 1g.10gb+me, id: 20, count: 1, memory: 9984, multiprocessors: 14, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.20gb, id: 15, count: 4, memory: 20096, multiprocessors: 14, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 2g.20gb, id: 14, count: 3, memory: 20096, multiprocessors: 30, size: 2, starts: [0, 2, 4],
         engines: {copy: 2, decoder: 2, encoder: 0, jpeg: 2, ofa: 0}}
      - {name: 3g.40gb, id: 9, count: 2, memory: 40448, multiprocessors: 46, size: 4, starts: [0, 4],
         engines: {copy: 3, decoder: 3, encoder: 0, jpeg: 3, ofa: 0}}
      - {name: 4g.40gb, id: 5, count: 1, memory: 40448, multiprocessors: 62, size: 4, starts: [0],
         engines: {copy: 4, decoder: 4, encoder: 0, jpeg: 4, ofa: 0}}
      - {name: 7g.80gb, id: 0, count: 1, memory: 81152, multiprocessors: 114, size: 8, starts: [0],
         engines: {copy: 8, decoder: 7, encoder: 0, jpeg: 7, ofa: 1}}

- product: NVIDIA-H100-NVL
  name: NVIDIA H100 NVL
  aliases: [h100-nvl, h100-94gb]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2321"
  memory: 95830
  computeCapability: "9.0"
  architecture: Hopper
  brand: Nvidia
  source: >-
    Published nvidia-smi output and lgip. Inferred: the brand and the PCI class.
  mig:
    balanced: {1g.12gb: 2, 2g.24gb: 1, 3g.47gb: 1}
    profiles:
      - {name: 1g.12gb, id: 19, count: 7, memory: 11008, multiprocessors: 16, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 1g.12gb+me, id: 20, count: 1, memory: 11008, multiprocessors: 16, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.24gb, id: 15, count: 4, memory: 22144, multiprocessors: 26, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 2g.24gb, id: 14, count: 3, memory: 22144, multiprocessors: 32, size: 2, starts: [0, 2, 4],
         engines: {copy: 2, decoder: 2, encoder: 0, jpeg: 2, ofa: 0}}
      - {name: 3g.47gb, id: 9, count: 2, memory: 47488, multiprocessors: 60, size: 4, starts: [0, 4],
         engines: {copy: 3, decoder: 3, encoder: 0, jpeg: 3, ofa: 0}}
      - {name: 4g.47gb, id: 5, count: 1, memory: 47488, multiprocessors: 64, size: 4, starts: [0],
         engines: {copy: 4, decoder: 4, encoder: 0, jpeg: 4, ofa: 0}}
      - {name: 7g.94gb, id: 0, count: 1, memory: 95360, multiprocessors: 132, size: 8, starts: [0],
         engines: {copy: 8, decoder: 7, encoder: 0, jpeg: 7, ofa: 1}}

- product: NVIDIA-H200
  name: NVIDIA H200
  aliases: [h200, h200-141gb, nvidia-h200-141gb]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2335"
  memory: 143771
  computeCapability: "9.0"
  architecture: Hopper
  brand: Nvidia
  source: >-
    Published nvidia-smi and lspci output; lgip, with 7g.141gb from a second listing; go-nvml's mock. Inferred: the
    H100's placements.
  mig:
    balanced: {1g.18gb: 2, 2g.35gb: 1, 3g.71gb: 1}
    profiles:
      - {name: 1g.18gb, id: 19, count: 7, memory: 16384, multiprocessors: 16, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 1g.18gb+me, id: 20, count: 1, memory: 16384, multiprocessors: 16, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.35gb, id: 15, count: 4, memory: 33024, multiprocessors: 26, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 2g.35gb, id: 14, count: 3, memory: 33024, multiprocessors: 32, size: 2, starts: [0, 2, 4],
         engines: {copy: 2, decoder: 2, encoder: 0, jpeg: 2, ofa: 0}}
      - {name: 3g.71gb, id: 9, count: 2, memory: 71168, multiprocessors: 60, size: 4, starts: [0, 4],
         engines: {copy: 3, decoder: 3, encoder: 0, jpeg: 3, ofa: 0}}
      - {name: 4g.71gb, id: 5, count: 1, memory: 71168, multiprocessors: 64, size: 4, starts: [0],
         engines: {copy: 4, decoder: 4, encoder: 0, jpeg: 4, ofa: 0}}
      - {name: 7g.141gb, id: 0, count: 1, memory: 143360, multiprocessors: 132, size: 8, starts: [0],
         engines: {copy: 8, decoder: 7, encoder: 0, jpeg: 7, ofa: 1}}

- product: NVIDIA-GH200-480GB
  name: NVIDIA GH200 480GB
  aliases: [gh200, gh200-480gb, gh200-96gb]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2342"
  memory: 97871
  computeCapability: "9.0"
  architecture: Hopper
  brand: Nvidia
  source: >-
    Published nvidia-smi output and lgip. The 480GB in the name is the CPU's memory. Inferred: the brand, the PCI class
    and the H100's placements.
  mig:
    balanced: {1g.12gb: 2, 2g.24gb: 1, 3g.48gb: 1}
    profiles:
      - {name: 1g.12gb, id: 19, count: 7, memory: 11264, multiprocessors: 16, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 1g.12gb+me, id: 20, count: 1, memory: 11264, multiprocessors: 16, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.24gb, id: 15, count: 4, memory: 23552, multiprocessors: 26, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 1, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 2g.24gb, id: 14, count: 3, memory: 23552, multiprocessors: 32, size: 2, starts: [0, 2, 4],
         engines: {copy: 2, decoder: 2, encoder: 0, jpeg: 2, ofa: 0}}
      - {name: 3g.48gb, id: 9, count: 2, memory: 47616, multiprocessors: 60, size: 4, starts: [0, 4],
         engines: {copy: 3, decoder: 3, encoder: 0, jpeg: 3, ofa: 0}}
      - {name: 4g.48gb, id: 5, count: 1, memory: 47616, multiprocessors: 64, size: 4, starts: [0],
         engines: {copy: 4, decoder: 4, encoder: 0, jpeg: 4, ofa: 0}}
      - {name: 7g.96gb, id: 0, count: 1, memory: 95232, multiprocessors: 132, size: 8, starts: [0],
         engines: {copy: 8, decoder: 7, encoder: 0, jpeg: 7, ofa: 1}}

- product: NVIDIA-B200
  name: NVIDIA B200
  aliases: [b200, b200-180gb, nvidia-b200]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2901"
  memory: 183359
  computeCapability: "10.0"
  architecture: Blackwell
  brand: Nvidia
  source: >-
    Published nvidia-smi and lspci output; lgip up to 2g.45gb; NVIDIA's MIG guide for the rest; NVIDIA's mock NVML.
    Inferred: the H100's placements.
  mig:
    balanced: {1g.23gb: 2, 2g.45gb: 1, 3g.90gb: 1}
    profiles:
      - {name: 1g.23gb, id: 19, count: 7, memory: 20992, multiprocessors: 18, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 2, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 1g.23gb+me, id: 20, count: 1, memory: 20992, multiprocessors: 18, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 2, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.45gb, id: 15, count: 4, memory: 45312, multiprocessors: 30, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 2, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 2g.45gb, id: 14, count: 3, memory: 45312, multiprocessors: 36, size: 2, starts: [0, 2, 4],
         engines: {copy: 4, decoder: 2, encoder: 0, jpeg: 2, ofa: 0}}
      - {name: 3g.90gb, id: 9, count: 2, size: 4, starts: [0, 4]}
      - {name: 4g.90gb, id: 5, count: 1, size: 4, starts: [0]}
      - {name: 7g.180gb, id: 0, count: 1, size: 8, starts: [0]}

- product: NVIDIA-GB200
  name: NVIDIA GB200
  aliases: [gb200, nvidia-gb200]
  vendor: nvidia
  pciClass: "0302"
  pciDevice: "2941"
  memory: 189471
  computeCapability: "10.0"
  architecture: Blackwell
  brand: Nvidia
  source: >-
    Published nvidia-smi and lspci output; lgip; NVIDIA's mock NVML. Some GB200s name their profiles 1g.24gb, 3g.95gb,
    4g.95gb and 7g.189gb instead. Inferred: the H100's placements.
  mig:
    balanced: {1g.23gb: 2, 2g.47gb: 1, 3g.93gb: 1}
    profiles:
      - {name: 1g.23gb, id: 19, count: 7, memory: 22528, multiprocessors: 18, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 2, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 1g.23gb+me, id: 20, count: 1, memory: 22528, multiprocessors: 18, size: 1, starts: [0, 1, 2, 3, 4, 5, 6],
         engines: {copy: 2, decoder: 1, encoder: 0, jpeg: 1, ofa: 1}}
      - {name: 1g.47gb, id: 15, count: 4, memory: 46592, multiprocessors: 32, size: 2, starts: [0, 2, 4, 6],
         engines: {copy: 2, decoder: 1, encoder: 0, jpeg: 1, ofa: 0}}
      - {name: 2g.47gb, id: 14, count: 3, memory: 46592, multiprocessors: 38, size: 2, starts: [0, 2, 4],
         engines: {copy: 4, decoder: 2, encoder: 0, jpeg: 2, ofa: 0}}
      - {name: 3g.93gb, id: 9, count: 2, memory: 93696, multiprocessors: 72, size: 4, starts: [0, 4],
         engines: {copy: 6, decoder: 3, encoder: 0, jpeg: 3, ofa: 0}}
      - {name: 4g.93gb, id: 5, count: 1, memory: 93696, multiprocessors: 76, size: 4, starts: [0],
         engines: {copy: 8, decoder: 4, encoder: 0, jpeg: 4, ofa: 1}}
      - {name: 7g.186gb, id: 0, count: 1, memory: 188416, multiprocessors: 152, size: 8, starts: [0],
         engines: {copy: 16, decoder: 7, encoder: 0, jpeg: 7, ofa: 2}}

- product: NVIDIA-GeForce-RTX-4090
  name: NVIDIA GeForce RTX 4090
  aliases: [rtx4090, rtx-4090, geforce-rtx-4090]
  vendor: nvidia
  pciClass: "0300"
  pciDevice: "2684"
  memory: 24564
  computeCapability: "8.9"
  architecture: Ada Lovelace
  brand: GeForce
  source: Published nvidia-smi and lspci output.

- product: AMD-Instinct-MI300X
  isTypical: true
  name: AMD Instinct MI300X
  aliases: [mi300x]
  vendor: amd
  pciClass: "1200"
  pciDevice: "74a1"
  memory: 196592
  source: Published amd-smi, rocminfo and lspci output. Its virtual function is device 74b5.

- product: Intel-Data-Center-GPU-Flex-170
  isTypical: true
  name: Intel(R) Data Center GPU Flex 170
  aliases: [flex170, flex-170]
  vendor: intel
  pciClass: "0380"
  pciDevice: "56c0"
  memory: 14248
  source: Published xpu-smi and lspci output; the memory, with ECC on, from XPU Manager's guide.

- product: Intel-Data-Center-GPU-Max-1100
  name: Intel(R) Data Center GPU Max 1100
  aliases: [max1100, max-1100]
  vendor: intel
  pciClass: "0380"
  pciDevice: "0bda"
  memory: 49152
  source: Published Level Zero device properties and lspci output.
