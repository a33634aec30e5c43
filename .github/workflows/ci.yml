name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    # Debian, whose chromium is an ordinary package.
    container:
      image: python:${{ matrix.python }}-trixie
      # An init process reaps the servers that the crash tests orphan.
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests run earlier releases.
          fetch-depth: 0
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/agent-reach
            ~/.cache/pip
            /var/cache/agent-reach-tests
          key: ${{ matrix.python }}-${{ hashFiles('constraints.txt', 'app/embedded/programs.py') }}
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run
