name: Wheels

on:
  release:
    types: [published]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.10", "2.11", "2.12", "2.13", "2.14", "2.15", "2.16"]
        python: ["3.11", "3.12", "3.13"]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Make room for the CUDA wheels
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build and test the wheel
        run: PATH="$PATH:$CONDA/condabin" ./dev test-wheel ${{ matrix.torch }}
      - uses: actions/upload-artifact@v4
        with:
          name: torch${{ matrix.torch }}-python${{ matrix.python }}
          path: build/dist/*.whl

  attach:
    if: github.event_name == 'release'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Attach the wheels to the release
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ github.event.release.tag_name }}
        run: gh release upload "$TAG" ./*.whl --repo "$GITHUB_REPOSITORY"
