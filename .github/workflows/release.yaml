# Publishes a release from its tag. docs/releasing.md describes the steps and the variables.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  # rust-version in Cargo.toml, which CI tests.
  RUSTUP_TOOLCHAIN: "1.95"
  TAG: ${{ github.ref_name }}
  REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository_owner) }}
  REPOSITORY: ${{ github.server_url }}/${{ github.repository }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make check-tag licences

  # The dependencies' build scripts run only here, where no job can sign or publish.
  programs:
    needs: check
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15, target: x86_64-apple-darwin}
          - {runner: macos-15, target: aarch64-apple-darwin}
          - {runner: windows-2025, target: x86_64-pc-windows-msvc}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: make programs
      - uses: actions/upload-artifact@v5
        with:
          name: programs-${{ matrix.target }}
          path: programs/
          if-no-files-found: error

  publish:
    needs: programs
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
      # For keyless signing.
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v5
        with:
          pattern: programs-*
          merge-multiple: true
          path: programs
      - run: make dist
      - run: make login
        env: &credentials
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          # The workflow's own token goes to no registry but GitHub's.
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || (startsWith(env.REGISTRY, 'ghcr.io/') && github.token) || '' }}
      - run: make publish
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist/
          if-no-files-found: error
          overwrite: true
      # The tag comes last, so that a run which fails before it can be repeated.
      - run: make tag-image

  # A job of its own, because it can be run again after the image has its tag, and `publish` cannot.
  announce:
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: make login
        env: *credentials
      - run: make verify
      - run: make announce
        env:
          GH_TOKEN: ${{ github.token }}
