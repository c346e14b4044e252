#!/usr/bin/env bash
# Functions that install what the CI scripts need. Source this file in the repository's root.

# Puts the linters and jq on PATH. They come last, because their folder also has its own python and openssl.
install_linters() {
    local prefix=$PWD/target/ci-tools
    if [[ ! -x $prefix/bin/cargo-deny ]]; then
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
            actionlint cargo-deny check-jsonschema jq shellcheck
    fi
    PATH=$PATH:$prefix/bin
}

# install_debian_package PROGRAM PACKAGE
install_debian_package() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    if ! command -v "$1" >/dev/null; then
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$2" >/dev/null
    fi
}
