name: pull-request
on:
  pull_request:
  push: {branches: [main]}
permissions: {contents: read}
concurrency: {group: "${{ github.workflow }}-${{ github.ref }}", cancel-in-progress: true}
env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # The node image is built from Debian's packages, as root.
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq debian-archive-keyring
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  # Installing from the package takes minutes, so it is checked only when packaging may have changed.
  install:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 2}
      - run: |
          if ! git diff --quiet HEAD^ -- Cargo.toml Cargo.lock .gitignore harness/build.rs examples ci/check-install; then
            rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
            ci/slow-tests install
          fi
