"""A real Kubernetes control plane on loopback. Only the nodes and their kubelet are simulated."""


class SandboxError(Exception):
    """The message names the cause."""
