"""After the first placement, a unit that is replaced or added needs only its own nodes."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grove.api import kinds
from tests.support import gang_schedulers
from tests.support.gang_schedulers import KAI_V15, on_kai_with, on_volcano_with
from tests.support.manifests import GANG_SCHEDULING, clique, group, pcs
from tests.support.views import environment
from tests.support.workload_api import V135, V136, V137, V137_COMPOSITE


def with_workloads(release, *cliques, **fields):
    cluster = environment(GANG_SCHEDULING, served=frozenset(release.kinds))
    return gang_schedulers.WorkloadApi(pcs(*cliques, **fields), cluster)


SCHEDULERS = {
    "kai": on_kai_with,
    "kai-v0.15": partial(on_kai_with, fields=KAI_V15),
    "volcano": on_volcano_with,
    **{str(r): partial(with_workloads, r) for r in (V135, V136, V137, V137_COMPOSITE)},
}
pytestmark = pytest.mark.parametrize("start", SCHEDULERS.values(), ids=SCHEDULERS)

W, WEB, WORKERS = "app-0-w", "app-0-web-0", ["app-0-w-0", "app-0-w-1"]
PW, PREFILL = "app-0-p-0-pw", ["app-0-p-0-pl-0", "app-0-p-0-pw-0"]
DECODE = ["app-0-d-0-dl-0", "app-0-d-0-dw-0"]


def disaggregated(start, *others, **fields):
    groups = [group("p", "pl", "pw", **fields), group("d", "dl", "dw", **fields)]
    return start(*map(clique, ("pl", "pw", "dl", "dw")), *others, groups=groups).rest()


def heals(sim):
    """Given room, every pod is bound, and none that has a node is replaced."""
    serving = {name: uid for name, uid in sim.uids().items() if name not in sim.waiting()}
    sim.room.clear()
    return (sim.rest().waiting(), sim.replaced_since(serving)) == ([], [])


def test_a_first_placement_is_all_or_nothing(start):
    sim = start(clique("web"), clique("w", 2))
    sim.room[W] = 1

    assert sim.rest().waiting() == [*WORKERS, WEB]
    assert heals(sim)


def test_so_is_that_of_a_recreated_set_replica(start):
    sim = start(clique("web"), clique("w", 2), terminationDelay="1m").rest()
    sim.room[W] = 1

    sim.crash(WEB).settle().wait(60)

    assert sim.rest().waiting() == [*WORKERS, WEB]
    assert heals(sim)


def test_a_frontend_heals_while_its_workers_return_from_zero(start):
    sim = start(clique("web"), clique("w", 2)).rest()
    sim.scale(kinds.CLIQUE, W, 0).rest().room[W] = 1
    sim.scale(kinds.CLIQUE, W, 2).rest()

    assert sim.lose(WEB).rest().waiting() == WORKERS
    assert heals(sim)


def test_a_frontend_heals_while_its_workers_have_lost_their_nodes(start):
    sim = start(clique("web"), clique("w", 2)).rest()
    sim.room[W] = 0
    sim.lose(*WORKERS).rest()

    assert sim.lose(WEB).rest().waiting() == WORKERS
    sim.room[W] = 1
    assert len(sim.rest().waiting()) == 1
    assert heals(sim)


@pytest.mark.parametrize("size", [2, 3], ids=["short", "growing"])
def test_a_frontend_grows_while_its_workers_wait(start, size):
    sim = start(clique("web"), clique("w", 2)).rest()
    sim.room[W] = size - 1
    sim.scale(kinds.CLIQUE, W, size).rest().lose(f"{W}-{size - 1}").rest()

    sim.scale(kinds.CLIQUE, "app-0-web", 3)

    assert (sim.rest().waiting(), len(sim.pods())) == ([f"{W}-{size - 1}"], size + 3)
    assert heals(sim)


def test_a_frontend_heals_while_its_workers_cannot_get_their_pods(start):
    sim = start(clique("web", 2), clique("w", 2)).rest()
    sim.refuse(lambda kind, manifest: manifest["metadata"].get("generateName") == f"{W}-")

    sim.lose(*WORKERS, WEB).rest()

    assert (sim.waiting(), list(sim.pods())) == ([], [WEB, "app-0-web-1"])


def test_instances_that_return_from_zero_do_not_wait_for_each_other(start):
    sim = disaggregated(start, clique("web"))
    sim.room[PW] = 0

    for replicas in 0, 1:
        sim.scale(kinds.GROUP, "app-0-p", replicas).scale(kinds.GROUP, "app-0-d", replicas).rest()

    assert sim.waiting() == PREFILL
    assert heals(sim)


@pytest.mark.parametrize("policy", [{}, {"recoveryPolicy": "RecreateOnPodFailure"}], ids=str)
def test_instances_that_lose_their_nodes_are_placed_whole_and_each_by_itself(start, policy):
    sim = disaggregated(start, **policy)
    sim.room[PW] = 0
    sim.lose(*PREFILL).rest()

    assert sim.lose(*DECODE).rest().waiting() == PREFILL
    assert heals(sim)


def test_an_updated_instance_without_room_holds_up_no_frontend(start):
    sim = disaggregated(start, clique("web"))
    sim.room[PW] = 0
    manifest = sim.manifest(kinds.SET, "app")
    spec = manifest["spec"] | {"template": dict(manifest["spec"]["template"])}
    leader, *others = spec["template"]["cliques"]
    spec["template"]["cliques"] = [leader | {"labels": {"version": "2"}}, *others]
    sim.apply({"spec": spec}).rest()

    assert sim.lose(WEB).rest().waiting() == PREFILL
    sim.room.clear()
    assert sim.rest().says("Progressing") == ("True", "Complete")


UNITS = [["app-0-web"], [W], ["app-0-p-0-pl", PW], ["app-0-d-0-dl", "app-0-d-0-dw"]]
EVENTS = st.tuples(
    st.sampled_from(["lose one", "lose all", "fill up", "make room", "scale", "wait", "restart"]),
    st.sampled_from([name for unit in UNITS for name in unit]),
    st.integers(0, 3),
    st.booleans(),
)


@settings(max_examples=15)
@given(events=st.lists(EVENTS, min_size=4, max_size=14))
def test_after_any_events_only_units_without_room_wait(start, events):
    sim = disaggregated(start, clique("web", 2), clique("w", 3, minAvailable=2))

    for event, name, number, settles in events:
        pods = list(sim.pods(f"{name}-"))
        match event:
            case "lose one" | "lose all":
                sim.lose(*(pods if event == "lose all" else pods[:1]))
            case "fill up":
                sim.room[name] = 0
            case "make room":
                sim.room.pop(name, None)
            case "scale" if [name] in UNITS:
                sim.scale(kinds.CLIQUE, name, number)
            case "wait":
                sim.wait(number * 2)
            case "restart":
                sim.restart()
        sim.settle() if settles else sim.round()

    full = {name for unit in UNITS if sim.room.keys() & unit for name in unit}
    assert {hostname.rpartition("-")[0] for hostname in sim.rest().waiting()} <= full
    assert heals(sim)
