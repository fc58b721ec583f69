"""Builds the first revision of a set that is already running, from its objects.

That is a set that Go Grove was running, or one whose revisions were lost. The revision records the
hashes and gang names that are in use, so that nothing is renamed or restarted."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from grove.api import labels, names
from grove.api.base import Manifest
from grove.api.meta import is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet, Revision, RevisionData
from grove.api.podgang import PodGang
from grove.plan.core.canonical import canonical
from grove.plan.core.conditions import PROGRESSING
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.plan.core.pod_specs import CONTAINER_LISTS
from grove.plan.model import revisions, versions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.location import location_of
from grove.plan.model.replicas import PodsOf
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.versions import TemplateVersion

MOST_ADOPTED_NAMES = 2000
"""The names must fit into a revision. Pods of further gangs move to gangs with the usual names."""


def default_scheduler_in_use(pcs: PodCliqueSet, pod_gangs: Iterable[PodGang]) -> str | None:
    """The scheduler of the cliques that name none, read from the PodGangs labelled for the set."""
    name, template = pcs.metadata.name, pcs.spec.template
    parents = {c: names.child(name, 0, g.name) for c, g in template.groups_by_member().items()}
    defaulted = {
        names.child(parents.get(clique.name, name), 0, clique.name)
        for clique in template.cliques
        if not clique.spec.pod_spec.get("schedulerName")
    }
    for pod_gang in pod_gangs:
        metadata = pod_gang.metadata
        inherited = metadata.controller is None or metadata.controlled_by(pcs.metadata)
        if inherited and any(group.name in defaulted for group in pod_gang.spec.podgroups):
            return metadata.labels.get(labels.SCHEDULER)
    return None


def schedulers_in_use(cliques: Iterable[PodClique], pods_of: PodsOf) -> dict[str, str]:
    """By the name of each clique's template, the scheduler that has bound one of its pods."""
    found = {}
    for clique in cliques:
        parent = group_replica_of(clique) or set_replica_of(clique)
        bound = next((pod for pod in pods_of(clique) if pod.live and pod.scheduled), None)
        if parent and bound and bound.spec.scheduler_name:
            name = parent.template_name(clique.metadata.name)
            found[name] = bound.spec.scheduler_name
    return found


def are_obsolete(pcs: PodCliqueSet, history: Iterable[Revision]) -> bool:
    """Whether Go Grove has run the set since these revisions, and has given it other hashes.

    Grove's own `observedGeneration` is never ahead of that of its condition Progressing.
    """
    status, progress = pcs.status, pcs.status.condition(PROGRESSING)
    if (status.observed_generation or 0) <= ((progress and progress.observed_generation) or 0):
        return False
    return all(r.data.generation_hash != status.current_generation_hash for r in history)


def inherited_revision(
    pcs: PodCliqueSet, accepted: AcceptedTemplate, cliques: Sequence[PodClique], pods_of: PodsOf
) -> RevisionData:
    """Describes what is running. `cliques` are those that are labelled for the set."""
    fresh = revisions.describe(accepted, [])
    resolved = ResolvedSet.of(pcs, fresh)
    cliques = [clique for clique in cliques if not clique.metadata.terminating]
    hashes, all_known = dict(fresh.pod_template_hashes), True
    aliases: dict[str, dict[str, str]] = {}
    for template, found in _current_hashes(pcs, resolved, cliques).items():
        all_known &= bool(found)
        hashes[template], *others = found or [hashes[template]]
        aliases |= {template: dict.fromkeys(others, hashes[template])} if others else {}
    # Keep the generation hash: clients compare it with those in groups' and cliques' statuses.
    generation = pcs.status.current_generation_hash if all_known and cliques else None
    return fresh.model_copy(
        update={
            "pod_template_hashes": hashes,
            "generation_hash": generation or revisions.generation_hash_of(hashes),
            "aliases": aliases,
            "gang_names": _gang_names(resolved, cliques, pods_of),
        }
    )


def _current_hashes(
    pcs: PodCliqueSet, resolved: ResolvedSet, cliques: Iterable[PodClique]
) -> dict[str, list[str]]:
    """For each template that has cliques, the hashes of those that match it, most common first.

    If Go Grove's status says that it has carried out this very spec, every clique matches: no
    difference in how Go Grove builds a clique may cost a restart. Otherwise the content decides.
    """
    status = pcs.status
    is_settled = status.observed_generation == pcs.metadata.generation
    is_settled &= not is_open(status.update_progress) and status.settled_generation_hash is None
    found: dict[str, Counter[str]] = defaultdict(Counter)
    matches: dict[tuple[str, str], bool] = {}
    for clique in cliques:
        template, version = resolved.template_of(clique), versions.version_as_found(clique)
        if template is None or not version.hash:
            continue
        key = template.name, version.hash
        if key not in matches:
            wanted = versions.version_in_revision(resolved.revision, template.name)
            matches[key] = is_settled or _matches(wanted, version)
        found[template.name][version.hash] += matches[key]
    return {template: _most_common_first(+counts) for template, counts in found.items()}


def _matches(wanted: TemplateVersion, found: TemplateVersion) -> bool:
    same_spec = _as_written(wanted.pod_spec) == _as_written(found.pod_spec)
    return same_spec and not any(versions.version_differences(wanted, found))


def _as_written(pod_spec: Manifest) -> Any:
    """A pod spec without what an operator adds, and the field whose edits Go Grove overlooks."""
    spec = canonical(pod_spec) | {"resourceClaims": None, "priorityClassName": None}
    for container in (c for key in CONTAINER_LISTS for c in spec.get(key, ())):
        env = container.get("env", ())
        container["env"] = [v for v in env if not v.get("name", "").startswith("GROVE_PCSG_")]
        container.get("resources", {}).pop("claims", None)
    return canonical(spec)


def _gang_names(
    resolved: ResolvedSet, cliques: Iterable[PodClique], pods_of: PodsOf
) -> dict[str, str]:
    """Gives each gang the name that most of its pods have, unless that is another gang's name."""
    if len(resolved.accepted.by_scheduler) > 1:
        return {}
    votes: dict[tuple[bool, str], Counter[str]] = defaultdict(Counter)
    for clique in cliques:
        if location := location_of(resolved, clique):
            voters = [pod.metadata for pod in pods_of(clique) if pod.live] or [clique.metadata]
            gangs = filter(None, (voter.labels.get(labels.GANG) for voter in voters))
            votes[location.scaled, location.gang_name].update(gangs)
    groups = "|".join(re.escape(group.name) for group in resolved.groups)
    usual = re.compile(rf"{re.escape(resolved.name)}-[0-9]+(-({groups})-[0-9]+)?")
    adopted: dict[str, str] = {}
    for (_, gang), counts in sorted(votes.items()):  # Base gangs choose first.
        free = (name for name in _most_common_first(counts) if name not in adopted)
        name = next((name for name in free if name == gang or not usual.fullmatch(name)), gang)
        adopted[name] = gang
    renamed = [(gang, name) for name, gang in adopted.items() if name != gang]
    return dict(renamed[:MOST_ADOPTED_NAMES])


def _most_common_first(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda name: (-counts[name], name))
