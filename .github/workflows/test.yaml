name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  sandbox:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade test takes the last release from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint
      - run: make test

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: helm/kind-action@v1
        with:
          install_only: true
          version: v0.31.0
          kubectl_version: v1.35.0
      - uses: azure/setup-helm@v4
      - run: make kind-e2e
      - name: Show what went wrong
        if: failure()
        env:
          KUBECONFIG: .kind.kubeconfig
        run: |
          kubectl get pods,grove --all-namespaces --output wide
          kubectl --namespace grove-system logs --selector app.kubernetes.io/name=grove-operator \
            --all-containers --prefix --tail 500
