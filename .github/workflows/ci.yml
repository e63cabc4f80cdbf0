name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      # The last one runs envdoc. The others are examined and bisected.
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.8
            3.9
            3.10
            3.12
            3.11
      # The nox sessions lint, types, layers, wheels, demo, tests and slurm.
      - run: .ci/run
