#!/usr/bin/env bash
# Builds the image, and installs it in a kind cluster that has the Workload API. Safe to run again.
# Needs docker, kind 0.31 or later, helm and kubectl. Your own kubeconfig is left alone.
set -euo pipefail
cd "$(dirname "$0")/.."

for program in docker kind helm kubectl; do
  command -v "$program" >/dev/null || { echo "kind-up: install $program first" >&2; exit 1; }
done

cluster="${KIND_CLUSTER:-grove}"
export KUBECONFIG="$PWD/.kind.kubeconfig"

# Named after its content, so that a new build rolls the pods and an unchanged one does not.
docker build --tag grove-operator:build .
id="$(docker image inspect --format '{{.Id}}' grove-operator:build)"
tag="build-${id:7:12}"
docker tag grove-operator:build "grove-operator:$tag"

# What the tests' pods run: it does nothing, and stops when asked.
docker build --tag model:1 --tag model:2 - <<'DOCKERFILE'
FROM busybox:1.37
CMD ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]
DOCKERFILE

if grep -qxF "$cluster" <<<"$(kind get clusters)"; then
  kind export kubeconfig --name "$cluster"
else
  kind create cluster --name "$cluster" --config hack/kind.yaml --wait 5m
fi
kind load docker-image --name "$cluster" "grove-operator:$tag" model:1 model:2

helm upgrade --install grove manifests/chart --namespace grove-system --create-namespace \
  --values hack/kind-values.yaml --set "image.tag=$tag" --wait

echo "Grove is running. To use the cluster: export KUBECONFIG=$KUBECONFIG"
