# This workflow has passed actionlint, and has never run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # .ci/run needs Debian and root, and the tests make network namespaces.
    container:
      image: python:3.11-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # a test runs the first release, which it takes from the history
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Check that the tests can be cut off from the network
        run: unshare --net --pid --fork true
      # There is no $DISTCL_TEST_DATA here, so the tests on real images are skipped.
      - run: .ci/run
