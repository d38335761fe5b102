name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Make room for the CUDA wheels
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /opt/hostedtoolcache
      - uses: actions/cache@v4
        with:
          path: ~/.cache/torchlap/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - name: Test, build for CUDA and lint
        run: PATH="$PATH:$CONDA/condabin" .ci/run
