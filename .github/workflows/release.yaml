name: release
on:
  push: {tags: ["v[0-9]+.[0-9]+.[0-9]+*"]}
permissions: {contents: read}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: x86_64, runner: ubuntu-24.04}
          - {arch: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    env: {ARCH: "${{ matrix.arch }}"}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: ci/release check-tag "$GITHUB_REF_NAME"
      # A binary needs the glibc that it was built with, or a newer one. This image has 2.31.
      - run: >-
          docker run --rm --user "$(id -u):$(id -g)" --volume "$PWD:/source" --workdir /source
          rust:1.95.0-bullseye cargo build --release --locked
      - run: ci/release pack "$ARCH" target/release/landfall
      - run: ci/release smoke-test "$ARCH"
      - uses: actions/upload-artifact@v4
        with: {name: "archive-${{ matrix.arch }}", path: target/dist, if-no-files-found: error}

  # Only this job can write, and it runs no code of Landfall's dependencies.
  publish:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions: {contents: write}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {pattern: "archive-*", merge-multiple: true, path: target/dist}
      - run: ci/release describe "$(git rev-parse HEAD)"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes "--prerelease=$PRERELEASE" target/dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
