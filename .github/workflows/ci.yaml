name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }} (Kubernetes ${{ matrix.kubernetes }})
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # The oldest supported Kubernetes version, and the default one.
        include:
          - {target: test, kubernetes: "1.33"}
          - {target: test, kubernetes: "1.34"}
          - {target: e2e, kubernetes: "1.34"}
    env:
      STOWAGE_KUBERNETES: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: requirements*.txt
      - run: make ${{ matrix.target }}
