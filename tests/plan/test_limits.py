import pytest

from grove.api import kinds, labels
from grove.plan.core import limits
from grove.plan.core.keys import Replica
from grove.plan.gang.podgangs import gang_writes
from grove.plan.model import revisions
from grove.plan.model.gang_assembly import GangObjects, build_gang
from grove.plan.model.resolved import ResolvedSet
from grove.plan.rollout.observe import components
from grove.plan.validation import MAX_PROBLEMS
from grove.plan.workload.cliques import member_writes
from tests.support.manifests import EACH, clique, group, pcs, pod_spec, sharing
from tests.support.manual import BASE_GANG, Manual
from tests.support.simulation import Simulation
from tests.support.views import (
    ENVIRONMENT,
    NOW,
    Built,
    accepted_template_of,
    changed,
    lines,
    resolved_set_of,
    verdict,
    view,
)


def many(count):
    return pcs(*(clique(f"c{n}") for n in range(count)))


def nested(levels):
    value = 1
    for _ in range(levels):
        value = {"a": value}
    return pcs(clique("a", podSpec=pod_spec(affinity=value)))


def heavy(size):
    return pcs(clique("a", podSpec=pod_spec(container={"args": ["x" * size]})))


def listing(count):
    return pcs(clique("a", podSpec=pod_spec(container={"args": ["x"] * count})))


def patient(seconds):
    return pcs(clique("a", podSpec=pod_spec(terminationGracePeriodSeconds=seconds)))


def grouped(replicas, **fields):
    return pcs(clique("a", 10), groups=[group("g", "a", replicas=replicas, **fields)])


def wide(replicas, image="m:1"):
    instances = group("g", "a", replicas=replicas, minAvailable=replicas)
    return pcs(clique("a", image=image), groups=[instances])


def shared(count):
    return pcs(clique("a") | sharing(*((f"t{n}", EACH) for n in range(count))))


def labelled(count):
    return pcs(clique("a", labels={f"l{n}": "" for n in range(count)}))


@pytest.mark.parametrize(
    ("largest", "too_large", "complaint"),
    [
        (many(100), many(101), "cliques: has 101 entries, and the limit is 100"),
        (pcs(clique("a", 10_000)), pcs(clique("a", 10_001)), "cliques[0].spec.replicas: 10001 is"),
        (
            pcs(clique("a", 30), replicas=5000),
            pcs(clique("a", 30), replicas=5001),
            "spec.replicas: 5001 replicas have 150030 pods, past the limit of 150000 in a set; "
            "use at most 5000",
        ),
        (
            pcs(clique("a", 0), replicas=10_000),
            pcs(clique("a", 0), replicas=10_001),
            "spec.replicas: the set has 10001 cliques and groups at zero, past the limit of 10000",
        ),
        (grouped(15_000), grouped(15_001), "spec.template: one replica has 150010 pods"),
        (grouped(0), grouped(0, minAvailable=2**31 - 1), "spec.template: one replica has"),
        (
            pcs(clique("a", 5000), clique("b", 5000)),
            pcs(clique("a", 5000), clique("b", 5001)),
            "spec.template: a base gang has 10001 pods, past the limit of 10000 in a gang",
        ),
        (shared(32), shared(33), "cliques[0].resourceSharing: has 33 entries, and the limit is 32"),
        (wide(1000), wide(1001), "spec.template: a base gang has 1001 cliques, past the limit"),
        (labelled(1000), labelled(1001), "cliques[0]: has 1001 labels and annotations"),
        (heavy(1_000_000), heavy(2**20), "spec.template: takes 1048"),
        (listing(49_900), listing(50_000), "spec.template: has more than 50000 fields and list"),
        (nested(27), nested(28), "spec.template: is nested more than 32 levels deep"),
        (patient(2**63 - 1), patient(2**63), "spec.template: has the number 9223372036854775808"),
    ],
    ids=[
        "cliques",
        "clique",
        "set",
        "empty",
        "group",
        "minimum",
        "gang pods",
        "sharing",
        "gang cliques",
        "labels",
        "bytes",
        "values",
        "depth",
        "int",
    ],
)
def test_a_set_may_reach_each_limit_but_not_pass_it(largest, too_large, complaint):
    (error,) = lines(verdict(too_large).errors)

    assert verdict(largest).errors == []
    assert error.startswith(complaint)


def test_a_verdict_is_bounded_however_much_is_wrong():
    errors = verdict(pcs(clique("A" * 9000), groups=[group("g", *["x"] * 5000)])).errors

    assert len(errors) == MAX_PROBLEMS + 1
    assert errors[-1].message == "has more than 200 problems; fix these first"
    assert max(len(str(error)) for error in errors) < 1000


def test_a_set_scaled_past_the_limit_keeps_its_last_size():
    manifest = pcs(clique("a"), replicas=2**31 - 1) | {"status": {"replicas": 3}}

    assert (
        ResolvedSet.of(
            view(manifest), revisions.describe(accepted_template_of(manifest), [])
        ).replicas
        == 3
    )


@pytest.mark.parametrize(("replicas", "served"), [(15_000, 4), (15_001, 2)])
def test_a_group_scaled_past_the_limit_keeps_its_last_size(replicas, served):
    built = Built(grouped(2))
    scaled = changed(built.groups["app-0-g"], spec={"replicas": replicas}, status={"replicas": 2})

    wanted = [
        any(member_writes(built.resolved, scaled, index, [], lambda: None)) for index in range(4)
    ]

    assert sum(wanted) == served


def test_a_clique_scaled_past_the_limit_heals_but_does_not_grow_and_says_so():
    sim = Manual(pcs(clique("a", 3), clique("b", 0)), ENVIRONMENT).bind_all()
    sim.lose("app-0-a-1")

    sim.scale(kinds.CLIQUE, "app-0-a", 10_001)
    sim.scale(kinds.CLIQUE, "app-0-b", 10_001)

    assert sim.bind_all().released() == ["app-0-a-0", "app-0-a-1", "app-0-a-2"]
    progress = sim.get(kinds.CLIQUE, "app-0-a").status.condition("Progressing")
    assert (progress.status, progress.reason) == ("False", "LimitExceeded")
    assert progress.message.endswith("scale it to at most 9999")


@pytest.mark.parametrize("lost", [False, True])
def test_a_held_clique_has_its_last_size_whatever_pods_there_are(lost):
    manifest = pcs(clique("a", 5, minAvailable=1), clique("b"), groups=[group("g", "a", "b")])
    sim, name = Manual(manifest, ENVIRONMENT).bind_all(), "app-0-g-0-a"
    sim.scale(kinds.CLIQUE, name, 2)
    sim.settle()

    sim.scale(kinds.CLIQUE, name, 200_000)
    if lost:
        sim.lose(*sim.pods(name))

    assert len(sim.bind_all().pods(name)) == 2
    assert sim.get(kinds.CLIQUE, "app-0-g-0-b").metadata.annotations[labels.POD_INDEX_OFFSET] == "2"


def test_a_gang_that_was_accepted_past_its_limit_may_be_edited_but_not_grow():
    def large(pods, image="m:1"):
        return pcs(clique("a", 9000), clique("b", pods, minAvailable=1, image=image))

    assert verdict(large(2000, "m:2"), large(2000)).errors == []
    assert "11001 pods" in str(verdict(large(2001), large(2000)).errors[0])


def test_a_gang_that_was_accepted_past_its_limit_heals_and_does_not_grow(monkeypatch):
    manifest = pcs(clique("a", 3, minAvailable=1), clique("b", 3, minAvailable=1))
    sim = Manual(manifest, ENVIRONMENT)
    sim.refuse(lambda kind, new: kind == kinds.POD and new["spec"]["hostname"] == "app-0-b-2")
    before = sim.bind_all().settle().released()
    monkeypatch.setattr(limits, "MAX_GANG_PODS", 5)
    sim.admit = lambda write: write
    sim.restart()

    sim.lose("app-0-a-1")

    assert len(before) == 5
    assert sim.bind_all().wait(60).bind_all().released() == before


def test_a_base_gang_that_can_never_be_whole_is_left_as_it_is():
    sim = Manual(wide(2), ENVIRONMENT).bind_all()
    resolved, gangs = resolved_set_of(wide(150_000)), sim.all(kinds.GANG)

    gang = build_gang(resolved, BASE_GANG, GangObjects([], sim.all(kinds.CLIQUE)))

    assert gang is None
    assert list(gang_writes(resolved, BASE_GANG, gang, gangs, ENVIRONMENT)) == []


def test_an_update_looks_only_at_the_replicas_that_exist():
    sim = Simulation(grouped(2)).settle()
    sim.scale(kinds.GROUP, "app-0-g", 15_000)

    (component,) = components(sim.set_replica(Replica("demo", "app", 0)), {}, NOW)

    assert (len(component.units), component.absent) == (4, 14_996)
    assert component.budget == 1 - 14_998
