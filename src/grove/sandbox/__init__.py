"""A real Kubernetes control plane on loopback. Only the nodes and their kubelet are simulated."""


class SandboxError(Exception):
    """The sandbox has failed. The message names the cause."""
