"""Grove: a Kubernetes operator for multi-node, disaggregated AI inference."""

__version__ = "0.1.0"
