name: nightly
on:
  schedule: [{cron: "0 4 * * *"}]
  workflow_dispatch:
permissions: {contents: read}
env:
  LANDFALL: bin/landfall
  SHARDS: "2"

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal && cargo +1.95.0 build --release --locked
      - uses: actions/upload-artifact@v4
        with: {name: bin, path: target/release/landfall}

  run:
    needs: build
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        leg: [local-1.32, local-1.33, local-1.34, kind]
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: bin, path: bin}
      - run: chmod +x bin/landfall && ci/nightly run "$LEG" "$SHARD"
        env: {LEG: "${{ matrix.leg }}", SHARD: "${{ matrix.shard }}"}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: "shard-${{ matrix.leg }}-${{ matrix.shard }}", path: reports/nightly}

  slow-tests:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        part: [tests, seeds, install, advisories]
    env: {RUSTUP_TOOLCHAIN: 1.95.0, PART: "${{ matrix.part }}"}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # Some tests make mount and network namespaces, which takes root.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" ci/slow-tests "$PART"

  merge:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: bin, path: bin}
      - uses: actions/download-artifact@v4
        with: {pattern: "shard-*", merge-multiple: true, path: reports/nightly}
      - uses: actions/cache/restore@v4
        with: {path: earlier.json, key: "nightly-${{ github.run_id }}", restore-keys: nightly-}
      - run: chmod +x bin/landfall && EARLIER=earlier.json ci/nightly merge
      - if: ${{ !cancelled() }}
        run: cat reports/nightly/summary.md >>"$GITHUB_STEP_SUMMARY" && cp reports/nightly/report.json earlier.json
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with: {path: earlier.json, key: "nightly-${{ github.run_id }}"}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: reports, path: reports/nightly}

  # The action as its users call it. The example's change is meant to fail.
  action:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: ./
        continue-on-error: true
        with:
          args: examples/gitops/main.yaml examples/gitops/pull-request.yaml --cluster examples/gitops/fleet.yaml
          base: ""
      - run: grep 'This change breaks the cluster' "$GITHUB_WORKSPACE/reports/latest/diff.md"
