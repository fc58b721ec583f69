"""Finds what an update or a drain should have removed, in an end state."""

from grove.api import labels

_FOR_PODS = ("PodClique ", "PodGang ", "ComputeDomain ", "PersistentVolumeClaim ")


def leftovers(state):
    """What is marked as extra or moving, and the cliques, gangs, domains and claims of no pod."""
    used = set()
    for name, pod in (entry for entry in state.items() if entry[0].startswith("Pod ")):
        used |= {f"PodClique {pod['labels'][labels.CLIQUE]}"}
        used |= {f"PodGang {pod['labels'].get(key)}" for key in (labels.GANG, labels.BASE_GANG)}
        used |= {f"PersistentVolumeClaim cache-{name.removeprefix('Pod ')}"}
        claims = pod["spec"].get("resourceClaims", ())
        used |= {f"ComputeDomain {claim.get('resourceClaimTemplateName')}" for claim in claims}
    return [
        name
        for name, each in state.items()
        if labels.SURGE in each["labels"]
        or {labels.SURGE_RECORD, labels.DISRUPTIONS} & each["annotations"].keys()
        or "Moving" in (each["status"] or {}).get("conditions", ())
        or (name.startswith(_FOR_PODS) and name not in used)
    ]
