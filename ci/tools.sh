#!/usr/bin/env bash
# Source this in the repository's root, to put the programs that the CI scripts use on PATH.

ci_tools=$PWD/target/ci-tools
if [[ ! -x $ci_tools/bin/cargo-deny ]]; then
    micromamba create --quiet --yes --prefix "$ci_tools" --channel conda-forge \
        actionlint cargo-deny check-jsonschema jq shellcheck
fi
# The folder comes last, because it also has its own python, openssl and the like.
PATH=$PATH:$ci_tools/bin
