name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # .ci/run needs Debian 12 and root. It runs Podman, which needs a privileged container and a volume for its layers.
    container:
      image: python:3.11-bookworm
      options: --privileged --init --shm-size=2g
      volumes:
        - /var/lib/containers
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
      - run: make test-long
