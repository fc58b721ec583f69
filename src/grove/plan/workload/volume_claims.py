"""Builds the PersistentVolumeClaims of a clique's pods from its `volumeClaimTemplates`.

A pod is created first, and stays gated until its claims exist. So refused pods leave no claims, and
a claim that someone has deleted is made again in the same way."""

from collections.abc import Callable, Iterable, Iterator

from grove.api import kinds, labels
from grove.api.base import Manifest, part_of
from grove.api.core import Pod, by_index
from grove.api.podclique import PodClique, RetentionPolicy, claim_template_name
from grove.api.volumes import VolumeClaim
from grove.plan.core.children import new_manifest, without
from grove.plan.core.defaults import without_nulls
from grove.plan.core.fields import Place
from grove.plan.core.writes import Create
from grove.plan.model.location import location_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.volume_claims import TemplatedClaim, retention_marks, templated_claims
from grove.runtime.objects import Key

_COPIED_LABELS = {labels.PART_OF, labels.SET_REPLICA, labels.GROUP, labels.GROUP_REPLICA}


def claim_creations(
    resolved: ResolvedSet,
    clique: PodClique,
    pods: Iterable[Pod],
    find: Callable[[Key], VolumeClaim | None],
) -> Iterator[Create]:
    """Creates the claims that pods lack. One that exists is never changed to fit its template."""
    seen = set[Key]()
    for pod in by_index(pod for pod in pods if pod.live and not pod.scheduled):
        for claim in templated_claims(pod):
            is_missing = claim.key not in seen and find(claim.key) is None
            seen.add(claim.key)
            if is_missing and (template := _newest(resolved, clique, claim.template)):
                manifest = _manifest(resolved, clique, pod, claim, template)
                yield Create(kinds.VOLUME_CLAIM, manifest)


def _newest(resolved: ResolvedSet, clique: PodClique, name: str) -> Manifest | None:
    """A claim outlives its pod, so even an outdated pod gets one from the newest template."""
    role = resolved.template_of(clique)
    cliques = (c for r in resolved.history for c in r.template.cliques)
    specs = [*(c.spec for c in cliques if role and c.name == role.name), clique.spec]
    templates = (template for spec in specs for template in spec.volume_claim_templates)
    return next((t for t in templates if claim_template_name(t) == name), None)


def _manifest(
    resolved: ResolvedSet, clique: PodClique, pod: Pod, claim: TemplatedClaim, template: Manifest
) -> Manifest:
    location, role = location_of(resolved, clique), resolved.template_of(clique)
    group = location.group.name if location and location.group else None
    policy = resolved.retention_policies.get(Place(group, role.name)) if role else None
    policy = policy or RetentionPolicy()
    given = part_of(template, "metadata")
    own_labels = {k: v for k, v in clique.metadata.labels.items() if k in _COPIED_LABELS}
    own_labels |= {labels.CLIQUE: clique.metadata.name, labels.POD_INDEX: str(pod.index)}
    own_labels[labels.CLAIM_TEMPLATE] = claim.template
    component = (clique.metadata.controller if group else None) or clique.metadata
    marks = retention_marks(policy, resolved.metadata.uid, component.uid)
    annotations = without_nulls(part_of(given, "annotations") | marks)
    metadata = {
        "name": claim.key.name,
        "labels": without(part_of(given, "labels"), labels.LOCATING) | labels.MANAGED | own_labels,
        "annotations": annotations,
        "finalizers": given.get("finalizers"),
    }
    manifest = new_manifest(resolved.owner, kinds.VOLUME_CLAIM, metadata, spec=template.get("spec"))
    del manifest["metadata"]["ownerReferences"]  # The garbage collector is to delete no claim.
    return manifest
