"""Kubernetes' own gang scheduling, the Workload API."""
