"""Who is in a gang, when its pods are released, and what it reports."""

import pytest

from grove.api import kinds, labels
from grove.api.meta import Condition
from grove.plan.core.indices import Indices
from grove.plan.core.keys import GangKey, Replica, gang_key_of
from grove.plan.gang.holds import base_gang_hold
from grove.plan.gang.podgangs import gang_writes, sync_backends
from grove.plan.gang.release import release
from grove.plan.model.gang_assembly import GangObjects, build_gang
from grove.plan.model.sizes import indices_record
from grove.plan.status.gang import gang_status, phase_reason
from tests.support.manifests import chat, clique, group, pcs
from tests.support.views import ENVIRONMENT, NOW, Built, changed, created, seconds

A, B, SCALED = "app-0-a", "app-0-b", "app-0-g-1-w"
BASE = GangKey(Replica("demo", "app", 0))
BUILT = Built(pcs(clique("a", 2), clique("b", 2, minAvailable=1)))


class Gang:
    def __init__(self, pods=(), *, built=BUILT, key=BASE, cliques=None, groups=None):
        cliques = built.cliques.values() if cliques is None else cliques
        objects = GangObjects(
            list(built.groups.values()) if groups is None else groups, cliques, pods
        )
        self.pods = pods
        self.gang = build_gang(built.resolved, key, objects)
        writes = gang_writes(built.resolved, key, self.gang, [], ENVIRONMENT)
        self.stored = next(iter(created(writes, kinds.GANG).values()), None)

    def podgroups(self):
        return [(g.name, g.min_replicas, len(g.pod_references)) for g in self.stored.spec.podgroups]

    def results(self, stored=None):
        return sync_backends(self.gang, [stored or self.stored], lambda _: {}, ENVIRONMENT, NOW)

    def status(self, now, stored=None):
        (result,) = self.results(stored)
        return gang_status(result, [result], now)[0]

    def released(self, *, base=None, stored=None):
        hold = base and base_gang_hold(self.gang, base.gang, NOW)
        writes = release(self.gang, self.results(stored), [hold] if hold else []).ungates
        names = [write.target.name for write in writes]
        return sorted(pod.spec.hostname for pod in self.pods if pod.metadata.name in names)


def test_a_gang_lists_every_podgroup_before_any_clique_exists():
    built = Built(chat())

    gang = Gang(built=built, key=GangKey(Replica("demo", "chat", 0)), cliques=[], groups=[])

    assert gang.podgroups() == [
        ("chat-0-frontend", 1, 0),
        ("chat-0-prefill-0-leader", 1, 0),
        ("chat-0-prefill-0-worker", 2, 0),
        ("chat-0-prefill-1-leader", 1, 0),
        ("chat-0-prefill-1-worker", 2, 0),
    ]


def test_a_cliques_pods_are_released_lowest_index_first():
    gang = Gang([*reversed(BUILT.pods(A, "gated")), *BUILT.pods(B, "gated")])
    hostnames = {pod.metadata.name: pod.spec.hostname for pod in gang.pods}

    writes = release(gang.gang, gang.results(), []).ungates

    assert [hostnames[w.target.name] for w in writes] == [f"{A}-0", f"{A}-1", f"{B}-0", f"{B}-1"]


def test_a_gang_its_cliques_and_their_pods_agree_on_its_key():
    built = Built(chat())
    for name, each in built.cliques.items():
        gang = Gang(built=built, key=gang_key_of(each)).stored

        assert gang.metadata.name == each.metadata.labels[labels.GANG]
        assert gang_key_of(gang) == gang_key_of(built.pod(name, 0)) == gang_key_of(each)


def test_only_live_pods_are_listed():
    pods = [BUILT.pod(A, 0, "gated"), BUILT.pod(A, 1, "failed"), BUILT.pod(B, 0, "terminating")]

    assert Gang(pods).podgroups() == [(A, 2, 1), (B, 1, 0)]


def test_the_pods_of_a_predecessors_clique_are_not_listed():
    inherited = changed(BUILT.cliques[A], owner_references=())

    assert Gang(BUILT.pods(A), cliques=[inherited]).podgroups()[0] == (A, 2, 0)


def test_scaling_in_lowers_the_minimum_and_zero_leaves_the_gang():
    cliques = [changed(BUILT.cliques[name], spec={"replicas": n}) for name, n in ((A, 1), (B, 0))]

    assert Gang(cliques=cliques).podgroups() == [(A, 1, 0)]


@pytest.mark.parametrize(
    ("size", "base_members", "scaled_exists"), [(3, 2, True), (2, 2, False), (1, 1, False)]
)
def test_gangs_follow_the_live_size_of_their_group(size, base_members, scaled_exists):
    built = Built(pcs(clique("w"), groups=[group("g", "w", replicas=5, minAvailable=2)]))
    record = indices_record(Indices.below(size), 0)
    groups = [changed(built.groups["app-0-g"], spec={"replicas": size}, annotations=record)]
    third = GangKey(BASE.set_replica, Replica("demo", "app-0-g", 2))

    assert len(Gang(built=built, groups=groups).podgroups()) == base_members
    assert (Gang(built=built, groups=groups, key=third).stored is not None) == scaled_exists


def test_a_whole_gang_is_released_together():
    gang = Gang([*BUILT.pods(A, "gated"), BUILT.pod(B, 0, "gated")])

    assert gang.released() == [f"{A}-0", f"{A}-1", f"{B}-0"]


def test_nothing_is_released_while_any_clique_is_below_its_minimum():
    assert Gang([BUILT.pod(A, 0, "gated"), *BUILT.pods(B, "gated")]).released() == []


def test_a_pod_is_released_only_once_the_stored_gang_lists_it():
    listed = [*BUILT.pods(A, "gated"), BUILT.pod(B, 0, "gated")]

    released = Gang([*listed, BUILT.pod(B, 1, "gated")]).released(stored=Gang(listed).stored)

    assert released == [f"{A}-0", f"{A}-1", f"{B}-0"]


def test_a_contested_index_stays_gated():
    pods = [
        *BUILT.pods(A),
        BUILT.pod(A, 0, "gated"),
        BUILT.pod(B, 0),
        *(BUILT.pod(B, 1, "gated") for _ in "12"),
    ]

    assert Gang(pods).released() == []


def test_a_replacement_in_a_running_gang_does_not_wait_for_another_clique():
    assert Gang([BUILT.pod(A, 0), BUILT.pod(B, 0, "gated")]).released() == [f"{B}-0"]


def test_a_returning_clique_waits_for_its_own_minimum():
    assert Gang([BUILT.pod(A, 0, "gated"), BUILT.pod(B, 0)]).released() == []


def test_a_scaled_gang_waits_for_the_base_gang_to_be_scheduled_not_ready():
    built = Built(pcs(clique("w"), groups=[group("g", "w", replicas=2)]))
    scaled = Gang(built.pods(SCALED, "gated"), built=built, key=gang_key_of(built.cliques[SCALED]))

    assert scaled.released(base=Gang(built.pods("app-0-g-0-w", "released"), built=built)) == []
    assert scaled.released(base=Gang(built.pods("app-0-g-0-w", "scheduled"), built=built)) == [
        f"{SCALED}-0"
    ]


def test_the_phase_follows_the_pods_up_and_down_but_initialized_stays():
    foreign = Condition(type="Unhealthy", status="False", reason="Fine", last_transition_time=NOW)
    stored = changed(Gang().stored, status={"conditions": [foreign]})
    seen = []
    for second, state in enumerate([None, "gated", "scheduled", "ready", None]):
        pods = [*BUILT.pods(A, state), *BUILT.pods(B, state)] if state else []
        status = Gang(pods).status(NOW + seconds(second), stored)
        stored = changed(stored, status=status)
        seen.append(
            (status.phase, *(status.says(t) for t in ("Initialized", "Scheduled", "Ready")))
        )

    assert seen == [
        ("Pending", False, False, False),
        ("Pending", True, False, False),
        ("Starting", True, True, False),
        ("Running", True, True, True),
        ("Pending", True, False, False),
    ]
    assert (status.last_scheduled, status.last_ready) == (NOW + seconds(2), NOW + seconds(3))
    assert status.condition("Unhealthy") == foreign


@pytest.mark.parametrize(
    ("state", "further", "reason"),
    [
        (None, None, "PodGangPodsCreationPending"),
        ("gated", None, "PodGangNotScheduled"),
        ("gated", "WaitingForRoom", "NoRoom"),
        ("scheduled", None, "PodGangNotReady"),
        ("ready", None, "PodGangReady"),
    ],
)
def test_the_reason_for_a_phase_is_the_most_telling_one(state, further, reason):
    status = Gang([*BUILT.pods(A, state), *BUILT.pods(B, state)] if state else []).status(NOW)
    if further:
        said = Condition(type=further, status="True", reason=reason, last_transition_time=NOW)
        status = status.model_copy(update={"conditions": [*status.conditions, said]})

    assert phase_reason(status) == reason


def test_an_empty_gang_does_not_claim_to_run_and_holds_back_no_other():
    gang = Gang(built=Built(pcs(clique("a", 0))))

    status = gang.status(NOW)

    assert (status.phase, status.condition("Scheduled").reason) == ("Pending", "PodGangEmpty")
    assert gang.gang.scheduled
