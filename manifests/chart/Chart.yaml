apiVersion: v2
name: grove-charts
description: A Kubernetes operator for multi-node, disaggregated AI inference
type: application
version: 0.1.0
appVersion: 0.1.0
# The webhooks' match conditions, and the pause before a pod stops, need 1.30.
kubeVersion: ">=1.30.0-0"
