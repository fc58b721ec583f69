# Publishes the image and the chart when a tag such as v0.1.0 is pushed.
#
# It needs the repository variable REGISTRY, as HOST/OWNER in lower case. For a registry other than
# GitHub's own, also set the variable REGISTRY_USER and the secret REGISTRY_PASSWORD.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - name: Check the tag against the chart's version
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version="$(helm show chart manifests/chart | sed -n 's/^version: //p')"
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "The tag is $GITHUB_REF_NAME, but the version is $version" >&2
            exit 1
          fi
          echo "VERSION=$version" >> "$GITHUB_ENV"
      - name: Log in
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          login=("${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin)
          docker login "${login[@]}" <<<"$REGISTRY_PASSWORD"
          helm registry login "${login[@]}" <<<"$REGISTRY_PASSWORD"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      # Workloads' init containers run the image too, and GB200 nodes are arm64.
      - name: Publish the image
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --push \
            --tag "$REGISTRY/grove-operator:$VERSION" .
      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|^  repository: grove-operator$|  repository: $REGISTRY/grove-operator|" \
            manifests/chart/values.yaml
          helm package manifests/chart
          helm push "grove-charts-$VERSION.tgz" "oci://$REGISTRY"
