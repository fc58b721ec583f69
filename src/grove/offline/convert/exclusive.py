"""Exclusive placement, as the pod affinity that LWS's own webhook would have added.

A topology constraint packs pods too, but keeps no others out, and needs a binding.
"""

from collections.abc import Iterator, Sequence

from grove.api import labels
from grove.api.base import Manifest, entries_of, part_of
from grove.offline.convert.members import SUBGROUP, Member
from grove.offline.convert.remarks import Remark, field_path
from grove.offline.convert.sources import DS_PREFIX, LWS_PREFIX
from grove.plan.core.pod_specs import REQUIRED

GROUP_TOPOLOGY = f"{LWS_PREFIX}exclusive-topology"
SUBGROUP_TOPOLOGY = f"{LWS_PREFIX}subgroup-exclusive-topology"

_INSTANCE = (labels.GROUP, labels.GROUP_REPLICA)
_DS_NAME = f"{DS_PREFIX}name"
_AS_AFFINITY = "is now pod affinity with matchLabelKeys, which needs Kubernetes 1.31 or later"


def add_exclusive_placement(pod_spec: Manifest, member: Member) -> Iterator[Remark]:
    annotations = member.role.metadata.get("annotations", {})
    path = f"{member.role.prefix}metadata.annotations"
    if placement := member.source.placement:
        slice_ = (_DS_NAME, labels.SET_REPLICA)
        shared = 1 if placement.type == "ExclusiveSlice" else 0
        _add(pod_spec, placement.topology, slice_, among=_DS_NAME, shared=shared)
        yield Remark("note", "spec.placementPolicy", _AS_AFFINITY)
    if (topology := annotations.get(GROUP_TOPOLOGY)) and not _has_own(pod_spec, topology):
        _add(pod_spec, topology, _INSTANCE, among=labels.GROUP)
        yield Remark("note", field_path(path, GROUP_TOPOLOGY), _AS_AFFINITY)
    topology = annotations.get(SUBGROUP_TOPOLOGY)
    if topology and member.subgroup is not None and not _has_own(pod_spec, topology):
        _add(pod_spec, topology, (*_INSTANCE, SUBGROUP), among=SUBGROUP)
        yield Remark("note", field_path(path, SUBGROUP_TOPOLOGY), _AS_AFFINITY)


def _has_own(pod_spec: Manifest, topology: str) -> bool:
    """LWS adds nothing to a pod that has both kinds of term for this node label."""
    kinds = (part_of(pod_spec, "affinity", kind) for kind in ("podAffinity", "podAntiAffinity"))
    return all(
        any(t.get("topologyKey") == topology for t in entries_of(k, REQUIRED)) for k in kinds
    )


def _add(
    pod_spec: Manifest, topology: str, keys: Sequence[str], *, among: str, shared: int = 0
) -> None:
    """Gives a domain to the pods that agree in all `keys`.

    Other pods with the label `among` stay out, if they agree in the first `shared` keys.
    """

    def term(same: Sequence[str], different: Sequence[str] = ()) -> Manifest:
        # The API server refuses a key that is both in the selector and in `matchLabelKeys`.
        needed = [] if among in same else [{"key": among, "operator": "Exists"}]
        fields = {"matchLabelKeys": list(same), "mismatchLabelKeys": list(different)}
        selector = {"matchExpressions": needed} if needed else {}
        return {"topologyKey": topology, "labelSelector": selector} | {
            name: value for name, value in fields.items() if value
        }

    apart = (term(keys[:i], [keys[i]]) for i in range(shared, len(keys)))
    affinity = pod_spec.setdefault("affinity", {})
    affinity.setdefault("podAffinity", {}).setdefault(REQUIRED, []).append(term(keys))
    affinity.setdefault("podAntiAffinity", {}).setdefault(REQUIRED, []).extend(apart)
