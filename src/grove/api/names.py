"""Names of generated objects. Clients build the same names, so they can never change."""

import hashlib

MAX_LABEL = 63
HASHED_PREFIX = 54
"""How much of a name is kept where the rest gives way to a hash."""


def replica(set_name: str, index: int) -> str:
    """A set replica's headless Service and base gang."""
    return f"{set_name}-{index}"


def child(parent: str, index: int, template_name: str) -> str:
    """A clique or scaling group in one replica of a set, or a clique in one of a group."""
    return f"{parent}-{index}-{template_name}"


def scaled_gang(group: str, group_replica: int, min_available: int) -> str:
    """Scaled gangs count from 0, beginning at the first replica outside the base gang."""
    return f"{group}-{group_replica - min_available}"


def gang_part(gang: str, scheduler: str) -> str:
    """One scheduler's part of a gang, in a set that uses several. It must be a label value."""
    name = f"{gang}-{scheduler}"
    return name if len(name) <= MAX_LABEL else hashed(gang, name)


def hashed(prefix: str, name: str) -> str:
    """A DNS label that begins like `prefix` and stands for `name`."""
    kept = prefix[:HASHED_PREFIX].replace(".", "-").rstrip("-")
    return f"{kept}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def hostname(clique: str, pod_index: int) -> str:
    return f"{clique}-{pod_index}"


def revision(set_name: str, number: int) -> str:
    return f"{set_name}-rev-{number}"
