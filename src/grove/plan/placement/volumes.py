"""The nodes on which pods' volumes can be attached, as kube-scheduler's volume plugins see it."""

import itertools
from collections.abc import Iterable, Iterator

from grove.api import labels
from grove.api.base import Manifest, entries_of, part_of
from grove.api.core import Pod
from grove.api.podclique import claim_template_name
from grove.api.volumes import SELECTED_NODE, Volume, VolumeClaim
from grove.plan.core import fields
from grove.plan.core.keys import Replica
from grove.plan.model.location import Location
from grove.plan.model.view import View
from grove.plan.model.volume_claims import place_of
from grove.plan.placement.requirements import (
    NODE_NAME,
    Requirement,
    Terms,
    matches,
    node_info,
    terms_of,
)
from grove.runtime.objects import Key, key_of

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_SUCCESSORS = {key.replace("topology", "failure-domain.beta"): key for key in _ZONE_LABELS}
"""kube-scheduler translates the deprecated labels of in-tree volumes, since nodes may lack them."""


class VolumeTopology:
    """A claim or a volume that the view lacks confines nothing."""

    def __init__(self, view: View) -> None:
        self._view = view

    def of_pods(self, pods: Iterable[Pod]) -> frozenset[Terms]:
        keys = (Key(p.metadata.namespace, v.claim_name) for p in pods for v in p.spec.volumes)
        return self._of_claims(filter(None, map(self._view.volume_claims.get, keys)))

    def of_any_index(self, location: Location, cliques: set[str] | None) -> frozenset[Terms]:
        """Where the claims of these PodCliques, or of a whole set replica, can be attached."""
        resolved = location.resolved
        if not resolved.has_volume_claims:
            return frozenset()
        in_use = {
            (place, claim_template_name(claim))
            for place, template in fields.templates_by_place(resolved.template).items()
            for claim in template.spec.volume_claim_templates
        }
        view, replica = self._view, Replica(*key_of(resolved), location.replica)
        of_cliques = (
            c for n in cliques or () for c in view.made_claims_of[Key(replica.namespace, n)]
        )
        return self._of_claims(
            claim
            for claim in (view.made_claims_in[replica] if cliques is None else of_cliques)
            if (place_of(claim), claim.metadata.labels[labels.CLAIM_TEMPLATE]) in in_use
        )

    def is_local(self, claim: VolumeClaim) -> bool:
        """Whether at most one node can have a claim's volume. Each driver has its own labels."""
        selectors, nodes = self._of_claims([claim]), self._view.nodes
        suited = (n for n in map(node_info, nodes) if all(matches(n, t) for t in selectors))
        return bool(selectors) and any(nodes) and len(list(itertools.islice(suited, 2))) < 2

    def _of_claims(self, claims: Iterable[VolumeClaim]) -> frozenset[Terms]:
        staying = (claim for claim in claims if not claim.metadata.terminating)
        return frozenset(terms for claim in staying for terms in self._selectors(claim) if terms)

    def _selectors(self, claim: VolumeClaim) -> Iterator[Terms]:
        if claim.spec.volume_name:
            volume = self._view.volumes.get(Key("", claim.spec.volume_name))
            yield from _of_volume(volume) if volume else ()
        elif node := claim.metadata.annotations.get(SELECTED_NODE):
            yield ((Requirement(NODE_NAME, "In", frozenset({node})),),)
        elif storage_class := self._view.storage_classes.get(Key("", claim.class_name)):
            yield tuple(map(_of_topology, storage_class.allowed_topologies))


def _of_volume(volume: Volume) -> Iterator[Terms]:
    terms = terms_of(part_of(volume.spec.node_affinity, "required"))
    renamed = (tuple(r._replace(key=_SUCCESSORS.get(r.key, r.key)) for r in term) for term in terms)
    yield tuple(dict.fromkeys((*terms, *renamed)))
    for key in _ZONE_LABELS:  # Older volumes have only these labels, with `__` between values.
        if values := volume.metadata.labels.get(key):
            within = Requirement(key, "In", frozenset(values.split("__")))
            yield (within,), (Requirement(key, "DoesNotExist", frozenset()),)


def _of_topology(term: Manifest) -> tuple[Requirement, ...]:
    found = entries_of(term, "matchLabelExpressions")
    return tuple(Requirement(each["key"], "In", frozenset(each["values"])) for each in found)
