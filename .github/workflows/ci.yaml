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
        target: [lint, test, integ, dist]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The tests compare this commit with the last release.
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - run: make ${{ matrix.target }}
      - if: matrix.target == 'dist'
        run: sha256sum --check --strict SHA256SUMS
        working-directory: dist
      - if: matrix.target == 'dist'
        uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist/
          if-no-files-found: error
