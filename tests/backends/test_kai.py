import re
from collections import Counter

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from grove.api import kinds, labels
from grove.backends.kai.objects import POD_GROUP, QUEUE
from grove.plan.core.writes import merged
from grove.plan.model import revisions
from tests.support.gang_schedulers import KAI_V14 as V14
from tests.support.gang_schedulers import KAI_V15 as V15
from tests.support.harness import Harness
from tests.support.manifests import (
    EVERY_SCHEDULER,
    KAI,
    LEVELS,
    binding,
    clique,
    group,
    on_kai,
    pack,
    pod_spec,
)
from tests.support.manual import PARENTS, Manual
from tests.support.simulation import Simulation
from tests.support.strategies import components
from tests.support.views import accepted_template_of, environment, lines, verdict, view

A, B = clique("a", 3, minAvailable=2), clique("b")
NAME = "app-0-2a97516c"
"""Of the base gang's PodGroup in the namespace `demo`."""


def queue(name, **spec):
    return view({"kind": "Queue", "metadata": {"name": name}, "spec": spec})


def kai(fields=None, *, config=EVERY_SCHEDULER, queues=None, **cluster_info):
    queues = queues or [queue("default-queue"), queue("other")]
    return environment(
        config,
        served=frozenset({POD_GROUP, QUEUE}),
        spec_fields={POD_GROUP: fields} if fields else {},
        objects={QUEUE: {each.metadata.name: each for each in queues}},
        **cluster_info,
    )


def spec_of(sim, name=NAME):
    return sim.manifest(POD_GROUP, name)["spec"]


def unversioned(manifest):
    return merged(manifest, {"metadata": {"resourceVersion": None, "generation": None}})


def first_pod(sim):
    return sim.pods()["app-0-a-0"].metadata


def test_a_gang_becomes_a_pod_group_with_a_leaf_for_each_clique():
    manifest = on_kai(A, B, annotations={"team": "x"}, priorityClassName="high")

    sim = Manual(manifest, kai()).settle()

    assert spec_of(sim) == {
        "minMember": 3,
        "queue": "default-queue",
        "priorityClassName": "high",
        "stalenessGracePeriod": "-1s",
        "subGroups": [{"name": "app-0-a", "minMember": 2}, {"name": "app-0-b", "minMember": 1}],
    }
    (pod_group,), (gang,) = sim.all(POD_GROUP), sim.all(kinds.GANG)
    assert pod_group.metadata.controlled_by(gang.metadata)
    assert pod_group.metadata.labels == gang.metadata.labels | {"grove.io/podgang": "app-0"}
    assert pod_group.metadata.annotations["team"] == "x"
    assert gang.metadata.annotations["kai.scheduler/skip-podgrouper"] == "true"


def test_a_pods_marks_override_the_users_and_are_restored():
    sim = Manual(on_kai(clique("a", annotations={"pod-group-name": "mine"})), kai()).settle()
    name = first_pod(sim).name
    born = sim.manifest(kinds.POD, name)

    stripped = {"annotations": {"pod-group-name": "pg-app-0-uid"}}
    stripped["labels"] = {"kai.scheduler/subgroup-name": None}
    sim.patch(kinds.POD, name, {"metadata": stripped})

    assert born["spec"]["schedulerName"] == KAI
    assert born["metadata"]["labels"]["kai.scheduler/subgroup-name"] == "app-0-a"
    assert born["metadata"]["annotations"] == {
        "pod-group-name": NAME,
        "kai.scheduler/skip-podgrouper": "true",
        "grove.io/incarnation": "0",
    }
    assert unversioned(sim.settle().manifest(kinds.POD, name)) == unversioned(born)


def test_no_pod_is_released_until_the_pod_group_exists():
    sim = Simulation(on_kai(A), kai()).refuse(lambda kind, manifest: kind == POD_GROUP)

    assert (len(sim.settle().pods()), sim.released()) == (3, [])
    assert re.match("WriteFailed: .*exceeded quota", sim.progress())
    assert "PodGroup app-0" in sim.events("PodGangSyncFailed")[0]
    assert sim.progress(kinds.CLIQUE, "app-0-a").startswith("WaitingForGang")

    sim.admit = lambda write: write
    assert len(sim.wait(1).settle().released()) == 3
    assert sim.progress().startswith("Complete")


def test_without_kai_pods_stay_gated_and_admission_warns():
    absent = environment(EVERY_SCHEDULER)

    result = verdict(on_kai(A), None, absent)

    assert result.errors == []
    assert "does not serve podgroups.scheduling.run.ai v2alpha2" in str(result.warnings[0])
    sim = Manual(on_kai(A), absent).settle()
    assert (len(sim.gated()), sim.released()) == (3, [])


def test_what_kai_and_people_wrote_stays_while_grove_repairs_its_own():
    sim = Manual(on_kai(A, labels={"kai.scheduler/node-pool": "first"}), kai()).settle()
    theirs = {
        "metadata": {
            "labels": {"kai.scheduler/queue": "moved", "kai.scheduler/node-pool": "second"},
            "annotations": {"kai.scheduler/last-start-timestamp": "noon"},
        },
        "spec": {
            "queue": "moved",
            "markUnschedulable": False,
            "schedulingBackoff": -1,
            "preemptibility": "preemptible",
            "preemptionDelay": "5m",
            "stalenessGracePeriod": "10m",
        },
    }
    expected = unversioned(merged(sim.manifest(POD_GROUP, NAME), theirs))
    del expected["metadata"]["annotations"][labels.CHOSEN_FIELDS]
    damage = {"spec": {"minMember": 9, "minSubGroup": 1, "subGroups": None}}

    sim.patch(POD_GROUP, NAME, theirs)
    sim.patch(POD_GROUP, NAME, damage)

    assert unversioned(sim.settle().manifest(POD_GROUP, NAME)) == expected


def test_what_kais_own_grouper_would_read_is_honoured():
    worker = clique(
        "w",
        labels={"kai.scheduler/node-pool": "gpus", "kai.scheduler/queue": "other"},
        annotations={"kai.scheduler/preemption-delay": "5m"},
        podSpec=pod_spec(priorityClassName="of-pods"),
    )
    asked = {
        "labels": {"kai.scheduler/preemptibility": "non-preemptible"},
        "annotations": {"kai.scheduler/staleness-grace-period": "1h"},
    }

    sim = Manual(on_kai(worker, queue=None, **asked), kai()).settle()
    by_label = Manual(on_kai(worker, queue=None, labels={"priorityClassName": "l"}), kai()).settle()

    assert {(k, v) for k, v in spec_of(sim).items() if k != "subGroups"} >= {
        ("queue", "other"),
        ("priorityClassName", "of-pods"),
        ("preemptibility", "non-preemptible"),
        ("preemptionDelay", "5m"),
        ("stalenessGracePeriod", "1h"),
    }
    assert sim.all(POD_GROUP)[0].metadata.labels["kai.scheduler/node-pool"] == "gpus"
    assert spec_of(by_label)["priorityClassName"] == "l"


def test_a_change_of_only_the_sets_metadata_reaches_the_pod_group():
    sim = Simulation(on_kai(A), kai()).settle()

    asked = {"kai.scheduler/staleness-grace-period": "10m"}
    sim.patch(kinds.SET, "app", {"metadata": {"annotations": asked}})

    assert spec_of(sim.settle())["stalenessGracePeriod"] == "10m"


def test_what_the_set_stops_asking_for_is_taken_back():
    asked = {
        "kai.scheduler/preemptibility": "preemptible",
        "kai.scheduler/staleness-grace-period": "10s",
    }
    sim = Manual(on_kai(A, annotations=asked), kai()).settle()
    sim.patch(POD_GROUP, NAME, {"spec": {"preemptionDelay": "5m"}})

    sim.patch(kinds.SET, "app", {"metadata": {"annotations": None}})

    plain = spec_of(Manual(on_kai(A), kai()).settle())
    del plain["preemptibility"]  # The released pods may have been placed beyond the quota.
    assert spec_of(sim.settle()) == plain | {"preemptionDelay": "5m"}


def test_a_value_that_kai_could_not_read_is_warned_about_and_not_sent():
    manifest = on_kai(A, annotations={"kai.scheduler/preemption-delay": "1d"})

    (warning,) = lines(verdict(manifest, None, kai()).warnings)

    assert warning.startswith("metadata.annotations[kai.scheduler/preemption-delay]: is ignored")
    assert "preemptionDelay" not in spec_of(Manual(manifest, kai()).settle())


def in_queue(name, queue, where="labels"):
    return clique(name, **{where: {"kai.scheduler/queue": queue}})


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        (
            on_kai(A, queue=None),
            "metadata.labels[kai.scheduler/queue]: kai-scheduler needs a queue",
        ),
        (
            on_kai(in_queue("a", "other", "annotations")),
            "cliques[0].annotations[kai.scheduler/queue]: 'other' differs from 'default-queue'",
        ),
        (
            on_kai(in_queue("a", "other"), in_queue("b", "default-queue"), queue=None),
            "cliques[1].labels[kai.scheduler/queue]: 'default-queue' differs from 'other'",
        ),
    ],
)
def test_a_set_needs_exactly_one_queue(manifest, complaint):
    (error,) = lines(verdict(manifest, None, kai()).errors)
    new, sim = Manual(manifest, kai()).settle(), Manual(manifest, kai())
    # An earlier release has accepted this one.
    revision = revisions.describe(accepted_template_of(manifest), [])
    sim.add(kinds.REVISION, revisions.creation(sim.pcs.metadata, 1, revision).manifest).settle()

    assert error.startswith(complaint)
    assert (new.says("Progressing"), new.pods()) == (("False", "InvalidSpec"), {})
    assert sim.events("KAIBackendMappingFailed")
    assert sim.gated()
    assert (sim.all(POD_GROUP), sim.released()) == ([], [])


def test_a_label_wins_over_an_annotation():
    manifest = on_kai(A, annotations={"kai.scheduler/queue": "other"})

    assert verdict(manifest, None, kai()).errors == []
    assert spec_of(Manual(manifest, kai()).settle())["queue"] == "default-queue"


@pytest.mark.parametrize(
    ("name", "flaw"),
    [("gone", "KAI has no Queue 'gone'"), ("top", "has child queues"), ("lost", "'x' is missing")],
)
def test_a_queue_that_cannot_schedule_is_warned_about_when_it_is_chosen(name, flaw):
    cluster = kai(
        queues=[queue("top"), queue("leaf", parentQueue="top"), queue("lost", parentQueue="x")]
    )
    manifest = on_kai(A, queue=name)

    (warning,) = verdict(manifest, None, cluster).warnings

    assert flaw in warning.message
    assert verdict(manifest, manifest, cluster).warnings == []
    assert verdict(on_kai(A, queue="leaf"), None, cluster).warnings == []


def test_a_new_queue_is_said_not_to_reach_existing_gangs():
    (warning,) = verdict(on_kai(A, queue="other"), on_kai(A), kai()).warnings

    assert "gangs that exist stay in queue 'default-queue'" in warning.message


def test_so_is_a_new_node_pool():
    first, second = (on_kai(A, labels={"kai.scheduler/node-pool": pool}) for pool in "ab")

    (warning,) = verdict(second, first, kai()).warnings

    assert "gangs that exist stay in node pool 'a'" in warning.message
    assert verdict(first, first, kai()).warnings == []


def test_an_orphan_is_adopted_although_it_is_not_named_like_its_gang():
    sim = Manual(on_kai(A), kai()).settle()
    before = unversioned(sim.manifest(POD_GROUP, NAME))

    sim.patch(POD_GROUP, NAME, {"metadata": {"ownerReferences": None}})

    assert [unversioned(m) for m in sim.settle().manifests(POD_GROUP).values()] == [before]


def test_namesakes_are_warned_about_or_avoided_but_a_gang_is_never_renamed():
    plain = {"profiles": [{"name": KAI, "config": {"uniquePodGroupNames": False}}]}
    namesakes = {"namespaces_with": lambda kind, name: ["demo", "staging"] * (name == "app-0")}

    (warning,) = verdict(on_kai(A), None, kai(config=plain, **namesakes)).warnings
    new = Manual(on_kai(A), kai(**namesakes)).settle()
    old = Manual(on_kai(A), kai(config=plain)).settle()
    old.environment = kai(**namesakes)
    old.restart()

    assert "namesake in namespace staging" in warning.message
    assert list(new.manifests(POD_GROUP)) == ["app-0-2a97516c"]
    assert first_pod(new).annotations["pod-group-name"] == "app-0-2a97516c"
    assert list(old.settle().manifests(POD_GROUP)) == ["app-0"]


def test_a_clique_at_zero_leaves_the_pod_group_and_an_empty_gang_has_none():
    sim = Manual(on_kai(A, B), kai()).bind_all()

    sim.scale(kinds.CLIQUE, "app-0-a", 0)
    assert spec_of(sim.settle())["subGroups"] == [{"name": "app-0-b", "minMember": 1}]
    sim.scale(kinds.CLIQUE, "app-0-a", 3)
    assert list(sim.bind_all().manifests(POD_GROUP)) == [NAME]
    sim.scale(kinds.CLIQUE, "app-0-a", 0)
    sim.scale(kinds.CLIQUE, "app-0-b", 0)
    assert sim.settle().all(POD_GROUP) == []


def test_where_kai_always_evicts_a_returning_clique_cannot_endanger_the_serving_ones():
    sim = Manual(on_kai(A, B), kai(V15)).bind_all()
    sim.scale(kinds.CLIQUE, "app-0-a", 0)
    sim.settle()

    sim.scale(kinds.CLIQUE, "app-0-a", 3)
    sim.settle()

    assert [each["name"] for each in spec_of(sim)["subGroups"]] == ["app-0-b"]
    assert spec_of(sim, f"{NAME}.a")["subGroups"] == [{"name": "app-0-a", "minMember": 2}]
    assert {p.metadata.annotations["pod-group-name"] for p in sim.pods("app-0-a").values()} == {
        f"{NAME}.a"
    }
    assert "stalenessGracePeriod" not in spec_of(sim)
    assert list(sim.bind_all().manifests(POD_GROUP)) == [NAME]
    assert "older than v0.17" in str(verdict(on_kai(A), None, kai(V15)).warnings[0])


def test_where_kai_always_evicts_a_minimum_rises_only_as_pods_bind():
    sim = Manual(on_kai(clique("a", 3), B), kai(V15)).bind_all()
    whole = spec_of(sim)
    sim.scale(kinds.CLIQUE, "app-0-a", 1)
    sim.settle()

    sim.scale(kinds.CLIQUE, "app-0-a", 3)

    assert spec_of(sim.settle())["subGroups"][0] == {"name": "app-0-a", "minMember": 1}
    assert spec_of(sim.bind_all()) == whole
    sim.patch(POD_GROUP, NAME, {"spec": {"subGroups": whole["subGroups"][1:]}})
    assert spec_of(sim.settle()) == whole


def test_a_kai_that_regroups_pods_is_reported_and_not_fought():
    sim = Manual(on_kai(A), kai(V14)).settle()
    sim.patch(
        kinds.POD, first_pod(sim).name, {"metadata": {"annotations": {"pod-group-name": "pg-x"}}}
    )

    assert first_pod(sim.settle()).annotations["pod-group-name"] == "pg-x"
    assert sim.says("GangSchedulingDegraded") == ("True", "SchedulerTooOld")


RACK, ZONE = pack("rack")["topologyConstraint"], pack(preferred="zone")["topologyConstraint"]
NESTED = on_kai(
    clique("router") | pack("host"),
    A,
    B,
    groups=[group("dec", "a", "b", topologyConstraint=RACK)],
    topologyConstraint=ZONE,
)


def test_topology_groups_become_parents():
    spec = spec_of(Manual(NESTED, kai()).settle())

    def level(strength, domain):
        return {"topology": "grove-topology", f"{strength}TopologyLevel": LEVELS[domain]}

    assert spec["topologyConstraint"] == level("preferred", "zone")
    assert spec["subGroups"] == [
        {"name": "app-0-dec-0", "minSubGroup": 2, "topologyConstraint": level("required", "rack")},
        {"name": "app-0-router", "minMember": 1, "topologyConstraint": level("required", "host")},
        {"name": "app-0-dec-0-a", "minMember": 2, "parent": "app-0-dec-0"},
        {"name": "app-0-dec-0-b", "minMember": 1, "parent": "app-0-dec-0"},
    ]
    assert "minSubGroup" not in spec_of(Manual(NESTED, kai(V14)).settle())["subGroups"][0]


def test_kai_is_given_the_topology_that_the_binding_refers_to():
    sim = Manual(NESTED, kai(bindings=[binding(kai="theirs")])).settle()

    assert spec_of(sim)["topologyConstraint"]["topology"] == "theirs"


@pytest.mark.parametrize("fallback", [None, "dc"])
def test_a_gang_that_lost_its_topologys_name_falls_back_to_kais_annotation(fallback):
    sim = Manual(NESTED, kai()).settle()
    names = {labels.TOPOLOGY_NAME: None, "kai.scheduler/topology": fallback}
    sim.patch(kinds.GANG, "app-0", {"metadata": {"annotations": names}})

    (result,) = sim.backend_results()

    if fallback:
        assert result.writes[0].patch["spec"]["topologyConstraint"] == {"topology": "dc"}
    else:
        assert "names no topology" in str(result.error)


def test_a_clique_named_like_a_parent_is_refused():
    manifest = on_kai(clique("g-0"), B, groups=[group("g", "b", topologyConstraint=RACK)])

    (error,) = lines(verdict(manifest, None, kai()).errors)

    assert error.startswith("cliques[0].name: in KAI it would share a name with a replica of")


def assert_kais_rules(spec, pods):
    """Those of its CRD, its webhook and its scheduler."""
    subgroups = {each["name"]: each for each in spec["subGroups"]}
    children = Counter(each["parent"] for each in spec["subGroups"] if "parent" in each)
    assert len(subgroups) == len(spec["subGroups"])
    assert spec["minMember"] >= 1
    assert "minSubGroup" not in spec
    assert children.keys() <= subgroups.keys()
    for name, subgroup in subgroups.items():
        assert re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name)
        if name in children:
            assert "minMember" not in subgroup
            assert "parent" not in subgroup, "so there is no cycle"
            assert subgroup["minSubGroup"] == children[name]
        else:
            assert "minSubGroup" not in subgroup
            assert 1 <= subgroup["minMember"] <= pods[name]
    assert pods.keys() == subgroups.keys() - children.keys(), "every pod is in a leaf"


@given(components(st.sampled_from([None, RACK, ZONE])))
def test_every_admitted_set_keeps_kais_rules(drawn):
    cliques, groups = drawn
    manifest = on_kai(*cliques, groups=groups)
    assume(not verdict(manifest, None, kai()).errors)

    sim = Manual(manifest, harness=Harness(kai())).create_children().bind_all(without=PARENTS)

    pods_in = {}
    for pod in sim.pods().values():
        leaves = pods_in.setdefault(pod.metadata.annotations["pod-group-name"], Counter())
        leaves[pod.metadata.labels["kai.scheduler/subgroup-name"]] += 1
    assert pods_in.keys() == sim.manifests(POD_GROUP).keys()
    assert len(sim.pods()) == sum(pclq.spec.replicas for pclq in sim.all(kinds.CLIQUE))
    for name, pods in pods_in.items():
        assert_kais_rules(spec_of(sim, name), pods)
