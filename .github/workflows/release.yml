# Pushing a tag such as v0.2.0 publishes the wheels and the source to PyPI, and those and the commands to GitHub.
# Run by hand, it only builds and checks them. PyPI must know this workflow as a trusted publisher.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the package's version
        if: github.event_name == 'push'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" python/pyproject.toml
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make release
      - name: Use the wheel and the command where there is no Go and no library
        run: |
          for python in 3.10 3; do
            docker run --rm -v "$PWD:/checkout:ro" -w /tmp "python:$python-slim" sh -ec '
              pip install /checkout/dist/*.whl
              python /checkout/python/tests/jobs/every_format.py .
              shardctl verify pictures
              tar -xf /checkout/dist/shardctl-linux-*.tar.gz
              ./shardctl-linux-*/shardctl verify pictures'
          done
      - name: Keep one source distribution
        if: runner.arch != 'X64'
        run: rm dist/shardctl-[0-9]*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  pypi:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: rm dist/shardctl-linux-*.tar.gz
      - uses: pypa/gh-action-pypi-publish@release/v1

  github:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum shardctl-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes shardctl-* SHA256SUMS
