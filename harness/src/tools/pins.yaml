# The conda-forge packages that Landfall installs. An archive is used only if its SHA-256 is the one here.
- platform: linux-64
  archive: etcd-3.4.16-ha8f183a_0.tar.bz2
  sha256: 0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4
  programs: [etcd]
- platform: linux-64
  archive: kubernetes-server-1.34.3-h6950dcc_0.conda
  sha256: 631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907
  programs: [kube-apiserver, kube-controller-manager, kube-scheduler]
- platform: linux-64
  archive: kubernetes-client-1.34.3-h6950dcc_0.conda
  sha256: 1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e
  programs: [kubectl]
- platform: linux-64
  archive: kubernetes-kind-0.31.0-ha770c72_0.conda
  sha256: 141b8dc353e84caa5e2d5bcf7ab82f72b984c0f2cd71cb7ba153376843b9a914
  programs: [kind]
- platform: linux-64
  archive: kubernetes-helm-4.2.0-h519d9b9_0.conda
  sha256: 3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b
  programs: [helm]
