# The programs that Landfall installs. A package is preferred to a release. An entry with `kubernetes`
# is for those minor versions only.

# Packages of conda-forge. An archive is used only if its SHA-256 is the one here.
packages:
  - platform: linux-64
    archive: etcd-3.4.16-ha8f183a_0.tar.bz2
    sha256: 0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4
    programs: [etcd]
    kubernetes: ["1.29", "1.30", "1.31", "1.32", "1.33", "1.34"]
  - platform: linux-64
    archive: kubernetes-server-1.34.3-h6950dcc_0.conda
    sha256: 631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907
    programs: &servers [kube-apiserver, kube-controller-manager, kube-scheduler]
    kubernetes: ["1.34"]
  - platform: linux-64
    archive: kubernetes-server-1.33.4-hc050d84_0.conda
    sha256: a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9
    programs: *servers
    kubernetes: ["1.33"]
  - platform: linux-64
    archive: kubernetes-server-1.32.3-h6d84b8b_0.conda
    sha256: 2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d
    programs: *servers
    kubernetes: ["1.32"]
  - platform: linux-64
    archive: kubernetes-server-1.31.4-h6d84b8b_0.conda
    sha256: ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8
    programs: *servers
    kubernetes: ["1.31"]
  - platform: linux-64
    archive: kubernetes-server-1.30.3-haa56f51_0.conda
    sha256: f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6
    programs: *servers
    kubernetes: ["1.30"]
  - platform: linux-64
    archive: kubernetes-server-1.29.4-hca7a7c1_0.conda
    sha256: 5faca8d0481bde579f00d1fda0b4a97e0b33f36526a9ea1188a75a0fbfe381d3
    programs: *servers
    kubernetes: ["1.29"]
  - platform: linux-64
    archive: kubernetes-client-1.34.3-h6950dcc_0.conda
    sha256: 1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e
    programs: [kubectl]
  - platform: linux-64
    archive: kubernetes-kind-0.31.0-ha770c72_0.conda
    sha256: 141b8dc353e84caa5e2d5bcf7ab82f72b984c0f2cd71cb7ba153376843b9a914
    programs: [kind]
  # Not 4.2.0, which drops the null defaults of a chart (helm/helm#32530).
  - platform: linux-64
    archive: kubernetes-helm-4.1.3-h519d9b9_0.conda
    sha256: 8c8fbc224bbff34cfebed75cb06fc79695bc86d19fb9d6e751e6878068666edf
    programs: [helm]
  - platform: linux-64
    archive: bubblewrap-0.11.1-h008f793_0.conda
    sha256: 63cba44b69dc6c5685d393b9a9354c775519f9dc5cbf3429e1c5a31350479133
    programs: [bwrap]
  # bwrap links to this library.
  - platform: linux-64
    archive: libcap-2.77-hd0affe5_1.conda
    sha256: 37c41b1024d0c75da76822e3c079aabaf121618a32fe05e53a897b35a88008fc
    programs: [libcap.so.2]
    folder: lib
  - platform: linux-64
    archive: kustomize-5.8.1-ha8f183a_0.conda
    sha256: be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856
    programs: [kustomize]
  - platform: linux-64
    archive: helmfile-1.5.2-hfc2019e_0.conda
    sha256: 4af62a6f581b3c221948ad513ac23d125853b5c64799b98239596853d49493ea
    programs: [helmfile]
  - platform: linux-aarch64
    archive: bubblewrap-0.11.2-h9367005_1.conda
    sha256: 20022874a86589f68b508a6c34768fdcb418439a780a39d69b94f72403d05e68
    programs: [bwrap]
  - platform: linux-aarch64
    archive: libcap-2.78-hfcc8634_1.conda
    sha256: 6487e7644d062e18d389c11a9a3183e5a71c2652d05fdd88dbd063ad09f7ad4b
    programs: [libcap.so.2]
    folder: lib

# The makers' own downloads for Linux. Each is used only if its SHA-256 is the one in `checksums`, a
# file beside it. {arch} is amd64 or arm64, and {file} is the last part of the URL.
releases:
  - programs: *servers
    kubernetes:
      "1.29": 1.29.4
      "1.30": 1.30.3
      "1.31": 1.31.4
      "1.32": 1.32.3
      "1.33": 1.33.4
      "1.34": 1.34.3
      "1.35": 1.35.8
      "1.36": 1.36.3
      "1.37": 1.37.3
    url: &kubernetes https://dl.k8s.io/release/v{version}/bin/linux/{arch}/{program}
    checksums: "{file}.sha256"
  - programs: [kubectl]
    version: 1.34.3
    url: *kubernetes
    checksums: "{file}.sha256"
  # Kubernetes 1.37 asks for etcd 3.5.24 or newer.
  - programs: [etcd]
    version: 3.6.14
    url: https://github.com/etcd-io/etcd/releases/download/v{version}/etcd-v{version}-linux-{arch}.tar.gz
    checksums: SHA256SUMS
    folder: etcd-v{version}-linux-{arch}
  - programs: [kind]
    version: 0.31.0
    url: https://github.com/kubernetes-sigs/kind/releases/download/v{version}/kind-linux-{arch}
    checksums: "{file}.sha256sum"
  - programs: [helm]
    version: 4.1.3
    url: https://get.helm.sh/helm-v{version}-linux-{arch}.tar.gz
    checksums: "{file}.sha256sum"
    folder: linux-{arch}
  - programs: [kustomize]
    version: 5.8.1
    url: https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize/v{version}/kustomize_v{version}_linux_{arch}.tar.gz
    checksums: checksums.txt
  - programs: [helmfile]
    version: 1.5.2
    url: https://github.com/helmfile/helmfile/releases/download/v{version}/helmfile_{version}_linux_{arch}.tar.gz
    checksums: helmfile_{version}_checksums.txt
