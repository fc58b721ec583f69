"""Held gangs that preempt lower priorities, and gangs for which room is kept."""

import random
from dataclasses import replace

import pytest

from grove.api import kinds, labels
from grove.offline.driver import Refusal
from grove.plan.core.writes import Delete, Update
from grove.plan.placement.pod_tree import own_affinity
from grove.plan.placement.requirements import requirements_of
from tests.plan.test_node_usage import device_class, resource_slice, without_listed_gpus
from tests.plan.test_placement import TIMEOUT, full, workers
from tests.support.datacenter import Datacenter
from tests.support.manifests import GANG_SCHEDULING, RACK, budget, clique, gpus, group, pack, pcs
from tests.support.simulation import GRACE

MINUTE = 60


def engine(name, priority=0, *, pods=2, size=8, count=1, within="rack", **spec):
    member = clique("w", pods, podSpec=gpus(size) | {"priority": priority} | spec)
    instances = group("g", "w", replicas=count) | (pack(within) if within else {})
    return pcs(member, name=name, groups=[instances])


def run_on(site, name, nodes, priority=0, *, size=8, **spec):
    """One instance, with a pod on each of these nodes. It is a second older than the next."""
    refuses = site.refuses
    site.refuses = lambda pod, node: node != nodes[pod.index]
    app = site.add(engine(name, priority, pods=len(nodes), size=size, within=None, **spec))
    site.settle().wait(1).refuses = refuses
    assert app.nodes() == list(nodes)
    return app


def nodes(*numbers):
    return [f"rack{number // 4}-node{number % 4}" for number in numbers]


def broken(site, before):
    """The sets that have lost a pod."""
    return sorted(app.name for app in site.sets if app.replaced_since(before.get(app.name, {})))


def uids(site):
    return {app.name: app.uids() for app in site.sets}


def reason(app):
    return app.get(kinds.GANG, f"{app.name}-0").status.shortfall.reason


def deletions(site):
    return [w for w in site.harness.writes if isinstance(w, Delete) and w.kind == kinds.POD]


def test_a_gang_displaces_one_instance_where_the_first_nodes_would_cost_two():
    site = Datacenter(8)
    places = {"a": (0, 4), "b": (1, 5), "c": (2, 3), "d": (6,), "e": (7,)}
    low = {name: run_on(site, name, nodes(*numbers)) for name, numbers in places.items()}
    before, high = uids(site), site.add(engine("high", 9))

    site.settle()

    assert (broken(site, before), sorted(high.nodes())) == (["c"], nodes(2, 3))
    assert (len(site.preempted), deletions(site)) == (2, [])
    assert high.events("Preempting") == ["gang high-0 preempts instance c-0-g-0"]
    assert high.events("Preempted") == ["gang high-0 of priority 9 preempts instance c-0-g-0"]
    assert low["c"].progress().startswith("WaitingForRoom")
    assert not any(
        requirements_of(p.spec).filter.terms for p in map(_as_made, high.pods().values())
    )


def _as_made(pod):
    return replace(pod, spec=replace(pod.spec, affinity=own_affinity(pod)))


def test_unlike_pods_of_a_gang_share_one_victim():
    site = Datacenter(4)
    for name, numbers in {"a": (0,), "b": (1,), "c": (2, 3)}.items():
        run_on(site, name, nodes(*numbers))
    roles = (clique(n, podSpec=gpus(size) | {"priority": 9}) for n, size in (("l", 7), ("w", 8)))
    before, _ = uids(site), site.add(pcs(*roles, name="high"))

    assert broken(site.settle(), before) == ["c"]


@pytest.mark.parametrize("cheap", "abc")
@pytest.mark.parametrize("why", ["does not serve", "lower priority"])
def test_the_cheapest_victim_goes(why, cheap):
    site = Datacenter(3)
    for number, name in enumerate("abc"):
        app = run_on(site, name, nodes(number), 1 if (name, why[0]) == (cheap, "l") else 2)
        if (name, why[0]) == (cheap, "d"):
            app.unready(*app.pods()).settle()
    before, _ = uids(site), site.add(engine("high", 9, pods=1))

    assert broken(site.settle(), before) == [cheap]


def test_a_scaled_gang_goes_before_its_sets_minimum():
    site = Datacenter(4)
    low = site.add(engine("low", count=2))
    before = low.settle().uids()

    site.add(engine("high", 9)).settle()

    assert low.replaced_since(before) == ["low-0-g-1-w-0", "low-0-g-1-w-1"]


def test_a_middle_priority_is_spared_while_lower_ones_are_enough():
    """Its replacement would preempt those next."""
    site = Datacenter(4)
    run_on(site, "middle", nodes(0, 1), 5), run_on(site, "a", nodes(2)), run_on(site, "b", nodes(3))
    before, _ = uids(site), site.add(engine("high", 9))

    assert broken(site.settle(), before) == ["a", "b"]


@pytest.mark.parametrize(
    "high",
    [engine("high", 9, pods=3), engine("high", 9, preemptionPolicy="Never"), engine("high", 1)],
    ids=["too large", "never", "equal"],
)
def test_nothing_is_preempted_for_a_gang_that_may_not_or_would_not_fit(high):
    site = Datacenter(4, taken=dict.fromkeys(nodes(2, 3), 8))
    run_on(site, "low", nodes(0, 1), 1)
    before, app = uids(site), site.add(high)

    site.settle().wait(TIMEOUT).settle()

    assert (broken(site, before), app.released(), reason(app)) == ([], [], "NoCapacity")


@pytest.mark.parametrize("other", [0, 4], ids=["alone", "beside an older pod"])
def test_an_update_that_raises_the_priority_takes_nothing_from_its_own_set(other):
    """Asked for the older pod's room, the scheduler would evict the set's younger one."""

    def version(priority):
        manifest = engine("app", priority, pods=1, size=8 - other)
        pace = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        manifest["spec"]["template"]["podCliqueScalingGroups"][0] |= pace
        return manifest

    site = Datacenter(1).run_other("older", "rack0-node0", other, age=60)
    app = site.add(version(0))
    before = app.settle().uids()

    app.apply(version(9)).settle()

    assert (app.replaced_since(before), len(app.gated())) == ([], 1)


def shared_nodes(config=GANG_SCHEDULING, within=None):
    """On each node the scheduler would take the youngest pod, and so break `b` and `c`."""
    site = Datacenter(2, config=config)
    for name, numbers in {"a": (0, 1), "b": (0,), "c": (1,)}.items():
        run_on(site, name, nodes(*numbers), size=4)
    return site, uids(site), site.add(engine("high", 9, size=4, within=within))


def test_on_shared_nodes_grove_deletes_the_victim_that_the_scheduler_would_spare():
    site, before, high = shared_nodes()
    site.lingering = True

    site.settle()
    assert (len(high.gated()), reason(high), len(deletions(site))) == (2, "AwaitingTermination", 2)

    site.lingering = False
    site.settle()
    assert (broken(site, before), all(high.nodes()), site.preempted) == (["a"], True, [])


@pytest.mark.parametrize("later", [0, 10])
@pytest.mark.parametrize("ended", [False, True], ids=["terminating", "ended"])
def test_after_a_restart_there_is_no_second_round_and_the_victim_does_not_return(ended, later):
    site, before, high = shared_nodes()
    site.lingering = True
    site.settle().wait(later).restart().lingering = not ended

    site.settle(without="gang high").settle().wait(5).settle().lingering = False
    site.settle()

    assert (broken(site, before), all(high.nodes())) == (["a"], True)
    assert (len(deletions(site)), site.preempted) == (2, [])


@pytest.mark.parametrize("lingering", [False, True])
def test_a_victim_that_grove_does_not_place_is_held_and_does_not_take_the_room_back(lingering):
    """The scheduler would spare `broken` each time, for its priority."""
    site = Datacenter(1, config={})
    run_on(site, "serving", nodes(0), size=4)
    victim = run_on(site, "broken", nodes(0), 5, size=4, preemptionPolicy="Never")
    before, site.lingering = uids(site.settle()), lingering
    victim.starts = lambda pod: False
    victim.unready(*victim.pods()).settle()

    high = site.add(engine("high", 9, pods=1, size=4)).settle()
    site.lingering = False
    site.settle()

    assert (broken(site, before), high.nodes(), len(deletions(site))) == (["broken"], nodes(0), 1)
    assert site.preempted == []


def test_a_gang_stays_gated_while_the_deletion_of_its_victims_is_refused():
    site, before, high = shared_nodes()

    def admit(write):
        if isinstance(write, Delete):
            raise Refusal("a policy denies it")
        return write

    high.admit = admit
    site.settle(without="node").wait(30).settle()
    assert (broken(site, before), high.released(), high.events("Preempted")) == ([], [], [])

    high.admit = lambda write: write
    assert (broken(site.wait(30).settle(), before), all(high.nodes())) == (["a"], True)


def test_a_victim_does_not_take_its_room_back_while_the_deletion_of_another_fails():
    site, before, high = shared_nodes(config={}, within="rack")

    def admit(write):
        if isinstance(write, Delete) and deletions(site):
            raise Refusal("a policy denies it")
        return write

    high.admit = admit
    site.settle().wait(5).settle()
    assert (len(deletions(site)), len(site.sets[0].gated())) == (1, 1)

    high.admit = lambda write: write
    site.wait(30).settle()
    assert (broken(site, before), all(high.nodes()), site.preempted) == (["a"], True, [])


def test_no_victim_is_deleted_before_its_gang_is_held():
    site, before, high = shared_nodes()

    def admit(write):
        if isinstance(write, Update) and labels.HELD in str(write.patch):
            raise Refusal("a policy denies it")
        return write

    high.admit = admit
    assert broken(site.settle().wait(5).settle(), before) == []

    high.admit = lambda write: write
    assert (broken(site.wait(30).settle(), before), all(high.nodes())) == (["a"], True)


def test_a_released_preemptor_outlasts_a_long_grace_period_and_a_restart():
    site = Datacenter(4)
    for name, numbers in {"a": (0, 1), "b": (2, 3)}.items():
        run_on(site, name, nodes(*numbers), terminationGracePeriodSeconds=3 * TIMEOUT)
    site.lingering, before, high = True, uids(site), site.add(engine("high", 9))
    released = high.settle().uids()

    site.wait(2 * TIMEOUT).restart().settle().wait(5).settle().lingering = False
    site.settle()

    assert (broken(site, before), high.uids(), all(high.nodes())) == (["a"], released, True)
    assert len(site.preempted) == 2


def test_two_gangs_that_need_half_an_instance_each_share_it():
    site = Datacenter(4)
    run_on(site, "a", nodes(0, 2)), run_on(site, "b", nodes(1, 3))
    before, highs = uids(site), [site.add(engine(name, 9, pods=1)) for name in ("x", "y")]

    site.settle()

    assert (len(broken(site, before)), [all(high.nodes()) for high in highs]) == (1, [True, True])


def test_other_workloads_pods_are_left_to_the_scheduler_and_a_budget_is_broken_last():
    site = Datacenter(2).run_other("kept", "rack0-node0", 8).protect("kept")
    site.run_other("other", "rack0-node1", 8, priority=5)

    first = site.add(engine("first", 9, pods=1)).settle()
    assert [pod.metadata.name for pod in site.preempted] == ["other"]
    assert first.events("Preempting") == ["gang first-0 preempts 1 pod of other workloads"]

    assert site.add(engine("second", 9, pods=1)).settle().nodes() == ["rack0-node0"]


def two_units(name, priority, most, *, standalone):
    member = clique("w", 2 if standalone else 1, podSpec=gpus(8) | {"priority": priority})
    if standalone:
        member["spec"]["minAvailable"] = 1
        return pcs(member | budget(most), name=name)
    return pcs(member, name=name, groups=[group("g", "w", replicas=2) | budget(most)])


@pytest.mark.parametrize("standalone", [False, True], ids=["instances", "pods"])
@pytest.mark.parametrize(
    ("first", "second", "needed", "lost"),
    [
        ((0, 0), (0, None), 2, [0, 2]),
        ((0, None), (0, 0), 2, [2, 0]),
        ((0, 1), (0, 1), 2, [1, 1]),
        ((0, 0), (0, None), 3, [1, 2]),
        ((0, 0), (1, None), 2, [2, 0]),
    ],
    ids=str,
)
def test_within_a_priority_a_budget_of_units_is_broken_last(
    first, second, needed, lost, standalone
):
    site = Datacenter(4)
    site.add(two_units("first", *first, standalone=standalone))
    site.add(two_units("second", *second, standalone=standalone))
    before, victims = uids(site.settle()), list(site.sets)

    high = site.add(engine("high", 9, pods=needed)).settle()

    assert all(high.nodes())
    assert [len(app.replaced_since(before[app.name])) for app in victims] == lost


def test_a_preemptor_on_dra_gpus_has_grove_delete_its_victims_and_takes_no_others():
    site = without_listed_gpus(3).run_other("other", "rack0-node0", 8, priority=-1)
    site.harness.cluster.create(kinds.DEVICE_CLASS, device_class())
    for node in site.nodes:
        site.harness.cluster.create(kinds.RESOURCE_SLICE, resource_slice(node))
    run_on(site, "low", nodes(1, 2))

    site.lingering, site.preempt_for = True, lambda pod: None

    high = site.add(engine("high", 9)).settle()
    assert (len(deletions(site)), high.gated()) == (2, [])

    site.lingering = False
    assert sorted(high.settle().nodes()) == nodes(1, 2)


def test_a_gang_that_the_scheduler_never_binds_does_not_go_on_preempting():
    site = Datacenter(2)
    low = run_on(site, "low", nodes(0, 1))
    site.refuses = lambda pod, node: pod.spec.hostname == "high-0-g-0-w-1"
    high = site.add(engine("high", 9))

    for _ in range(24):
        site.settle().wait(TIMEOUT)

    assert high.timeouts
    assert len(low.events("Preempted")) <= 4


@pytest.mark.parametrize("seed", range(16))
def test_in_any_order_and_with_restarts_a_preemption_succeeds_and_spares_all_that_it_can(seed):
    chance, site = random.Random(seed), Datacenter(4, config=GANG_SCHEDULING if seed % 2 else {})
    for name in "abcdefg":
        size = chance.choice([2, 4, 4, 8])
        if fitting := [node for node in site.nodes if site.free(node) >= size]:
            places = chance.sample(fitting, min(len(fitting), chance.choice([1, 2, 2])))
            run_on(site, name, places, chance.choice([0, 0, 0, 9]), size=size)
    size, count, before = chance.choice([4, 6, 8]), chance.choice([1, 2, 3]), uids(site)
    low = {a.name: list(a.pods().values()) for a in site.sets if not _priority_of(a)}
    free = {node: site.free(node) for node in site.nodes}

    def fits_without(names):
        gone = [pod for name in names for pod in low[name]]
        freed = {n: sum(_size_of(p) for p in gone if p.spec.node_name == n) for n in free}
        return sum((free[node] + freed[node]) // size for node in free) >= count

    high = site.add(engine("high", 9, pods=count, size=size))
    high.after_write = lambda write: site.restart() if chance.random() < 0.05 else None
    for site.lingering in True, True, False, False:
        site.settle(chance).wait(GRACE // 3)
    site.settle()

    lost = broken(site, before)
    assert all(high.nodes()) == fits_without(low)
    assert fits_without(lost) == fits_without(low)
    assert bool(lost) == (fits_without(low) and not fits_without([]))
    assert not any(fits_without(set(lost) - {spared}) for spared in lost)
    assert len(lost) <= 1 or not any(fits_without([name]) for name in low)


def _priority_of(app):
    return next(iter(app.pods().values())).spec.priority


def _size_of(pod):
    return pod.spec.containers[0].resources.limits["nvidia.com/gpu"]


def stream(site, lifetime, step):
    """Keeps two one-node sets waiting, and ends each after `lifetime`. Yields after each step."""
    started = {}
    for number in range(1000):
        for app in [app for app in started if started[app] and started[app] + lifetime <= number]:
            del started[app]
            app.delete(kinds.SET, app.name)
        if sum(since is None for since in started.values()) < 2:
            started[site.add(workers(1, f"small{number:03}"))] = None
        site.settle()
        started |= {app: number + 1e-9 for app in started if not started[app] and all(app.nodes())}
        yield list(started)
        site.wait(step)


@pytest.mark.parametrize("step", [MINUTE, 10 * MINUTE], ids=["short", "long"])
@pytest.mark.parametrize("spec", [{}, {"priority": 9, "preemptionPolicy": "Never"}], ids=str)
def test_a_stream_of_small_gangs_does_not_starve_a_large_one(spec, step):
    site = Datacenter(2)
    steps = stream(site, 2, step)
    next(steps), next(steps)
    large, said = site.add(workers(2, "large", spec=spec)), set()

    for _ in range(16):
        said |= {app.progress().partition("room: ")[2] for app in next(steps)}
        if all(large.nodes()):
            break

    assert all(large.nodes())
    assert (
        "the room that it could use is kept for gang large-0, which is ahead in the queue" in said
    )


def starving(site):
    """A large gang that has waited two minutes for the young pod on the first node."""
    site.run_other("young", "rack0-node0", 8)
    large = site.add(workers(len(site.nodes), "large"))
    site.settle().wait(2 * MINUTE).settle()
    return large


def test_room_is_not_kept_for_good_behind_a_pod_that_does_not_end():
    site = Datacenter(2)
    starving(site)
    small = site.add(workers(1, "small")).settle()
    assert reason(small) == "Queued"

    site.restart().settle().wait(7 * MINUTE).settle()
    assert reason(small) == "Queued"
    site.wait(2 * MINUTE).settle()
    assert all(small.nodes())


def test_room_is_kept_for_a_gang_that_will_preempt_the_rest():
    site = Datacenter(3).run_other("old", "rack0-node2", 8, priority=-1, age=86400)
    large = starving(site)
    small = site.add(workers(1, "small")).settle()
    assert (reason(small), site.preempted) == ("Queued", [])

    site.run_other("young", "rack0-node0", 0).settle()

    assert all(large.nodes())


def test_no_room_is_kept_for_a_gang_that_could_never_fit():
    site = Datacenter(2)
    site.add(workers(3, "huge")).settle().wait(2 * MINUTE)

    assert all(site.add(workers(1, "small")).settle().nodes())


def test_room_is_kept_in_one_domain_and_the_rest_is_used():
    site = Datacenter(8, taken=full(1) | dict.fromkeys(nodes(7), 0))
    site.run_other("young", "rack0-node0", 8)
    site.add(workers(4, "large", **pack("rack"))).settle().wait(2 * MINUTE)

    assert site.add(workers(1, "small", **pack("rack"))).settle().domains(RACK) == {"rack1"}


@pytest.mark.parametrize("repair", ["lost", "moved"])
def test_a_repair_takes_the_room_that_is_kept(repair):
    site = Datacenter(4)
    app = run_on(site, "app", nodes(1))
    site.run_other("young", "rack0-node0", 8)
    site.add(workers(3, "large")).settle().wait(2 * MINUTE)
    assert reason(site.add(workers(1, "small")).settle()) == "Queued"

    app.cordon("rack0-node1")
    site.run_other("young", "rack0-node0", 7)
    (app.lose if repair == "lost" else app.ask_to_move)(*app.pods()).settle()

    assert [node in nodes(2, 3) for node in app.nodes()] == [True]
    assert labels.SURGE not in next(iter(app.pods().values())).metadata.labels
