# What follows from the names and versions of a node's software. This file is built into the binary.

# How a Node's osImage begins, the ID in its /etc/os-release, and how many parts of the first number after that
# are its VERSION_ID. The first entry that fits is used.
operatingSystems:
  - {image: Ubuntu, id: ubuntu, parts: 2}
  - {image: Debian GNU/Linux, id: debian, parts: 1}
  - {image: Amazon Linux, id: amzn, parts: 1}
  - {image: Bottlerocket OS, id: bottlerocket, parts: 3}
  - {image: Flatcar Container Linux, id: flatcar, parts: 3}
  - {image: Microsoft Azure Linux, id: azurelinux, parts: 2}
  - {image: Oracle Linux Server, id: ol, parts: 2}
  - {image: Red Hat Enterprise Linux CoreOS, id: rhcos, parts: 2}
  - {image: Red Hat Enterprise Linux, id: rhel, parts: 2}
  - {image: Rocky Linux, id: rocky, parts: 2}
  - {image: AlmaLinux, id: almalinux, parts: 2}
  - {image: CentOS, id: centos, parts: 1}

# The version of CUDA that each branch of NVIDIA's driver reports, as in the CUDA Toolkit's release notes.
cudaVersions:
  "470": "11.4"
  "525": "12.0"
  "535": "12.2"
  "550": "12.4"
  "560": "12.6"
  "570": "12.8"
  "575": "12.9"
  "580": "13.0"
  "590": "13.1"
  "595": "13.2"
