name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # The oldest Rust that the project supports: rust-version in Cargo.toml.
  RUSTUP_TOOLCHAIN: "1.95"
  # Nothing is built twice here, so incremental state would only cost time.
  CARGO_INCREMENTAL: "0"

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # make integ also rehearses a release.
        target: [lint, test, integ, test-install]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The tests compare this commit with the last release.
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - run: make ${{ matrix.target }}

  # So that a tag is not the first to find that the plugin does not build there.
  plugin:
    name: make programs on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make programs
