name: CI

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, deny, test, demo, chaos]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: e2e/tools/go.mod
          cache: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/capve
            ~/.cargo/registry
            target
          key: ${{ matrix.target }}-${{ hashFiles('Cargo.lock', 'e2e/tools/**/go.sum') }}
          restore-keys: ${{ matrix.target }}-
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - if: matrix.target == 'deny'
        run: cargo install --locked cargo-deny@0.19.0
      - name: Allow user namespaces, in which a test runs the image
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}
