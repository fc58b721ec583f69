"""Names of generated objects. Clients build the same names, so they can never change."""

import hashlib

MAX_LABEL = 63
HASHED_PREFIX = 54
"""How much of a name is kept where the rest gives way to a hash."""


def replica(set_name: str, index: int) -> str:
    """Name a set replica's headless Service and base gang."""
    return f"{set_name}-{index}"


def child(parent: str, index: int, template_name: str) -> str:
    """Name a clique or scaling group in a set replica, or a clique in a group replica."""
    return f"{parent}-{index}-{template_name}"


def scaled_gang(group: str, group_replica: int, min_available: int) -> str:
    """Name a scaled gang. They count from 0, from the first replica outside the base gang."""
    return f"{group}-{group_replica - min_available}"


def gang_part(gang: str, scheduler: str) -> str:
    """Name one scheduler's part of a gang, in a set that uses several, as a label value."""
    name = f"{gang}-{scheduler}"
    return name if len(name) <= MAX_LABEL else hashed(gang, name)


def hashed(prefix: str, name: str) -> str:
    """Make a DNS label that begins like `prefix` and stands for `name`."""
    kept = prefix[:HASHED_PREFIX].replace(".", "-").rstrip("-")
    return f"{kept}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def hostname(clique: str, pod_index: int) -> str:
    return f"{clique}-{pod_index}"


def volume_claim(template: str, pod_hostname: str) -> str:
    return f"{template}-{pod_hostname}"


def revision(set_name: str, number: int) -> str:
    return f"{set_name}-rev-{number}"
