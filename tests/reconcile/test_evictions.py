"""Which evictions a disruption budget grants, for instances and standalone pods alike."""

from collections import defaultdict

import pytest

from grove.api import kinds, labels
from grove.offline.driver import Refusal
from grove.plan.model.view import View
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.effects import Apply, Get, Outcome
from grove.plan.reconcile.evictions import Evictions
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Store
from tests.support.maintenance import LAPSE, NO_DIP, Site, instances, pods, role
from tests.support.manifests import budget, clique, group, pack, pcs
from tests.support.simulation import GRACE, Simulation


@pytest.fixture(params=[instances, pods])
def app(request):
    return request.param


def evict_each(site):
    """Evicts a pod of every unit while the operator does nothing. Returns how many went."""
    return [site.sim.evict(site.hostname(index)) for index in site.units()].count(None)


@pytest.mark.parametrize(
    ("size", "most", "granted"),
    [
        (4, 0, 0),
        (4, 1, 1),
        (4, 2, 2),
        (4, "49%", 1),
        (4, "50%", 2),
        (4, 9, 3),
        (1, 1, 0),
        (4, "100%", 4),
        (4, None, 4),
    ],
)
def test_a_budget_counts_units_and_keeps_the_last(app, size, most, granted):
    assert evict_each(Site(app(size, most))) == granted


def test_the_operators_default_applies_where_a_component_has_no_budget(app):
    default = {"defaultBudget": {"maxUnavailable": 1}}

    assert evict_each(Site(app(4, None), disruption=default)) == 1
    assert evict_each(Site(app(4, 2), disruption=default)) == 2


def test_a_refusal_says_why():
    site = Site(instances(3, 1))
    site.sim.evict("app-0-g-0-w-0")
    name = site.sim.pods()["app-0-g-1-w-0"].metadata.name

    assert site.sim.evict("app-0-g-1-w-0") == (
        f"evicting pod {name} would leave 1 of 3 whole replicas of PodCliqueScalingGroup app-0-g "
        "serving, and its disruptionBudget needs 2; Grove starts a substitute, after which the "
        "eviction can go on"
    )


def test_further_pods_of_an_instance_that_is_down_go_freely():
    site = Site(instances(3, 1))
    site.sim.unready("app-0-g-2-l-0")

    assert site.sim.evict("app-0-g-0-w-0")
    assert site.sim.evict("app-0-g-2-w-0") is None
    assert site.sim.evict("app-0-g-2-l-0") is None


def test_the_budget_comes_back_when_the_evicted_unit_serves_again(app):
    site = Site(app(3, 1))
    assert site.sim.evict(site.hostname(0)) is None

    assert (
        site.wait(1000).sim.harness.admit_eviction(key_of(site.units()[1][0]), dry_run=True).refusal
    )
    assert site.finish_loading().sim.evict(site.hostname(1)) is None


def test_a_dry_run_gives_the_same_answer_and_changes_nothing(app):
    for most, is_refused in (0, True), (1, False):
        site = Site(app(2, most))
        before = site.sim.changes

        verdict = site.sim.harness.admit_eviction(key_of(site.units()[0][0]), dry_run=True)

        assert bool(verdict.refusal) == is_refused
        assert site.sim.settle().changes == before


def test_a_grant_that_a_pod_disruption_budget_overrules_takes_nothing_down_and_lapses(app):
    site = Site(app(3, 1))
    before, other = site.sim.uids(), key_of(site.units()[1][0])

    assert site.sim.harness.admit_eviction(key_of(site.units()[0][0])).refusal is None
    assert site.wait(LAPSE - 1).sim.harness.admit_eviction(other, dry_run=True).refusal

    assert site.wait(1).sim.harness.admit_eviction(other, dry_run=True).refusal is None
    assert site.sim.uids() == before


def test_a_standby_decides_alike_without_having_reconciled(app):
    site = Site(app(3, 1))
    site.sim.restart()

    assert evict_each(site) == 1


def test_a_large_group_is_read_in_steps_before_any_eviction():
    def large(most):
        return Simulation(
            pcs(clique("w"), groups=[group("g", "w", replicas=101) | budget(most)])
        ).settle()

    evictions, unprotected = (Evictions(large(most).harness.context) for most in (1, None))

    assert [len(list(each.prepare())) for each in (evictions, evictions, unprotected)] == [1, 0, 0]


def test_of_two_replicas_that_decide_at_once_the_second_decides_again(app):
    site = Site(app(3, 1))
    harness = site.sim.harness
    steps = Evictions(harness.context).admit(key_of(site.units()[0][0]))
    while not isinstance(next(steps), Apply):
        pass

    assert harness.admit_eviction(key_of(site.units()[1][0])).refusal is None
    (write,) = steps.send(Outcome(stale=True)).writes

    with pytest.raises(StopIteration) as end:
        steps.send(Outcome(applied=[write]))
    assert "needs 2" in end.value.value.refusal


class Standby:
    """An operator replica whose watches have stopped. Only what it reads or writes is fresh."""

    def __init__(self, sim):
        self._leader, stores = sim.harness, defaultdict(Store)
        for kind, store in sim.harness.cluster.stores.items():
            for obj in store:
                stores[kind].watched(obj)
            stores[kind].resource_version = str(sim.changes)
        self._stores, view = stores, View(sim.environment, stores, Store(), Store())
        self._evictions = Evictions(Context(view, lambda: sim.now))

    def refuses(self, pod):
        steps, answer = self._evictions.admit(key_of(pod)), None
        try:
            while True:
                effect = steps.send(answer)
                answer = self._read(*effect) if isinstance(effect, Get) else self._write(effect)
        except StopIteration as end:
            return end.value.refusal is not None

    def _read(self, kind, key):
        if found := self._leader.cluster.stores[kind].get(key):
            self._stores[kind].remember(found)
        return found and found.metadata

    def _write(self, effect):
        (write,) = effect.writes
        self._leader.cluster.apply(write)
        self._read(write.kind, key_of(effect.owner))
        return Outcome(applied=[write])


def test_a_standby_that_has_missed_an_eviction_counts_it_for_as_long_as_it_matters(app):
    site = Site(app(3, 1))
    standby = Standby(site.sim)
    site.sim.evict(site.hostname(0))

    assert standby.refuses(site.wait(3600).units()[1][0])


@pytest.mark.parametrize("trouble", ["unready", "lose"])
def test_a_standby_that_has_missed_a_recovery_lets_no_pod_go_freely(app, trouble):
    site = Site(app(3, 1))
    getattr(site.sim, trouble)(hostname := site.hostname(0))
    standby = Standby(site.sim)
    site.finish_loading().sim.heal(hostname).settle().evict(site.hostname(1))

    assert standby.refuses(site.units()[0][0])


def test_a_standby_that_has_missed_a_move_protects_the_new_unit(app):
    site = Site(app(1, 0))
    standby = Standby(site.sim)

    assert standby.refuses(site.drain(site.node(0)).units()[1][0])


def test_a_standby_does_not_count_both_a_pod_and_its_substitute():
    site = Site(pods(3, 1))
    site.sim.evict(site.hostname(0))
    site.wait(GRACE).sim.drain(site.node(1))
    standby = Standby(site.settle().sim.heal("app-0-g-3"))

    assert standby.refuses(site.settle().units()[2][0])


def test_a_grant_that_cannot_be_stored_is_no_grant(app):
    site = Site(app(3, 1))

    def refuse(write):
        raise Refusal("forbidden")

    site.sim.admit = refuse

    assert "try again" in site.sim.evict(site.hostname(0))


def test_a_grant_stays_while_its_unit_is_down_for_replicas_whose_caches_lag(app):
    site = Site(app(3, 1))
    kind = kinds.GROUP if app is instances else kinds.CLIQUE
    site.sim.evict(site.hostname(0))

    assert labels.DISRUPTIONS in site.wait(1000).sim.get(kind, "app-0-g").metadata.annotations
    site.finish_loading()
    assert labels.DISRUPTIONS not in site.sim.get(kind, "app-0-g").metadata.annotations


def test_retries_of_a_refused_eviction_write_rarely(app):
    site = Site(app(1, 0)).leave_free()
    site.sim.evict(site.hostname(0))
    start = len(site.sim.settle().writes)

    for _ in range(12):
        assert site.wait(5).sim.evict(site.hostname(0))

    assert len(site.sim.writes[start:]) == 2


def test_other_pods_are_not_protected():
    sim = Simulation(pcs(clique("a") | budget(0), clique("b"))).settle()

    assert sim.harness.admit_eviction(Key("demo", "app-0-a-other")).set_key is None
    assert sim.evict("app-0-b-0") is None
    assert sim.evict("app-0-a-0")


def test_pods_that_their_clique_has_yet_to_adopt_are_protected():
    sim = Simulation(pcs(clique("a", 2) | budget(0))).settle()
    sim.patch(
        kinds.POD, sim.pods()["app-0-a-0"].metadata.name, {"metadata": {"ownerReferences": None}}
    )

    assert sim.evict("app-0-a-0")


@pytest.mark.parametrize("kind", [kinds.CLIQUE, kinds.GROUP], ids=lambda kind: kind.kind)
def test_instances_are_protected_while_they_await_adoption(kind):
    site = Site(instances(2, 0))
    for name in site.sim.names(kind):
        site.sim.patch(kind, name, {"metadata": {"ownerReferences": None}})

    assert "yet to adopt" in site.sim.evict(site.hostname(0))
    assert site.sim.wait(3600).evict(site.hostname(0)) is None


@pytest.mark.parametrize("fields", [{}, pack("rack")], ids=["gang termination", "move"])
def test_grove_takes_no_more_pods_because_an_eviction_left_a_clique_below_its_minimum(fields):
    site = Site(pcs(role("g", 3) | budget(1) | fields, terminationDelay="10m"))
    site.leave_free(*(site.in_another_rack(4) if fields else ()))

    site.sim.drain(site.node(0))

    assert site.wait(GRACE).wait(3600).census.fewest_serving("g") == 2
    assert site.sim.says("MinAvailableBreached", kinds.CLIQUE, "app-0-g") == ("Unknown", "Evicted")
    site.sim.unready(site.hostname(1), site.hostname(2))
    assert site.settle().sim.says("MinAvailableBreached", kinds.CLIQUE, "app-0-g")[1] != "Evicted"


def test_each_set_replica_has_its_own_budget():
    sim = Simulation(pcs(clique("a", 2) | budget(1), replicas=2)).settle()

    assert [name for name in sim.pods() if sim.evict(name)] == ["app-0-a-1", "app-1-a-1"]


def test_units_that_have_never_had_nodes_do_not_use_up_the_budget(app):
    site = Site(app(3, 1)).leave_free()
    site.sim.scale(kinds.GROUP if app is instances else kinds.CLIQUE, "app-0-g", 6).settle()

    assert [site.sim.evict(site.hostname(index)) for index in range(3)].count(None) == 1


def test_a_scale_in_that_has_yet_to_happen_counts(app):
    site = Site(app(4, 1))
    site.sim.scale(kinds.GROUP if app is instances else kinds.CLIQUE, "app-0-g", 2)

    # The scale-in may take any two, before a granted eviction is carried out.
    verdicts = [site.sim.harness.admit_eviction(key_of(own[0])) for own in site.units().values()]
    assert [verdict.refusal for verdict in verdicts].count(None) == 1


# One count for failures, updates and drains.


def test_a_failure_uses_up_the_budget(app):
    site = Site(app(3, 1))
    site.sim.crash(site.hostname(0))

    assert site.sim.evict(site.hostname(1))


def test_an_update_uses_up_the_budget_from_before_it_deletes_a_pod(app):
    site = Site(app(3, 1))
    before = site.sim.uids()
    site.sim.apply(app(3, 1, "2")).settle(without="rollout").run("rollout", 0)

    assert site.sim.uids() == before
    assert site.sim.evict(site.hostname(1))
    assert site.wait(GRACE).sim.evict(site.hostname(2))
    assert site.census.fewest_serving("g") == 2


def test_an_update_waits_for_an_eviction_from_when_it_is_granted(app):
    site = Site(app(3, 1))
    before = site.sim.uids()
    site.sim.harness.admit_eviction(key_of(site.units()[2][0]))

    assert site.sim.apply(app(3, 1, "2")).settle().uids() == before
    assert site.wait(LAPSE).sim.uids() != before


def test_an_extra_unit_goes_freely_unless_it_stands_in_for_one_that_is_down(app):
    site = Site(app(1, 0, pace=NO_DIP))
    site.sim.apply(app(1, 0, "2", pace=NO_DIP)).settle()
    site.sim.apply(app(1, 0, "2", pace=NO_DIP, strategy={"paused": True}))
    extra = key_of(site.finish_loading().units()[1][0])

    assert site.sim.harness.admit_eviction(extra, dry_run=True).refusal is None
    assert site.sim.unready(site.hostname(0)).settle().evict(site.hostname(1))


def test_under_all_components_a_revision_keeps_a_unit_of_each():
    def app(tag, other):
        cliques = role("p", 2, other, minAvailable=1) | budget(1), role("d", 1, tag)
        groups, strategy = [group("g", "d", replicas=2) | budget(1)], {"type": "Coherent"}
        return pcs(*cliques, groups=groups, strategy=strategy | {"updateScope": "AllComponents"})

    site = Site(app("1", "1"))
    site.sim.apply(app("2", "broken"))
    (node,) = site.finish_loading().sim.nodes("app-0-g-1-")

    assert node not in site.drain(node).sim.nodes()
    assert all({"p", "g"} in roles.values() for roles in site.census.revisions)


# An instance that loses a rank.


def test_an_instance_that_loses_a_rank_is_replaced_whole_off_the_node():
    site = Site(instances(3, 1))
    before, node = site.sim.uids(), site.node(1)

    site.drain(node).finish_loading()

    assert site.sim.replaced_since(before) == ["app-0-g-1-l-0", "app-0-g-1-w-0"]
    assert node not in site.sim.nodes()
    assert len(site.sim.domains("sandbox.grove.io/rack", "app-0-g-1-")) == 1
    assert site.census.fewest_serving("g") == 2


def test_it_is_replaced_whole_although_the_operator_was_down_meanwhile():
    site = Site(instances(3, 1))
    before, name = site.sim.uids(), site.units()[1][-1].metadata.name
    site.sim.evict(site.hostname(1))

    site.sim.remove(kinds.POD, name).wait(1000).restart().settle()

    assert site.sim.replaced_since(before) == ["app-0-g-1-l-0", "app-0-g-1-w-0"]
    assert site.sim.moves == [f"Moving replica 1 of app-0-g: pod {name} was evicted"]


@pytest.mark.parametrize(("most", "replaced"), [(1, 2), (None, 1)])
def test_without_the_webhook_only_a_budget_has_it_replaced_whole(most, replaced):
    site = Site(instances(3, most))
    before = site.sim.uids()

    site.sim.harness.cluster.evict(site.units()[1][-1])

    assert len(site.sim.settle().replaced_since(before)) == replaced


def test_an_instance_that_looks_ready_again_is_replaced_once_the_budget_allows():
    site = Site(instances(3, 1))
    before = site.sim.uids()
    site.sim.evict(site.hostname(1))
    site.sim.starts = lambda pod: True
    site.sim.settle(without="disruption").unready("app-0-g-2-w-0")

    assert site.wait(10 * LAPSE).sim.replaced_since(before) == ["app-0-g-1-w-0"]

    site.sim.heal("app-0-g-2-w-0").settle()
    assert site.sim.replaced_since(before) == ["app-0-g-1-l-0", "app-0-g-1-w-0"]


def test_an_instance_with_spare_ranks_is_one_unit_too():
    members = clique("l"), clique("w", 3, minAvailable=2)
    sim = Simulation(pcs(*members, groups=[group("g", "l", "w", replicas=2) | budget(1)])).settle()
    before = sim.uids()

    assert sim.evict("app-0-g-0-w-2") is None
    assert sim.evict("app-0-g-1-w-2")
    assert set(sim.uids("app-0-g-0-")) <= set(sim.settle().replaced_since(before))


def test_the_workers_of_a_retired_instance_outlast_its_leader():
    site = Site(instances(1, 0, spec={"terminationGracePeriodSeconds": GRACE}))
    site.sim.evict("app-0-g-0-w-0")
    site.datacenter.lingering = True
    site.finish_loading()

    assert "finished its requests" in site.sim.evict("app-0-g-0-w-0")

    site.datacenter.lingering = False
    assert list(site.sim.settle().pods()) == ["app-0-g-1-l-0", "app-0-g-1-w-0"]
