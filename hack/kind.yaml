kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
featureGates:
  GenericWorkload: true
  GangScheduling: true
runtimeConfig:
  scheduling.k8s.io/v1alpha1: "true"
nodes:
  - role: control-plane
    image: &image kindest/node:v1.35.0@sha256:452d707d4862f52530247495d180205e029056831160e22870e37e3f6c1ac31f
  - role: worker
    image: *image
  - role: worker
    image: *image
