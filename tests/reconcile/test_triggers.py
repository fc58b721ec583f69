import pytest

from grove.api import kinds
from grove.api.core import Builtin
from grove.api.meta import ObjectMeta
from grove.plan.reconcile.triggers import Trigger, by
from grove.runtime.objects import Priority, key_of
from grove.runtime.store import Store
from tests.support.harness import RECONCILERS
from tests.support.manifests import clique, group, pcs
from tests.support.simulation import Simulation


def service(version, **spec):
    return Builtin(ObjectMeta("web", "demo", "uid", str(version)), spec)


def test_replays_come_last_and_a_predicate_applies_to_real_updates_only():
    store, seen = Store(), []
    trigger = Trigger("service", store, by(key_of), lambda old, new: old.spec != new.spec)
    trigger.subscribe(lambda items: seen.append(items.priority))

    store.finish_list([service(1)], "1")
    store.watched(service(2))
    store.watched(service(3, size=2))
    store.resync()

    assert seen == [Priority.LOW, Priority.NORMAL, Priority.LOW]


def restarted(sim):
    """Returns a list that gets the reconciler and the key of each urgent work item from now on."""
    urgent, queues = [], sim.harness.restart().queues
    for short, name in RECONCILERS.items():

        def note(items, short=short):
            if items.priority is Priority.HIGH:
                urgent.extend((short, str(key).removeprefix("demo/")) for key in items.keys)

        for trigger in queues[name].reconciler.triggers():
            trigger.subscribe(note)
    return urgent


@pytest.fixture
def sim():
    manifest = pcs(clique("w", 2), groups=[group("g", "w")], replicas=3)
    return Simulation(manifest).settle()


def lose_a_pod(sim):
    sim.delete(kinds.POD, sim.pods()["app-1-g-0-w-1"].metadata.name)


def first_sets(sim):
    return sim.harness.queues[RECONCILERS["set"]].reconciler.initial_keys()


def test_after_a_restart_nothing_healthy_goes_first(sim):
    urgent = restarted(sim)

    sim.harness.run("set", sim.key)

    assert (first_sets(sim), urgent) == ([], [])


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_pod_lost_before_a_restart_is_replaced_and_released_first(sim, is_replaced):
    lose_a_pod(sim)
    if is_replaced:
        sim.settle(without="gang")
    urgent = restarted(sim)

    sim.harness.run("set", sim.key)

    expected = {("clique", "app-1-g-0-w"), ("members", "app-1-g[0]")}
    assert set(urgent) == expected | ({("gang", "app[1]")} if is_replaced else set())
    assert first_sets(sim) == [sim.key]


def test_a_pod_lost_before_its_set_is_published_brings_the_set_forward(sim):
    urgent = restarted(sim)

    lose_a_pod(sim)
    assert ("set", "app") in urgent

    urgent.clear()
    sim.harness.run("set", sim.key)
    assert ("clique", "app-1-g-0-w") in urgent
