"""What is broken and stuck in a required domain: when it moves, what it takes along, and where."""

import itertools
import random
from dataclasses import replace

import pytest

from grove.api import kinds, labels
from grove.backends.kai.objects import POD_GROUP
from grove.plan.core.pod_specs import PREFERRED, REQUIRED
from grove.plan.placement.pod_tree import Affinity, PlacementRecord, own_affinity, pinned
from grove.plan.placement.requirements import requirements_of
from grove.plan.reconcile import effects
from tests.support.datacenter import Datacenter
from tests.support.harness import RECONCILERS
from tests.support.manifests import (
    EVERY_SCHEDULER,
    GANG_SCHEDULING,
    HOST,
    IN_ORDER,
    RACK,
    ZONE,
    clique,
    gpus,
    group,
    on_kai,
    pack,
    pcs,
)
from tests.support.simulation import GRACE, Simulation
from tests.support.views import environment
from tests.support.workload_api import V135, V137_COMPOSITE

HOUR = 3600


def nodes_of(*racks, taken=8):
    return {f"rack{rack}-node{node}": taken for rack in racks for node in range(4)}


def role(name, count, image="model:1", *, size=8, spec=None, **fields):
    pod_spec = gpus(size) | (spec or {})
    pod_spec["containers"][0]["image"] = image
    return clique(name, count, podSpec=pod_spec, **fields)


def ranks(image="model:1", build=pcs, spec=None, **fields):
    """A frontend, and a standalone clique that fills a rack."""
    return build(clique("front"), role("w", 4, image, spec=spec) | pack("rack"), **fields)


def instances(image="model:1", build=pcs, count=2, minimum=1, **fields):
    """A frontend, and instances that each fill a rack."""
    groups = [group("g", "leader", "w", replicas=count, minAvailable=minimum) | pack("rack")]
    roles = role("leader", 1, image), role("w", 3, image)
    return build(clique("front"), *roles, groups=groups, **fields)


def running(manifest, count=16, **options):
    site = Datacenter(count, **options)
    app = site.add(manifest)
    site.settle()
    assert app.progress().startswith("Complete")
    return site, app


def drain_one(site, app, prefix):
    node = next(n for n in app.nodes(prefix) if n not in app.nodes(f"{app.name}-0-front"))
    return site.drain(node)


def is_whole(app):
    return all(pod.ready for pod in app.pods().values())


def only(uids, prefix):
    return [hostname for hostname in uids if hostname.startswith(prefix)]


SHAPES = pytest.mark.parametrize(
    ("build", "part"),
    [(ranks, "app-0-w"), (instances, "app-0-g-0"), (instances, "app-0-g-1")],
    ids=["clique", "instance of the base gang", "scaled gang"],
)


@SHAPES
@pytest.mark.parametrize("config", [GANG_SCHEDULING, {}], ids=["gangs", "plain"])
def test_after_a_drain_what_is_broken_moves_to_a_free_rack_and_nothing_else(build, part, config):
    site, app = running(build(), config=config)
    before, (old,) = app.uids(), app.domains(RACK, part)

    drain_one(site, app, part).settle()

    assert (is_whole(app), app.replaced_since(before)) == (True, only(before, part))
    assert len(app.domains(RACK, part) - {old}) == len(app.domains(RACK, part)) == 1
    (move,) = app.moves
    assert f"needs 8 nvidia.com/gpu for 1 pod in rack {old}, where its other pods are" in move


@SHAPES
@pytest.mark.parametrize("release", [V135, V137_COMPOSITE], ids=str)
def test_it_moves_under_the_workload_api(build, part, release):
    site = Datacenter()
    site.environment = environment(GANG_SCHEDULING, served=release.kinds)
    app = site.add(build())
    site.settle().wait(5).settle()
    before = app.uids()

    drain_one(site, app, part).settle().wait(5).settle().wait(5).settle()

    assert (is_whole(app), app.replaced_since(before)) == (True, only(before, part))


def test_a_members_own_constraint_moves_its_whole_instance():
    roles = role("leader", 1), role("w", 4) | pack("rack")
    site, app = running(pcs(*roles, groups=[group("g", "leader", "w", replicas=2)]))
    before = app.uids()

    drain_one(site, app, "app-0-g-0-w").settle()

    assert (is_whole(app), app.replaced_since(before)) == (True, only(before, "app-0-g-0"))
    assert app.moves[0].startswith("Moving replica 0 of app-0-g: ")


@SHAPES
def test_it_keeps_its_nodes_until_all_of_it_fits_elsewhere(build, part):
    site, app = running(build())
    site.occupy({node: 8 for node in site.nodes if site.free(node) and node.endswith("node0")})
    before = app.uids()

    drain_one(site, app, part).settle().wait(HOUR).settle()
    assert (len(app.replaced_since(before)), app.moves) == (1, [])

    site.occupy(dict.fromkeys(site.taken, 0)).settle()
    assert (is_whole(app), len(app.moves)) == (True, 1)


def test_a_clique_that_has_its_minimum_stays():
    site, app = running(pcs(role("w", 4, minAvailable=3) | pack("rack")))
    before = app.uids()

    drain_one(site, app, "app-0-w").settle().wait(HOUR).settle()

    assert (len(app.replaced_since(before)), app.moves) == (1, [])


def test_an_instance_moves_only_within_the_zone_in_which_its_set_replica_serves():
    site, app = running(instances(count=1, **pack("zone")), taken=nodes_of(1, 2, 3))
    before = app.uids()

    drain_one(site.occupy(nodes_of(2, 3, taken=0)), app, "app-0-g").settle()
    assert (len(app.replaced_since(before)), app.moves) == (1, [])

    site.occupy(nodes_of(1, taken=0)).settle()
    assert app.domains(RACK, "app-0-g") == {"rack1"}
    assert app.replaced_since(before) == only(before, "app-0-g")


def test_a_set_replica_moves_once_nothing_of_it_serves():
    groups = [group("g", "w", replicas=2)]
    site, app = running(pcs(role("w", 2), groups=groups, **pack("rack")))
    before, (old,) = app.uids(), app.domains(RACK)

    drain_one(site, app, "app-0-g-0").settle()
    assert (len(app.replaced_since(before)), app.moves) == (1, [])

    app.crash("app-0-g-1-w-0").settle()
    assert (is_whole(app), app.replaced_since(before)) == (True, list(before))
    assert len(app.domains(RACK) - {old}) == len(app.domains(RACK)) == 1
    assert app.moves[0].startswith("Moving set replica app-0: ")


def test_a_set_replica_stays_while_its_recreation_would_roll_a_group_back():
    def version(image):
        roles = role("w", 2, image), role("x", 2)
        return pcs(*roles, groups=[group("g", "w")], **pack("rack"))

    site, app = running(version("model:1"))
    app.starts = lambda pod: False
    app.apply(version("model:2")).settle().crash("app-0-x-0")

    drain_one(site, app, "app-0-g").settle()

    assert (app.moves, app.tags("app-0-g")) == ([], ["2", "2"])


def test_a_clique_that_is_starting_keeps_its_set_replica_and_one_that_waits_does_not():
    def broken(**fields):
        site = Datacenter()
        app = site.add(pcs(role("w", 3), role("front", 1), **pack("rack"), **fields))
        app.starts = lambda pod: False
        site.settle()
        drain_one(site, app, "app-0-w").settle()
        return app

    assert (len(broken().moves), len(broken(cliqueStartupType=IN_ORDER).moves)) == (0, 1)


def test_a_set_replica_moves_if_an_instance_without_nodes_finds_no_rack_in_its_zone():
    site, app = running(instances(count=1, **pack("zone")), taken=nodes_of(1, 2, 3))
    site.occupy(nodes_of(2, 3, taken=0))
    app.cordon("rack0-node0").lose(*app.pods("app-0-g"))

    assert app.settle().progress().startswith("WaitingForRoom")
    app.crash("app-0-front-0").settle()

    assert (is_whole(app), app.domains(ZONE)) == (True, {"zone1"})


def test_the_room_of_its_own_pods_counts():
    """Two small pods take the two nodes that are left, and could share one."""
    roles = role("small", 2, size=4), role("large", 1)
    manifest = pcs(*roles, groups=[group("g", "small", "large") | pack("rack")])
    site = Datacenter(3, taken={"rack0-node0": 4, "rack0-node1": 4})
    app = site.add(manifest)
    site.settle().occupy({"rack0-node0": 0, "rack0-node1": 0})

    site.drain("rack0-node2").settle()

    assert (is_whole(app), len(app.domains(HOST, "app-0-g-0-small"))) == (True, 1)


def test_room_that_its_predecessor_still_takes_is_no_reason_to_move_unless_that_never_ends():
    site, app = running(ranks())
    site.lingering, before = True, app.uids()
    app.delete(kinds.POD, app.pods()["app-0-w-0"].metadata.name)

    site.settle().wait(GRACE + 59).settle()
    assert (app.replaced_since(before), app.moves) == (["app-0-w-0"], [])

    site.wait(1).settle().wait(GRACE + 5).settle()
    assert (is_whole(app), len(app.moves)) == (True, 1)


@SHAPES
def test_the_new_pods_wait_until_the_old_ones_have_stopped_and_say_so(build, part):
    site, app = running(build())
    site.lingering = True

    drain_one(site, app, part).settle().wait(GRACE + 4).settle()
    assert (len(app.moves), app.gated()) == (1, list(app.pods(part)))
    assert " stopped" in app.progress()

    site.wait(1).settle()
    assert is_whole(app)


def test_it_stays_while_its_rack_has_room_and_moves_when_another_pod_takes_that():
    site, app = running(ranks())
    site.refuses, node = lambda pod, node: not app.moves, app.nodes("app-0-w")[0]

    app.lose("app-0-w-0").settle().wait(HOUR).settle()
    assert app.moves == []

    site.occupy({node: 8}).settle()
    assert (is_whole(app), len(app.moves)) == (True, 1)


def test_it_stays_while_the_scheduler_preempts_for_it():
    site, app = running(ranks())
    drain_one(site, app, "app-0-w").settle(without="placement")
    (name,) = (pod.metadata.name for pod in app.pods().values() if not pod.scheduled)

    app.patch(kinds.POD, name, {"status": {"nominatedNodeName": "rack0-node0"}}).settle()
    assert app.moves == []

    app.patch(kinds.POD, name, {"status": {"nominatedNodeName": None}}).settle()
    assert len(app.moves) == 1


@pytest.mark.parametrize("restarts", [False, True], ids=["steady", "restarted"])
@pytest.mark.parametrize("seed", [None, *range(4)])
def test_of_two_broken_instances_only_one_gives_up_its_nodes_for_one_free_rack(seed, restarts):
    chance = None if seed is None else random.Random(seed)
    site, app = running(instances(minimum=2), 12)
    site.wait(HOUR)
    app.after_write = lambda write: site.restart() if restarts and app.moves else None

    drain_one(drain_one(site, app, "app-0-g-0"), app, "app-0-g-1")
    site.settle(chance).wait(5).settle(chance).wait(5).settle(chance).wait(60).settle()

    bound = sorted(sum(map(bool, app.nodes(f"app-0-g-{index}"))) for index in range(2))
    assert (bound, len(app.moves)) == ([3, 4], 1)


def test_after_a_restart_what_has_left_its_nodes_gets_in_line_before_another_move():
    site, app = running(instances(minimum=2), 12)
    late = "clique app-0-g-0"
    drain_one(site, app, "app-0-g-0").settle(without="placement").settle(without=late)
    drain_one(site.wait(1), app, "app-0-g-1").restart().settle(without=late)

    site.settle().wait(5).settle()

    assert (all(app.nodes("app-0-g-0")), len(app.moves)) == (True, 1)


def test_the_whole_destination_is_kept_until_the_last_pod_has_left():
    site, app = running(instances(count=1), 8)
    drain_one(site, app, "app-0-g").settle(without="placement").settle(without="clique")
    app.refuse(lambda kind, manifest: kind == kinds.POD and "-g-" in manifest["spec"]["hostname"])
    (free,) = {node[:5] for node in site.nodes} - {node[:5] for node in site.cordoned}

    site.wait(20).settle().wait(20)
    newcomer = site.add(pcs(role("x", 1, spec={"nodeSelector": {RACK: free}}), name="new"))

    assert newcomer.settle().gated() == ["new-0-x-0"]


def test_the_destination_is_kept_from_a_new_gang_until_the_new_pods_exist():
    site, app = running(ranks(), 8)
    drain_one(site, app, "app-0-w").settle(without="placement")
    app.refuse(lambda kind, manifest: kind == kinds.POD and "-w-" in manifest["spec"]["hostname"])
    newcomer = site.settle().add(pcs(role("x", 4) | pack("rack"), name="new"))

    site.settle().wait(16).settle()
    assert (len(app.moves), app.pods("app-0-w"), len(newcomer.gated())) == (1, {}, 4)

    app.refuse(lambda kind, manifest: False).wait(16).settle()
    assert (is_whole(app), len(newcomer.gated())) == (True, 4)


class Killed(Exception):
    pass


def is_killed_after(writes, site, app):
    """Runs the operator until that many more writes are made, or until it is at rest."""
    last = len(app.writes) + writes

    def kill(write):
        if len(app.writes) == last:
            raise Killed

    app.after_write = kill
    try:
        site.settle()
    except Killed:
        return True
    return False


@SHAPES
def test_a_move_is_completed_whichever_write_was_the_operators_last(build, part):
    for writes in itertools.count(1):
        site, app = running(build())
        before = app.uids()
        drain_one(site, app, part).settle(without="placement")
        if not is_killed_after(writes, site, app):
            break

        # The scheduler and the kubelets go on while the operator is down.
        site.wait(1).settle(without=tuple(RECONCILERS)).restart().settle().wait(5).settle()

        assert (is_whole(app), app.replaced_since(before)) == (True, only(before, part)), writes
        assert (len(app.domains(RACK, part)), len(app.moves)) == (1, 1), writes
    assert writes > 3 * 4  # Each pod is deleted, created and released.


def test_a_clique_with_more_pods_than_one_reconcile_deletes_moves_once(monkeypatch):
    site, app = running(ranks())
    monkeypatch.setattr(effects, "MAX_WRITES", 1)

    drain_one(site, app, "app-0-w").settle()

    assert (is_whole(app), len(app.moves), len(app.domains(RACK, "app-0-w"))) == (True, 1, 1)


def test_moves_in_a_row_wait_ever_longer():
    site, app = running(ranks(), 20)
    drain_one(site, app, "app-0-w").settle()

    for moves, backoff in (1, 10), (2, 20):
        drain_one(site, app, "app-0-w").settle().wait(backoff - 1).settle()
        assert len(app.moves) == moves
        site.wait(1).settle()
        assert (is_whole(app), len(app.moves)) == (True, moves + 1)


def test_it_does_not_move_on_if_the_scheduler_refuses_room_that_grove_sees():
    site, app = running(ranks())
    site.refuses = lambda pod, node: pod.spec.hostname == "app-0-w-3"

    drain_one(site, app, "app-0-w").settle()
    for _ in range(6):
        site.wait(600).settle()

    assert len(app.moves) == 1


@SHAPES
def test_under_a_paused_update_it_moves_on_its_own_template(build, part):
    site, app = running(build())
    app.apply(build("model:2", strategy={"paused": True})).settle()

    drain_one(site, app, part).settle()

    assert (is_whole(app), len(app.moves), set(app.tags())) == (True, 1, {"1"})


@SHAPES
def test_it_stays_if_its_pods_would_come_back_on_another_template(build, part):
    site, app = running(build(strategy="OnDelete"))
    app.apply(build("model:2", strategy="OnDelete")).settle()

    drain_one(site, app, part).settle()

    assert (app.moves, app.tags(part).count("1")) == ([], 3)


def test_its_own_affinity_still_binds_it():
    here = {"matchExpressions": [{"key": RACK, "operator": "In", "values": ["rack0"]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [here]}}}
    site, app = running(ranks(spec={"affinity": affinity}))

    drain_one(site, app, "app-0-w").settle()

    assert app.moves == []


_OWN = {"matchExpressions": [{"key": "model", "operator": "Exists"}]}


@pytest.mark.parametrize(
    "node_affinity",
    [
        {},
        {REQUIRED: {"nodeSelectorTerms": [_OWN, {}]}},
        {PREFERRED: [{"weight": 5, "preference": _OWN}]},
    ],
)
def test_a_pods_own_affinity_is_what_it_had_before_it_was_pinned(node_affinity):
    sim = Simulation(pcs(role("w", 1, spec={"affinity": {"nodeAffinity": node_affinity}})))
    (pod,) = sim.settle(without="gang").pods().values()
    pins = Affinity({ZONE: "z", RACK: "r"}, {HOST: "h"})

    sim.harness.cluster.apply(pinned(pod, pins, PlacementRecord(node="n")))

    (released,) = sim.pods().values()
    restored = replace(released.spec, affinity=own_affinity(released))
    assert requirements_of(released.spec) != requirements_of(restored) == requirements_of(pod.spec)


class WithKai(Datacenter):
    """Keeps the pods of each clique or instance in one rack, and begins only in an empty one."""

    def __init__(self, count=16):
        super().__init__(count)
        self.environment = environment(EVERY_SCHEDULER, served={POD_GROUP})
        self.refuses, self.is_down, self.node_watches = self._refuses, False, 0
        perform = self.harness._perform

        def counting(effect, *rest, **options):
            self.node_watches += (
                isinstance(effect, effects.StartWatch) and effect.kind == kinds.NODE
            )
            return perform(effect, *rest, **options)

        self.harness._perform = counting

    def _refuses(self, pod, node):
        unit, rack = (
            pod.spec.hostname.rsplit("-", 2 if "-g-" in pod.spec.hostname else 1)[0],
            node[:5],
        )
        if self.is_down or unit.endswith("front"):
            return self.is_down
        if peers := {n[:5] for n in self.sets[0].nodes(unit) if n}:
            return rack not in peers
        others = [n for n in self.nodes if n.startswith(rack)]
        return any(n in self.cordoned or self.free(n) < 8 for n in others)


@SHAPES
def test_on_kai_it_moves_too_and_nodes_are_not_watched_before(build, part):
    site = WithKai()
    app = site.add(build(build=on_kai))
    site.settle()
    app.lose(next(iter(app.pods(part)))).settle()
    before = app.uids()
    assert (is_whole(app), site.node_watches) == (True, 0)

    drain_one(site, app, part).settle()

    assert (is_whole(app), app.replaced_since(before)) == (True, only(before, part))
    assert not any(labels.PLACEMENT in pod.metadata.annotations for pod in app.pods().values())


def test_on_kai_the_destination_is_kept_until_the_new_pods_are_bound():
    site = WithKai(12)
    app = site.add(instances(build=on_kai))
    site.settle().is_down = True

    drain_one(drain_one(site, app, "app-0-g-0"), app, "app-0-g-1").settle().wait(20).settle()

    assert len(app.moves) == 1


def test_on_kai_a_scaled_gang_is_not_tied_to_the_domain_of_its_base_gang():
    site, groups = WithKai(), [group("g", "w", replicas=2)]
    app = site.add(on_kai(role("w", 4), groups=groups, **pack("rack")))
    before = app.settle().uids()

    drain_one(site, app, "app-0-g-1").settle()

    assert (is_whole(app), app.replaced_since(before)) == (True, only(before, "app-0-g-1"))


def test_a_set_replica_moves_although_a_scale_in_has_emptied_its_base_gang():
    site = Datacenter(16)
    app = site.add(pcs(role("w", 2), groups=[group("g", "w", replicas=2)], **pack("rack")))
    site.settle()
    (rack,) = app.domains(RACK)
    app.unready("app-0-g-0-w-0").scale(kinds.GROUP, "app-0-g", 1).settle()

    site.drain(*(n for n in site.nodes if n.startswith(rack) and n != app.nodes()[0])).settle()

    assert app.progress().startswith("Complete")
    assert app.domains(RACK) != {rack}
