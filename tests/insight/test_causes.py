"""What `grove explain` finds, in states that the operator's decisions have brought about."""

from dataclasses import replace
from datetime import timedelta

import pytest

from grove.api import kinds
from grove.api.core import Builtin, Stateful
from grove.api.meta import ObjectMeta
from grove.backends import BACKENDS
from grove.backends.kai import objects as kai
from grove.insight.causes import Selection, explain
from grove.insight.causes.cause import Evidence, Why, classify, short_duration
from grove.insight.progress import latest_lease, unreconciled
from grove.plan.model.cluster_info import ClusterInfo
from tests.support.datacenter import Datacenter
from tests.support.manifests import (
    DISJOINT,
    IN_ORDER,
    KAI,
    clique,
    disjoint,
    gpus,
    group,
    on_kai,
    pack,
    pcs,
    pod_spec,
)
from tests.support.simulation import Simulation
from tests.support.views import NOW, environment, seconds


def causes(sim, selection=None, **evidence):
    return explain(sim.snapshot(), Evidence(**evidence), sim.now, selection)


def reasons(sim, selection=None, **evidence):
    return [cause.why for cause in causes(sim, selection, **evidence)]


def web(tag="1", size=3, pace=None, **fields):
    return pcs(clique("web", size, minAvailable=1, image=f"m:{tag}", pace=pace), **fields)


def test_a_set_that_is_well_has_no_cause():
    assert causes(Simulation(web()).settle()) == []


def test_many_pods_with_one_cause_are_told_once():
    (cause,) = causes(Simulation(web("broken", replicas=2)).settle())

    assert (cause.why, cause.more, cause.noun) == (Why.IMAGE_PULL, 5, "pod")


def test_a_part_is_explained_by_what_it_waits_for_and_not_by_its_neighbours():
    parts = clique("store", image="m:broken"), clique("api"), clique("ui")
    sim = Simulation(pcs(*parts, replicas=2, cliqueStartupType=IN_ORDER)).settle()
    sim.heal("app-1-store-0").settle().crash("app-1-api-0").settle()

    assert reasons(sim)[:3] == [Why.IMAGE_PULL, Why.CRASH_LOOP, Why.WAITING_FOR_PARENTS]
    assert reasons(sim, Selection(["app-0-ui"])) == [Why.IMAGE_PULL, *[Why.WAITING_FOR_PARENTS] * 2]
    assert reasons(sim, Selection(["app-0-store"])) == [Why.IMAGE_PULL]


def test_a_ready_pod_is_not_blamed_for_its_sibling():
    sim = Simulation(web()).settle().crash("app-0-web-1").settle()
    well, ill = (sim.pods()[f"app-0-web-{index}"].metadata.name for index in range(2))

    assert reasons(sim, Selection(["app-0-web"], well)) == []
    assert reasons(sim, Selection(["app-0-web"], ill)) == [Why.CRASH_LOOP]


def test_nor_is_it_for_a_sibling_that_waits_for_room():
    site = Datacenter(count=1)
    sim = site.add(pcs(clique("w", 2, minAvailable=1, podSpec=gpus(8))))
    site.settle()
    running, waiting = (Selection(["app-0-w"], pod.metadata.name) for pod in sim.pods().values())

    assert reasons(sim, running) == []
    assert len(reasons(sim, waiting)) == 1


def _container(**fields):
    return {"phase": "Running", "containerStatuses": [{"name": "main", "ready": False} | fields]}


@pytest.mark.parametrize(
    ("status", "why", "words"),
    [
        (
            _container(
                state={"waiting": {"reason": "ErrImagePull", "message": "denied"}}, image="x"
            ),
            Why.IMAGE_PULL,
            "cannot pull image x (ErrImagePull): denied",
        ),
        (
            _container(state={"waiting": {"reason": "CreateContainerConfigError", "message": "s"}}),
            Why.CONTAINER_ERROR,
            "cannot start (CreateContainerConfigError): s",
        ),
        (
            _container(
                state={"waiting": {"reason": "CrashLoopBackOff"}},
                lastState={"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
                restartCount=4,
            ),
            Why.CRASH_LOOP,
            "(exit code 137, OOMKilled, 4 restarts)",
        ),
        ({"phase": "Failed", "reason": "Evicted"}, Why.CRASH_LOOP, "has ended (Evicted)"),
        (_container(ready=True), Why.NODE_LOST, "which has stopped reporting"),
        (_container(started=True), Why.NOT_READY, "fails its readiness probe"),
        (
            _container(
                started=True,
                lastState={"terminated": {"exitCode": 1, "finishedAt": "2029-12-31T23:00:00Z"}},
                restartCount=1,
            ),
            Why.NOT_READY,
            "fails its readiness probe; it last ended 1h ago (exit code 1, 1 restart)",
        ),
        (
            _container(
                lastState={"terminated": {"exitCode": 1, "finishedAt": "2029-12-31T23:59:00Z"}}
            ),
            Why.CRASH_LOOP,
            "is in a crash loop",
        ),
        (_container(started=False), Why.STARTING, "is still starting on node"),
    ],
)
def test_a_pod_on_a_node_is_explained_by_its_containers(status, why, words):
    sim = Simulation(web()).settle()
    unready = {"conditions": [{"type": "Ready", "status": "False"}]}
    sim.patch(kinds.POD, sim.pods()["app-0-web-0"].metadata.name, {"status": status | unready})

    (cause,) = causes(sim)

    assert cause.why is why
    assert words in cause.sentence


@pytest.mark.parametrize(
    ("message", "pinned", "why"),
    [
        ("0/4 nodes are available: 4 Insufficient nvidia.com/gpu.", False, Why.NO_CAPACITY),
        ("0/4 nodes are available: 2 Insufficient nvidia.com/gpu.", True, Why.NO_DOMAIN_FITS),
        ("2 node(s) didn't match Pod's node affinity/selector.", False, Why.NO_MATCHING_NODE),
        ("2 node(s) didn't have enough resources: GPUs.", False, Why.NO_CAPACITY),
        ("topology t, requirement rack couldn't be satisfied for job", False, Why.NO_DOMAIN_FITS),
        ("team quota has reached the allowable limit of GPUs.", False, Why.QUOTA_EXCEEDED),
        ("Non-preemptible workload is over quota.", False, Why.QUOTA_EXCEEDED),
        ('persistentvolumeclaim "quota" not found.', False, Why.UNSCHEDULABLE),
        ("2 node(s) had untolerated taint {quota: a}.", False, Why.NO_MATCHING_NODE),
        ("could not find ResourceClaim default/model-quota-a", False, Why.UNSCHEDULABLE),
        ("pod has unbound immediate PersistentVolumeClaims.", False, Why.UNSCHEDULABLE),
    ],
)
def test_a_schedulers_verdict_is_sorted_by_its_words(message, pinned, why):
    assert classify(message, pinned=pinned) is why


@pytest.mark.parametrize(
    ("workers", "why"),
    [
        (clique("w", 17, podSpec=gpus(8)), Why.NO_CAPACITY),
        (clique("w", 5, podSpec=gpus(8)) | pack("rack"), Why.NO_DOMAIN_FITS),
        (clique("w", 2, podSpec=pod_spec(nodeSelector={"a": "b"})), Why.NO_MATCHING_NODE),
    ],
)
def test_so_is_what_grove_says_of_a_gang_that_it_holds(workers, why):
    site = Datacenter()
    sim = site.add(pcs(workers))
    site.settle()

    assert reasons(sim) == [why]


def test_gpus_that_are_free_but_out_of_reach_are_mentioned():
    site = Datacenter(count=2)
    pinned = gpus(8) | {"nodeSelector": {"kubernetes.io/hostname": "rack0-node0"}}
    sim = site.add(pcs(clique("w", 2, podSpec=pinned)))
    site.settle()

    (cause,) = causes(sim)

    assert cause.sentence.endswith("has 8 free; 8 more are on nodes that these pods may not use")


def test_a_scaled_gang_and_a_placed_part_both_lead_to_the_part_without_nodes():
    manifest = disjoint(second=clique("lpu", image="m:huge"))
    sim = Simulation(manifest, environment(DISJOINT, served={kai.POD_GROUP})).settle()

    behind = [Why.UNSCHEDULABLE, Why.WAITING_FOR_OTHER_SCHEDULER]
    assert reasons(sim, Selection(["app-0-g-0-gpu"])) == [*behind, Why.TERMINATION_COUNTDOWN]
    assert reasons(sim, Selection(["app-0-g-1-gpu"]))[:3] == [*behind, Why.WAITING_FOR_BASE_GANG]


def test_the_countdown_ends_when_the_operator_acts():
    groups = [group("g", "w", replicas=2)]
    sim = Simulation(pcs(clique("w"), groups=groups, terminationDelay="10m")).settle()
    before = sim.crash("app-0-g-1-w-0").settle().wait(90).uids()

    _, countdown = causes(sim)

    assert countdown.sentence == (
        "In 8m30s, at 2030-01-01 00:10:00 UTC, Grove recreates all pods of replica 1 of app-0-g, "
        "because PodClique app-0-g-1-w is below minAvailable"
    )
    assert sim.wait(509).settle().replaced_since(before) == []
    assert sim.wait(1).settle().replaced_since(before) == ["app-0-g-1-w-0"]


def test_an_update_stalls_on_bad_pods_with_no_deadline_and_on_slow_ones_with_one():
    bad = Simulation(web()).settle().apply(web("broken")).settle()
    slow = Simulation(web(pace={"progressDeadline": "1m"})).settle()
    slow.starts = lambda pod: False
    slow.apply(web("2", pace={"progressDeadline": "1m"})).settle()

    assert reasons(bad) == [Why.IMAGE_PULL, Why.ROLLOUT_STALLED]
    assert reasons(slow) == [Why.STARTING, Why.UPDATING]
    assert reasons(slow.wait(60).settle()) == [Why.STARTING, Why.ROLLOUT_STALLED]


def test_an_update_does_not_stall_on_pods_that_never_had_nodes():
    sim = Simulation(web())
    sim.fits = lambda pod: pod.index < 2

    (cause,) = causes(sim.settle().apply(web("2")).settle())

    assert cause.why is Why.UNSCHEDULABLE
    assert sim.tags() == ["2"] * 3


@pytest.mark.parametrize(
    ("strategy", "tag", "why", "latent"),
    [
        ({"paused": True}, "2", Why.ROLLOUT_PAUSED, False),
        ({"paused": True}, "1", Why.ROLLOUT_PAUSED, True),
        ({"partition": 1}, "2", Why.OUTDATED_PODS, False),
        ("OnDelete", "2", Why.OUTDATED_PODS, False),
    ],
)
def test_outdated_pods_are_explained_by_what_holds_them(strategy, tag, why, latent):
    (cause,) = causes(Simulation(web()).settle().apply(web(tag, strategy=strategy)).settle())

    assert (cause.why, cause.latent) == (why, latent)


@pytest.mark.parametrize(
    ("strategy", "cure"),
    [({"paused": True}, "resume"), ({"partition": 1}, "partition"), ("OnDelete", "delete")],
)
def test_a_failing_pod_whose_template_was_corrected_needs_only_its_update(strategy, cure):
    sim = Simulation(web("broken")).settle().apply(web(strategy=strategy)).settle()

    root, *_ = causes(sim)

    assert root.sentence.endswith("Its template is no longer the spec's")
    assert cure in str(root.advice[0])
    assert "Correct the image" not in str(root.advice)


def test_a_part_that_is_ready_and_current_is_not_held_up_by_the_update_of_another():
    def two(tag):
        return pcs(clique("a", image=f"m:{tag}"), clique("b"), replicas=2, strategy="OnDelete")

    sim = Simulation(two("1")).settle().apply(two("2")).settle()

    assert reasons(sim, Selection(["app-0-b"])) == []
    (cause,) = causes(sim, Selection(["app-1-a"]))
    assert cause.advice[0].command[-1] == sim.pods()["app-1-a-0"].metadata.name


def test_the_queue_that_counts_is_the_one_that_the_gangs_are_in():
    sim = Simulation(
        on_kai(clique("w"), queue="typo"), environment(DISJOINT, served={kai.POD_GROUP})
    )
    sim.fits = lambda pod: False
    sim.settle().patch(kinds.SET, "app", {"metadata": {"labels": {kai.QUEUE_KEY: "right"}}})
    evidence = {
        "backends": {KAI: BACKENDS[KAI](BACKENDS[KAI].Settings())},
        "cluster_info": ClusterInfo(
            served={kai.QUEUE}, objects={kai.QUEUE: {"right": Stateful(ObjectMeta())}}
        ),
    }

    root, _ = causes(sim.settle(), **evidence, scheduler_objects={KAI: sim.all(kai.POD_GROUP)})

    assert root.sentence.startswith("KAI has no Queue 'typo'")
    assert reasons(sim, **evidence) == [Why.UNSCHEDULABLE]


def test_work_is_owed_exactly_until_the_operator_has_done_it():
    sim = Simulation(pcs(clique("web", 2), clique("w"), groups=[group("g", "w")]))
    for disturb in (
        lambda: sim,
        lambda: sim.scale(kinds.SET, "app", 2),
        lambda: sim.scale(kinds.GROUP, "app-0-g", 2),
        lambda: sim.scale(kinds.CLIQUE, "app-0-web", 3),
        lambda: sim.lose("app-0-web-0"),
        lambda: sim.crash("app-0-web-1"),
    ):
        assert unreconciled(disturb().snapshot())
        assert unreconciled(sim.settle().snapshot()) is None


def test_a_lease_counts_unless_the_set_was_looked_after_since_it_ran_out():
    def lease(age):
        spec = {"renewTime": (NOW - seconds(age)).isoformat(), "leaseDurationSeconds": 15}
        return Builtin(ObjectMeta("lease", "home"), spec)

    snapshot = Simulation(web()).settle().snapshot()

    assert latest_lease([lease(60)], snapshot) is None
    lease = latest_lease([lease(60), lease(5)], snapshot)
    evidence = Evidence(lease=lease, no_operator=True)
    (cause,) = explain(snapshot, evidence, NOW + seconds(55))
    assert cause.sentence == "No operator is running: the Lease home/lease was last renewed 1m ago"
    (cause,) = explain(snapshot, replace(evidence, lease=lease._replace(holder="pod-1")), NOW)
    assert cause.sentence.startswith("The operator pod-1 holds its Lease")


@pytest.mark.parametrize(
    ("total", "text"), [(-5, "0s"), (59, "59s"), (60, "1m"), (3725, "1h2m"), (90061, "1d1h")]
)
def test_a_duration_has_two_units_at_most(total, text):
    assert short_duration(timedelta(seconds=total)) == text


def _ranks(image="model:1", **spec):
    pod = gpus(8)
    pod["containers"][0]["image"] = image
    return clique("w", 4, podSpec=pod, **spec)


@pytest.mark.parametrize(
    ("manifest", "edited", "expected", "selector"),
    [
        (
            pcs(_ranks() | pack("rack")),
            None,
            "Grove moves PodClique app-0-w as soon as all of it fits into another rack.",
            "grove.io/podclique=app-0-w",
        ),
        (
            pcs(_ranks(), groups=[group("g", "w") | pack("rack")], **pack("zone")),
            None,
            "replica 0 of app-0-g as soon as all of it fits into another rack of its zone.",
            "grove.io/podcliquescalinggroup=app-0-g,grove.io/podcliquescalinggroup-replica-index=0",
        ),
        (
            pcs(_ranks() | pack("rack"), strategy="OnDelete"),
            pcs(_ranks("model:2") | pack("rack"), strategy="OnDelete"),
            "Grove does not move PodClique app-0-w, since its pods would get another template.",
            "grove.io/podclique=app-0-w",
        ),
        (pcs(_ranks(minAvailable=3) | pack("rack")), None, "so Grove does not move it.", None),
        (pcs(_ranks(), **pack("rack")), None, "serves and it fits into another rack.", None),
    ],
)
def test_for_a_pod_that_is_stuck_in_its_rack_the_advice_says_whether_grove_moves_it(
    manifest, edited, expected, selector
):
    site = Datacenter(4)
    app = site.add(manifest).settle().apply(edited or manifest).settle()
    site.drain("rack0-node0").settle()
    (name,) = (pod.metadata.name for pod in app.pods().values() if not pod.scheduled)
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    verdict["message"] = "1 node(s) were unschedulable, 3 Insufficient nvidia.com/gpu."
    app.patch(kinds.POD, name, {"status": {"conditions": [verdict]}})

    cause = causes(app)[0]

    assert cause.why is Why.NO_DOMAIN_FITS
    assert cause.advice[0].text.startswith("Free room in the rack of its other pods")
    assert cause.advice[0].text.endswith(expected)
    deletions = [advice.command[-1] for advice in cause.advice if "delete" in advice.command]
    assert deletions == ([selector] if selector else [])
