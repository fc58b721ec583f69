"""A set's revisions, and the edits that go back to one or restart pods."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from grove.api.base import Manifest
from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.api.revision import Revision
from grove.insight.edits import Change, template_changes
from grove.insight.snapshot import Snapshot
from grove.plan import restarts, revisions
from grove.plan.intent import Intent


class Chapter(NamedTuple):
    revision: Revision
    pods: int
    """The live ones that run it."""
    changes: list[Change] | None
    """Against the one before it that is still kept. None for the oldest."""


def chapters(snapshot: Snapshot) -> Iterator[Chapter]:
    """Oldest first."""
    running = Counter(
        snapshot.revision_of(clique, pod)
        for clique in snapshot.own_cliques.values()
        for pod in snapshot.pods_of(clique)
        if pod.live
    )
    before = None
    for revision in reversed(snapshot.history):
        template = revision.data.template
        changes = template_changes(before, template) if before else None
        yield Chapter(revision, running[revision.revision], changes)
        before = template


def is_asked_for(snapshot: Snapshot, revision: Revision) -> bool:
    """Whether the set's spec has its pod templates. The operator may not have seen that yet."""
    pcs, history = snapshot.pcs, [each.data for each in snapshot.history]
    template = restarts.effective_template(pcs.spec, history[0].template)
    asked = revisions.describe(Intent(pcs.metadata, template, ""), history)
    return asked.pod_template_hashes == revision.data.pod_template_hashes


def previous(snapshot: Snapshot) -> Revision | None:
    return next((each for each in snapshot.history if not is_asked_for(snapshot, each)), None)


def undoing(snapshot: Snapshot, stored: Manifest, target: Revision) -> Manifest:
    """The changes to the stored spec. Only what pods are built from goes back: sizes stay."""
    marks, template = restarts.marks_of(target.data.template), stored["spec"]["template"]
    then = restarts.without_marks(target.data.template)
    present = {clique["name"]: clique for clique in template["cliques"]}
    cliques = []
    # Without webhooks, the edit to take back may be one that added or removed a clique.
    for old in _in_order(then, list(present)):
        clique = present.get(old["name"], old)
        metadata = {key: old[key] for key in ("labels", "annotations") if key in old}
        rest = {k: v for k, v in clique.items() if k not in ("labels", "annotations")}
        spec = clique["spec"] | {"podSpec": old["spec"]["podSpec"]}
        cliques.append(rest | metadata | {"spec": spec})
    withdrawn = {
        *restarts.marks_of(snapshot.history[0].data.template),
        *snapshot.pcs.spec.restarted_at,
    }
    return {
        "template": {"cliques": cliques, "priorityClassName": then.priority_class_name},
        "restartedAt": (dict.fromkeys(sorted(withdrawn), "") | marks) or None,
    }


def _in_order(template: SetTemplate, names: list[str]) -> list[Manifest]:
    cliques = {clique.name: clique.manifest() for clique in template.cliques}
    return [cliques[name] for name in (names if sorted(names) == sorted(cliques) else cliques)]


def components_of(pcs: PodCliqueSet) -> dict[str, list[str]]:
    """What can be restarted, each with the cliques whose pods that replaces."""
    template = pcs.spec.template
    group_of = template.groups_by_member()
    cliques = {
        each.name: group_of[each.name].clique_names if each.name in group_of else [each.name]
        for each in template.cliques
    }
    return cliques | {each.name: each.clique_names for each in template.pod_clique_scaling_groups}


def restarting(cliques: Collection[str], now: datetime) -> Manifest:
    """The changes to the stored spec."""
    mark = now.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"restartedAt": dict.fromkeys(cliques, mark)}
