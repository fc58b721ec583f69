"""Sets whose cliques use different schedulers."""

import hashlib

from grove.api import kinds, labels, names
from grove.backends import volcano
from grove.backends.kai.objects import POD_GROUP
from grove.plan.core.writes import Delete
from grove.plan.model import revisions
from grove.plan.validation import validate_set
from grove.plan.workload.takeover import default_scheduler_in_use
from tests.support.manifests import (
    DISJOINT,
    EVERY_SCHEDULER,
    KAI,
    LPX,
    clique,
    disjoint,
    group,
    on,
    pack,
    pcs,
)
from tests.support.manual import Manual
from tests.support.simulation import Simulation
from tests.support.views import (
    NOW,
    accepted_template_of,
    changed,
    environment,
    lines,
    seconds,
    verdict,
    view,
)

SERVED = frozenset({POD_GROUP, volcano.POD_GROUP})
RELAXED = environment(DISJOINT, served=SERVED)
ENFORCED = environment(EVERY_SCHEDULER, served=SERVED)
GPU, LPU = "app-0-g-0-gpu", "app-0-g-0-lpu"
RACK = {"topologyConstraint": {"pack": {"preferred": "rack"}}}


def test_by_default_the_refusal_names_cliques_schedulers_and_the_setting():
    assert lines(verdict(disjoint(), None, ENFORCED).errors) == [
        "cliques: must all use one scheduler, but use kai-scheduler (gpu) and lpx-scheduler (lpu); "
        "give them one schedulerName, or set scheduler.allowDisjointSchedulers in the operator's "
        "configuration"
    ]


def test_with_the_setting_it_is_a_warning_and_without_it_existing_sets_go_on():
    for result in verdict(disjoint(), None, RELAXED), verdict(disjoint(), disjoint(), ENFORCED):
        assert result.errors == []
        warning = str(result.warnings[0])
        assert "so one scheduler may place its part of a gang while another cannot" in warning


def test_each_backend_judges_only_its_own_share():
    foreign_queue = clique("lpu", labels={"kai.scheduler/queue": "elsewhere"})
    fine = disjoint(first=clique("gpu") | RACK, second=foreign_queue)
    misplaced = disjoint(second=clique("lpu") | RACK)

    assert verdict(fine, None, RELAXED).errors == []
    assert len(Manual(fine, RELAXED).bind_all().pods()) == 4
    assert lines(verdict(misplaced, None, RELAXED).errors) == [
        "cliques[1].topologyConstraint: lpx-scheduler cannot place by topology; remove it"
    ]


def test_a_constraint_over_several_schedulers_can_only_be_a_preference():
    required, preferred = disjoint(**pack("rack")), disjoint(**RACK)

    (error,) = lines(verdict(required, None, RELAXED).errors)
    result, sim = verdict(preferred, None, RELAXED), Manual(preferred, RELAXED).settle()

    assert error.startswith("topologyConstraint: covers cliques of several schedulers")
    assert result.errors == []
    assert lines(result.warnings)[-1].startswith("topologyConstraint: covers cliques of several")
    assert {g.metadata.name for g in sim.all(kinds.GANG) if g.spec.topology_constraint} == {
        "app-0-kai-scheduler",
        "app-0-g-0-kai-scheduler",
    }


def test_every_gang_is_split_by_scheduler_and_each_pod_is_in_its_own_part():
    sim = Simulation(disjoint(priorityClassName="high"), RELAXED).settle()

    assert (sim.says("Progressing"), len(sim.pods())) == (("True", "Complete"), 6)
    gangs = {gang.metadata.name: gang for gang in sim.all(kinds.GANG)}
    assert {name: [g.name for g in gang.spec.podgroups] for name, gang in gangs.items()} == {
        "app-0-kai-scheduler": [GPU],
        "app-0-lpx-scheduler": [LPU],
        "app-0-g-0-kai-scheduler": ["app-0-g-1-gpu"],
        "app-0-g-0-lpx-scheduler": ["app-0-g-1-lpu"],
    }
    for pod in sim.pods().values():
        scheduler, gang = (
            sim.pod_spec(pod.spec.hostname)["schedulerName"],
            gangs[pod.metadata.labels[labels.GANG]],
        )
        assert scheduler == (KAI if "-gpu-" in pod.spec.hostname else LPX)
        assert pod.metadata.name in [ref.name for ref in gang.spec.podgroups[0].pod_references]
        assert gang.metadata.labels[labels.SCHEDULER] == scheduler
        assert gang.metadata.name == f"{gang.metadata.labels[labels.WHOLE_GANG]}-{scheduler}"
        assert gang.spec.priority_class_name == "high"
        assert pod.metadata.labels.get(labels.BASE_GANG) in (None, f"app-0-{scheduler}")
    assert list(sim.manifests(POD_GROUP)) == [
        "app-0-kai-scheduler-2a97516c",
        "app-0-g-0-kai-scheduler-2a97516c",
    ]


def test_a_gang_of_one_scheduler_in_a_mixed_set_has_one_suffixed_part():
    manifest = pcs(clique("web"), on(LPX, clique("w")), groups=[group("g", "w", replicas=2)])

    assert list(Manual(manifest, RELAXED).settle().manifests(kinds.GANG)) == [
        "app-0-default-scheduler",
        "app-0-lpx-scheduler",
        "app-0-g-0-lpx-scheduler",
    ]


def test_a_long_name_ends_in_a_hash_and_its_gang_still_goes_on_scale_in():
    name = "n" * 53 + "-x"
    sim = Manual(pcs(clique("a"), on(LPX, clique("b")), name=name), RELAXED).settle()
    digest = hashlib.sha256(f"{name}-0-{LPX}".encode()).hexdigest()[:8]

    gangs = sim.names(kinds.GANG)
    sim.scale(kinds.SET, name, 0).settle()

    assert names.gang_part(f"{name}-0", LPX) == f"{'n' * 53}-{digest}"
    assert f"{'n' * 53}-{digest}" in gangs
    assert [w.kind for w in sim.writes if isinstance(w, Delete)].count(kinds.GANG) == 2
    assert sim.names(kinds.GANG) == []


def test_no_part_is_released_until_all_have_their_pods_and_objects():
    for refused in (POD_GROUP.kind, LPU):
        sim = Manual(disjoint(), RELAXED)
        sim.refuse(
            lambda kind, manifest, refused=refused: (
                refused in (kind.kind, manifest["metadata"]["labels"].get(labels.CLIQUE))
            )
        )

        assert sim.settle().pods(GPU) != {}
        assert sim.released() == []


def test_one_schedulers_absence_does_not_stop_repairs_in_anothers_running_part():
    sim = Manual(disjoint(), RELAXED).bind_all()
    sim.environment = environment(DISJOINT)

    sim.lose(f"{LPU}-0", f"{GPU}-0")

    assert sim.settle().gated() == [f"{GPU}-0"]


def test_a_scaled_part_waits_for_every_base_part():
    sim = Manual(disjoint(), RELAXED).settle()

    sim.bind(*sim.pods(GPU))
    assert len(sim.settle().released()) == 3
    sim.bind(*sim.pods(LPU))
    assert len(sim.settle().released()) == 6


def test_a_part_that_lags_is_reported_once_its_scheduler_gives_up_or_time_passes():
    def half_placed():
        return Manual(disjoint(), RELAXED).settle().bind(f"{GPU}-0", f"{GPU}-1").settle()

    def report(sim):
        """The condition of the lpx part, and when its gang is next reconciled without an event."""
        status = sim.settle().get(kinds.GANG, f"app-0-{LPX}").status
        return status.condition("GangSchedulingDegraded"), sim.gang_deadline()

    slow, refused = half_placed(), half_placed()

    assert report(slow) == (None, NOW + seconds(30))
    late, _ = report(slow.wait(30))
    assert late.reason == "PartlyPlaced"
    assert "lpx-scheduler has not placed gang app-0-lpx-scheduler" in late.message
    verdict_ = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    name = refused.pods()[f"{LPU}-0"].metadata.name
    refused.patch(kinds.POD, name, {"status": {"conditions": [verdict_]}})
    assert report(refused)[0].reason == "PartlyPlaced"
    for sim in slow, refused:
        assert report(sim.bind(f"{LPU}-0").wait(30)) == (None, None)


def test_the_set_reports_a_gang_that_only_one_scheduler_has_placed():
    sim = Simulation(disjoint(second=clique("lpu", image="m:huge")), RELAXED).settle()

    degraded = sim.pcs.status.condition("GangSchedulingDegraded")
    assert f"{LPX} has not placed gang app-0-{LPX}" in degraded.message
    assert sim.events("PartlyPlaced") == [degraded.message]
    for scaled in "app-0-g-1-gpu", "app-0-g-1-lpu":
        progress = sim.progress(kinds.CLIQUE, scaled)
        assert progress.startswith("WaitingForGang")
        assert "is gated until" in progress
    assert sim.gated() == ["app-0-g-1-gpu-0", "app-0-g-1-gpu-1", "app-0-g-1-lpu-0"]


def test_a_half_placed_gang_says_why_it_gave_up_its_nodes_and_an_edit_brings_it_up():
    manifest = disjoint(second=clique("lpu", image="m:huge"), terminationDelay="3s")

    sim = Simulation(manifest, RELAXED).settle().wait(3).settle()

    (notice,) = (n for n in sim.notices() if n.action == "PodCliqueSetReplicaDelete")
    assert f"{LPX} has not placed app-0-{LPX}" in notice.message
    assert f"{KAI} is held back" in sim.events("PartHeldBack")[0]
    assert sim.apply(disjoint(terminationDelay="3s")).settle().progress().startswith("Complete")


def test_a_set_keeps_the_default_scheduler_that_it_started_with():
    manifest = pcs(clique("a"), on("default-scheduler", clique("b")))
    moved = environment(EVERY_SCHEDULER | {"defaultProfileName": LPX})

    existing = validate_set(view(manifest), accepted_template_of(manifest), moved)
    new = validate_set(view(pcs(clique("a"))), None, moved)

    assert (existing.errors, list(existing.accepted.by_scheduler)) == ([], ["default-scheduler"])
    assert revisions.describe(new.accepted, []).default_scheduler == LPX


def test_a_set_with_no_revision_takes_its_default_from_its_own_gangs():
    manifest = pcs(on(LPX, clique("a")), clique("b"), groups=[group("g", "b")])
    sim = Manual(manifest, RELAXED).settle()
    relabelled = [
        changed(g, labels=g.metadata.labels | {labels.SCHEDULER: KAI})
        if "default" in g.metadata.name
        else g
        for g in reversed(sim.all(kinds.GANG))
    ]

    assert default_scheduler_in_use(sim.pcs, relabelled) == KAI
    assert default_scheduler_in_use(view(manifest, uid="a successor"), relabelled) is None
