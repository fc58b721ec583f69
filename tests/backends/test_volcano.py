import pytest

from grove.api import kinds
from grove.backends.volcano import POD_GROUP, QUEUE, QUEUE_KEY, VOLCANOS_QUEUE_KEY
from grove.offline.driver import Refusal
from grove.plan.core.writes import Create
from tests.support.manifests import EVERY_SCHEDULER, clique, gpus, group, on_volcano, pod_spec
from tests.support.manual import Manual
from tests.support.quota import BACKOFF
from tests.support.simulation import Simulation
from tests.support.views import environment, lines, verdict, view

QUEUES = {
    name: view({"kind": "Queue", "metadata": {"name": name}, "status": {"state": state}})
    for name, state in {"default": "Open", "gold": "Open", "shut": "Closed"}.items()
}
CLUSTER_INFO = {"served": frozenset({POD_GROUP, QUEUE}), "objects": {QUEUE: QUEUES}}
VOLCANO = environment(EVERY_SCHEDULER, **CLUSTER_INFO)
A = clique("a", 3, minAvailable=2)


def in_queue(name, queue):
    return clique(name, annotations={QUEUE_KEY: queue})


def queue_of(sim):
    return sim.settle().all(POD_GROUP)[0].spec["queue"]


def test_a_gang_becomes_a_pod_group_with_a_policy_for_each_clique():
    sim = Manual(on_volcano(A, queue=" gold ", priorityClassName="high"), VOLCANO).settle()

    (pod_group,) = sim.all(POD_GROUP)
    assert pod_group.spec == {
        "minMember": 2,
        "queue": "gold",
        "priorityClassName": "high",
        "subGroupPolicy": [
            {
                "name": "app-0-a",
                "labelSelector": {"matchLabels": {"grove.io/podclique": "app-0-a"}},
                "matchLabelKeys": ["grove.io/podclique"],
                "subGroupSize": 2,
                "minSubGroups": 1,
            }
        ],
    }
    assert QUEUE_KEY not in pod_group.metadata.annotations
    assert sim.pods()["app-0-a-0"].metadata.annotations == {
        "scheduling.volcano.sh/group-name": "app-0",
        "scheduling.k8s.io/group-name": "app-0",
        "grove.io/incarnation": "0",
    }


def test_a_queue_given_only_on_the_cliques_is_used():
    assert (
        queue_of(Manual(on_volcano(in_queue("a", "gold"), in_queue("b", "gold")), VOLCANO))
        == "gold"
    )


def in_volcanos_queue(name, queue):
    return clique(name, annotations={VOLCANOS_QUEUE_KEY: queue})


def with_queues(**queues):
    objects = {QUEUE: {name: queue for name, queue in (QUEUES | queues).items() if queue}}
    return CLUSTER_INFO | {"objects": objects}


@pytest.mark.parametrize(
    ("manifest", "queue"),
    [
        (on_volcano(A), "gold"),
        (on_volcano(A, in_volcanos_queue("b", "silver")), "silver"),
        (on_volcano(in_volcanos_queue("b", "silver"), queue="bronze"), "bronze"),
    ],
    ids=["of the namespace", "of the pods", "of the set"],
)
def test_the_queue_is_the_sets_or_else_the_pods_or_else_the_namespaces(manifest, queue):
    annotations = {VOLCANOS_QUEUE_KEY: "gold"}
    namespace = {"metadata": {"name": "demo", "annotations": annotations}}

    assert queue_of(Manual(manifest, VOLCANO).add(kinds.NAMESPACE, namespace)) == queue


@pytest.mark.parametrize(("named", "errors"), [("gold", 0), ("shut", 1)])
def test_it_is_the_namespaces_queue_that_must_be_open_and_not_the_default_one(named, errors):
    annotated = {"namespace_annotations": lambda namespace: {VOLCANOS_QUEUE_KEY: named}}
    cluster = environment(EVERY_SCHEDULER, **with_queues(default=None), **annotated)

    found = lines(verdict(on_volcano(A), None, cluster).errors)

    assert ["'shut' is Closed" in error for error in found] == [True] * errors


def test_volcanos_annotation_moves_no_gang_that_exists_and_admission_says_so():
    before, after = on_volcano(clique("a")), on_volcano(in_volcanos_queue("a", "gold"))

    (warning,) = verdict(after, before, VOLCANO).warnings

    assert "only new gangs go to queue 'gold'" in warning.message
    assert queue_of(Manual(before, VOLCANO).bind_all().apply(after)) == "default"


def test_a_second_queue_in_volcanos_annotation_is_warned_about():
    manifest = on_volcano(in_volcanos_queue("a", "gold"), in_volcanos_queue("b", "default"))

    result = verdict(manifest, None, VOLCANO)

    assert (result.errors, lines(result.warnings)) == (
        [],
        [
            f"cliques[1].annotations[{VOLCANOS_QUEUE_KEY}]: is ignored: a gang has one queue, "
            "which is 'gold'"
        ],
    )


def test_a_queue_with_child_queues_is_refused():
    child = view({"kind": "Queue", "metadata": {"name": "child"}, "spec": {"parent": "gold"}})
    cluster = environment(EVERY_SCHEDULER, **with_queues(child=child))

    result = verdict(on_volcano(A, queue="gold"), None, cluster)

    assert ["Queue 'gold' has child queues" in error.message for error in result.errors] == [True]
    assert result.lasting_errors == verdict(on_volcano(A), None, cluster).errors == []


LEAST, CLAIMS = {"requests": {"cpu": "1m"}}, {"claims": [{"name": "gpus"}]}


@pytest.mark.parametrize(
    ("given", "of_pod", "defaults", "expected"),
    [
        ({}, {}, {}, LEAST),
        (CLAIMS, {}, {}, CLAIMS | LEAST),
        ({"limits": {"cpu": "0"}}, {}, {}, {"limits": {}} | LEAST),
        ({"requests": {"cpu": 0}, "limits": {"cpu": 2}}, {}, {}, {"limits": {"cpu": 2}} | LEAST),
        ({"requests": {"cpu": 0}}, {}, {"cpu": "1"}, LEAST),
        ({"limits": {"nvidia.com/gpu": 1}}, {}, {}, None),
        ({}, {"resources": {"limits": {"memory": "1Gi"}}}, {}, None),
        ({}, {"initContainers": gpus(1)["containers"]}, {}, None),
        ({}, {}, {"cpu": "1"}, None),
    ],
)
def test_only_a_pod_that_would_request_nothing_gets_a_request(given, of_pod, defaults, expected):
    spec = pod_spec(container={"resources": given}, **of_pod)
    limits = [{"type": "Container", "defaultRequest": defaults}]
    sim = Manual(on_volcano(clique("w", podSpec=spec)), VOLCANO)

    sim.add(kinds.LIMIT_RANGE, {"metadata": {"name": "l"}, "spec": {"limits": limits}}).settle()

    assert sim.pod_spec("app-0-w-0")["containers"][0]["resources"] == (expected or given)


@pytest.mark.parametrize(
    "refusal",
    [
        "exceeded quota: cap, requested: requests.cpu=1m, used: requests.cpu=0",
        "failed quota: cap: must specify requests.memory for: main",
    ],
)
def test_under_a_quota_that_forbids_the_cpu_a_pod_requests_storage_instead(refusal):
    def admit(write):
        is_pod = isinstance(write, Create) and write.kind == kinds.POD
        if is_pod and write.manifest["spec"]["containers"][0]["resources"] == LEAST:
            raise Refusal(refusal)
        return write

    instances = group("g", "l", "w", replicas=3)
    sim = Simulation(on_volcano(clique("l"), clique("w", 2), groups=[instances]), VOLCANO)
    sim.admit = admit

    for _ in range(4):
        sim.settle().wait(BACKOFF)

    assert (sim.settle().says("Ready"), len(sim.released())) == (("True", "Ready"), 9)
    resources = sim.pod_spec("app-0-g-2-w-1")["containers"][0]["resources"]
    assert resources == {"requests": {"ephemeral-storage": "1"}}


@pytest.mark.parametrize(("of_set", "expected"), [({}, "high"), ({"priorityClassName": "x"}, "x")])
def test_the_priority_is_the_sets_or_else_the_pods(of_set, expected):
    manifest = on_volcano(A, clique("b", podSpec=pod_spec(priorityClassName="high")), **of_set)

    (pod_group,) = Manual(manifest, VOLCANO).settle().all(POD_GROUP)

    assert pod_group.spec["priorityClassName"] == expected


@pytest.mark.parametrize(("chosen", "kept"), [(None, "of-namespace"), ("gold", "gold")])
def test_volcanos_own_choice_of_queue_stays_unless_the_set_made_one(chosen, kept):
    sim = Manual(on_volcano(A, queue=chosen), VOLCANO).settle()

    sim.patch(POD_GROUP, "app-0", {"spec": {"queue": "of-namespace"}})

    assert queue_of(sim) == kept


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        (on_volcano(A, queue="Gold!"), "'Gold!' cannot name a Queue"),
        (on_volcano(in_queue("a", "shut"), queue="gold"), "'shut' differs from 'gold' at metadata"),
        (on_volcano(in_queue("a", "gold"), clique("b")), "'default' differs from 'gold' at spec"),
        (on_volcano(A, queue="none"), "Volcano has no Queue 'none'; create it"),
        (on_volcano(A, queue="shut"), "Volcano's Queue 'shut' is Closed; open it"),
        (
            on_volcano(A | {"topologyConstraint": {"packDomain": "rack"}}),
            "cannot place by topology",
        ),
    ],
)
def test_what_volcano_would_refuse_is_refused(manifest, complaint):
    (error,) = lines(verdict(manifest, None, VOLCANO).errors)

    assert complaint in error


def test_a_queue_that_has_closed_blocks_neither_edits_nor_a_stored_set():
    manifest = on_volcano(A, queue="shut")

    assert verdict(manifest, manifest, VOLCANO).errors == []
    assert verdict(manifest, None, VOLCANO).lasting_errors == []
    assert len(verdict(manifest, on_volcano(A), VOLCANO).errors) == 1


def test_no_clique_can_be_added_in_a_queue_that_has_closed():
    one, two = on_volcano(A, queue="shut"), on_volcano(A, clique("new"), queue="shut")

    (error,) = verdict(two, one, VOLCANO).errors

    assert "Queue 'shut' is Closed" in error.message
    assert verdict(one, two, VOLCANO).errors == []


def test_a_volcano_without_sub_groups_gets_no_pods():
    old = environment(
        EVERY_SCHEDULER, spec_fields={POD_GROUP: frozenset({"minMember"})}, **CLUSTER_INFO
    )

    assert "upgrade to Volcano 1.14" in str(verdict(on_volcano(A), None, old).warnings[0])
    sim = Manual(on_volcano(A), old).settle()
    assert (len(sim.gated()), sim.released()) == (3, [])


def test_a_running_gang_heals_although_its_set_now_names_a_bad_queue():
    sim = Manual(on_volcano(A, queue="gold"), VOLCANO).bind_all()

    sim.patch(kinds.SET, "app", {"metadata": {"annotations": {QUEUE_KEY: "Not_A_Name"}}})
    sim.lose("app-0-a-0")

    assert (len(sim.bind_all().pods()), queue_of(sim)) == (3, "gold")
