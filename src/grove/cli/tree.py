"""Draws a set as a tree of its gangs, cliques and pods."""

from rich.text import Text
from rich.tree import Tree

from grove.api import labels
from grove.api.core import Pod, by_index
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet
from grove.api.podgang import PodGang
from grove.api.text import printable
from grove.plan.blueprint import Replica, group_replica_of
from grove.plan.status.conditions import AVAILABLE, PROGRESSING
from grove.plan.status.progress import Reason
from grove.reconcilers.cache import Cache
from grove.runtime.objects import Key, key_of

_MAX_REPLICAS = 8
_MAX_PODS = 16


def set_tree(pcs: PodCliqueSet, cache: Cache) -> Tree:
    available = pcs.status.says(AVAILABLE)
    label = _line(
        f"PodCliqueSet {key_of(pcs)}",
        "Available" if available else "Not available",
        good=available,
        note=f"{pcs.status.available_replicas}/{pcs.spec.replicas} replicas",
    )
    progress = pcs.status.condition(PROGRESSING)
    if progress is not None and progress.reason != Reason.COMPLETE:
        label.append(f"\n{progress.reason}: {printable(progress.message)}", "yellow")

    tree = Tree(label, guide_style="dim")
    for number in range(min(pcs.spec.replicas, _MAX_REPLICAS)):
        gangs = cache.gangs_in[Replica(*key_of(pcs), number)]
        for gang in sorted(gangs, key=lambda each: group_replica_of(each) or ()):
            _add_gang(tree, gang, cache)
    _add_rest(tree, pcs.spec.replicas - _MAX_REPLICAS, "replicas")
    return tree


def _add_gang(tree: Tree, gang: PodGang, cache: Cache) -> None:
    phase = gang.status.phase
    kind = "scaled" if labels.GROUP in gang.metadata.labels else "base"
    branch = tree.add(
        _line(f"gang {gang.metadata.name}", phase, good=phase == "Running", note=kind)
    )
    for podgroup in gang.spec.podgroups:
        if clique := cache.cliques.get(Key(gang.metadata.namespace, podgroup.name)):
            _add_clique(branch, clique, cache.pods_of(clique))


def _add_clique(tree: Tree, clique: PodClique, pods: list[Pod]) -> None:
    live = by_index(pod for pod in pods if pod.live)
    ready, wanted = sum(pod.ready for pod in live), clique.spec.replicas
    state = f"{ready}/{wanted} ready"
    branch = tree.add(_line(f"clique {clique.metadata.name}", state, good=ready == wanted))
    for pod in live[:_MAX_PODS]:
        state = "Ready" if pod.ready else "Gated" if pod.spec.scheduling_gates else pod.status.phase
        node = pod.spec.node_name and f"on {pod.spec.node_name}"
        branch.add(_line(f"pod {pod.metadata.name}", state, good=pod.ready, note=node))
    _add_rest(branch, len(live) - _MAX_PODS, "pods")


def _add_rest(tree: Tree, hidden: int, noun: str) -> None:
    if hidden > 0:
        tree.add(Text(f"and {hidden} more {noun}", "dim"))


def _line(subject: str, state: str, *, good: bool, note: str = "") -> Text:
    line = Text.assemble(subject, "  ", (printable(state), "green" if good else "yellow"))
    return line.append(f"  {note}", "dim") if note else line
