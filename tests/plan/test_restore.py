"""What a restored set learns from its objects, since it has no status."""

from dataclasses import replace

import pytest

from grove.api import kinds
from grove.plan.model import revisions
from grove.plan.recovery import restore
from tests.support.manifests import IN_ORDER, clique, group, pcs
from tests.support.simulation import Simulation
from tests.support.views import ENVIRONMENT, NOW, seconds, view


def served(web, worker, *, paused=False):
    cliques = clique("web", image=f"m:{web}"), clique("worker", image=f"m:{worker}")
    return pcs(*cliques, groups=[group("g", "worker")], strategy={"paused": paused})


@pytest.mark.parametrize(
    "edits",
    [[], [served(2, 3, paused=True)], [served(3, 1, paused=True), served(3, 3, paused=True)]],
    ids=["at rest", "one edit", "two edits"],
)
def test_with_no_record_the_settled_revision_is_the_oldest_in_use(edits):
    sim = Simulation(served(1, 1)).settle().apply(served(2, 1)).settle()
    for edit in edits:
        sim.apply(edit).settle()
    newest, *_ = revisions.history_of(sim.pcs.metadata, sim.all(kinds.REVISION))
    forgetful = replace(sim.resolved, settled_hash=None)

    found = restore.settled_hash(forgetful, newest, sim.all(kinds.CLIQUE), sim.pods_of)

    assert found == sim.pcs.status.settled_generation_hash
    assert (found == newest.data.generation_hash) == (not edits)


def test_only_orphans_are_adopted_and_only_those_that_an_edit_could_have_come_from():
    sim = Simulation(served(1, 1)).settle().apply(served(2, 1)).settle()
    owned = sim.all(kinds.REVISION)
    orphans = [
        each.model_copy(update={"metadata": replace(each.metadata, owner_references=())})
        for each in owned
    ]

    def adopted(manifest, found):
        writes = restore.adoptions(view(manifest, uid="new"), found, ENVIRONMENT)
        return [write.target.name for write in writes]

    assert adopted(served(3, 1), orphans) == ["app-rev-2", "app-rev-1"]
    assert adopted(served(3, 1), owned) == []
    assert adopted(pcs(clique("web"), clique("other")), orphans) == ["app-rev-2", "app-rev-1"]
    assert adopted(pcs(clique("web"), cliqueStartupType=IN_ORDER), orphans) == []


def test_it_waits_while_objects_keep_coming():
    objects = [view(pcs()), view(pcs(), creationTimestamp=NOW + seconds(4))]

    assert restore.awaits_objects_until(objects, NOW + seconds(6)) == NOW + seconds(9)
    assert restore.awaits_objects_until(objects, NOW + seconds(9)) is None
