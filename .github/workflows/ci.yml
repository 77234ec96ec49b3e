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
    env:
      DISTCL_TEST_DATA: none  # skips the tests on real images
      DISTCL_TEST_CRD: /tmp/rayjobs-crd.yaml.gz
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
      - name: Fetch KubeRay's definition of a RayJob, for the Kubernetes bed
        shell: bash
        run: |
          curl --fail --silent --show-error https://raw.githubusercontent.com/ray-project/kuberay/v1.6.0/ray-operator/config/crd/bases/ray.io_rayjobs.yaml |
            gzip >"$DISTCL_TEST_CRD"
      - run: .ci/run
