"""Names of generated objects. Clients build the same names, so they can never change."""


def replica(set_name: str, index: int) -> str:
    """A set replica's headless Service and base gang."""
    return f"{set_name}-{index}"


def child(parent: str, index: int, template_name: str) -> str:
    """A clique or scaling group in one replica of a set, or a clique in one of a group."""
    return f"{parent}-{index}-{template_name}"


def scaled_gang(group: str, group_replica: int, min_available: int) -> str:
    """Scaled gangs count from 0, beginning at the first replica outside the base gang."""
    return f"{group}-{group_replica - min_available}"


def hostname(clique: str, pod_index: int) -> str:
    return f"{clique}-{pod_index}"


def revision(set_name: str, number: int) -> str:
    return f"{set_name}-rev-{number}"
