import pytest

from grove.api import labels
from grove.plan.core.conditions import Failure
from grove.plan.status.clique import clique_status
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.views import NOW, Built, changed, resolved_set_of, seconds

W = "app-0-w"
BUILT = Built(pcs(clique("w", 2)))


def status_of(pods, *, old=None, failures=(), now=NOW, built=BUILT, **spec):
    live = changed(built.cliques[W], spec=spec, status=old)
    return clique_status(built.resolved, live, pods, failures, now)


def not_ready(ready_reason="ContainersNotReady", **container):
    status = {
        "conditions": [{"type": "Ready", "status": "False", "reason": ready_reason}],
        "containerStatuses": [{"name": "main", **container}],
    }
    return BUILT.pod(W, 1, "scheduled", status=status)


def test_no_count_includes_terminating_pods():
    states = ["ready", "scheduled", "gated", "terminating"]

    status = status_of([BUILT.pod(W, index, state) for index, state in enumerate(states)])

    assert (status.replicas, status.updated_replicas) == (3, 3)
    assert (status.scheduled_replicas, status.ready_replicas, status.schedule_gated_replicas) == (
        2,
        1,
        1,
    )


@pytest.mark.parametrize(
    ("second_pod", "reason"),
    [
        (BUILT.pod(W, 1), "SufficientReadyPods"),
        (BUILT.pod(W, 1, "released"), "ScheduledReplicasBelowMinAvailable"),
        (BUILT.pod(W, 1, "failed"), "ScheduledReplicasBelowMinAvailable"),
        (not_ready(state={"waiting": {"reason": "ImagePullBackOff"}}), "SufficientReadyPods"),
        (not_ready(started=False), "SufficientReadyPods"),
        (not_ready("ReadinessGatesNotReady", started=True, ready=True), "SufficientReadyPods"),
        (not_ready(started=True), "InsufficientReadyPods"),
        (not_ready(lastState={"terminated": {"exitCode": 1}}), "InsufficientReadyPods"),
        (not_ready("", started=True, ready=True), "InsufficientReadyPods"),
        (not_ready(state={"terminated": {"exitCode": 0}}), "InsufficientReadyPods"),
    ],
    ids=[
        "ready",
        "unbound",
        "failed",
        "pulling",
        "starting",
        "gate",
        "probe",
        "crash",
        "lost node",
        "ended",
    ],
)
def test_a_starting_pod_breaches_nothing_and_a_broken_one_does(second_pod, reason):
    breach = status_of([BUILT.pod(W, 0), second_pod]).condition("MinAvailableBreached")

    assert (breach.reason, breach.status == "True") == (reason, reason != "SufficientReadyPods")


@pytest.mark.parametrize("size", [0, 1])
def test_scaling_below_the_minimum_is_no_breach(size):
    status = status_of(BUILT.pods(W)[:size], replicas=size)

    assert status.says("MinAvailableBreached", "False")
    assert status.says("PodCliqueScheduled")
    assert status.last_scheduled == (NOW if size else None)


UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "no GPU",
}


@pytest.mark.parametrize(
    ("second_pod", "reason", "saying"),
    [
        (BUILT.pod(W, 1, "terminating"), "Reconciling", "scaling to 2 pods"),
        (BUILT.pod(W, 1, "gated"), "WaitingForGang", "until gang app-0 has its pods"),
        (
            BUILT.pod(
                W,
                1,
                "released",
                status={"conditions": [UNSCHEDULABLE | {"reason": "SchedulerError"}]},
            ),
            "Unschedulable",
            "no GPU",
        ),
        (BUILT.pod(W, 1, "released"), "Scheduling", "waiting for its scheduler"),
        (
            BUILT.pod(W, 1, "released", status={"conditions": [UNSCHEDULABLE]}),
            "Unschedulable",
            "no GPU",
        ),
        (BUILT.pod(W, 1, "scheduled"), "PodsNotReady", "is not ready"),
        (
            not_ready(state={"waiting": {"reason": "CrashLoopBackOff"}}),
            "PodsFailing",
            "CrashLoopBackOff",
        ),
        (not_ready(state={"terminated": {"exitCode": 3}}), "PodsFailing", "exited with 3"),
        (BUILT.pod(W, 1, "failed"), "PodsFailing", "ended (Failed)"),
        (BUILT.pod(W, 1), "Complete", "all pods are ready"),
    ],
)
def test_every_wait_has_a_reason(second_pod, reason, saying):
    progress = status_of([BUILT.pod(W, 0), second_pod]).condition("Progressing")

    assert progress.reason == reason
    assert saying in progress.message


def test_a_pass_that_finds_nothing_new_has_nothing_to_write():
    pods, failures = BUILT.pods(W), [Failure("ERR_CREATE_POD", "quota")]
    first = status_of(pods, failures=failures)

    assert status_of(pods[::-1], old=first, failures=failures, now=NOW + seconds(60)) == first


def test_a_transition_time_moves_with_the_status_and_not_with_the_reason():
    unbound = status_of(BUILT.pods(W, "released"))
    broken = status_of(
        [BUILT.pod(W, 0), not_ready(started=True)], old=unbound, now=NOW + seconds(9)
    )

    assert broken.condition("MinAvailableBreached").last_transition_time == NOW
    assert broken.condition("PodCliqueScheduled").last_transition_time == NOW + seconds(9)
    assert broken.last_scheduled == NOW + seconds(9)


def test_errors_clear_on_success():
    failing = status_of([], failures=[Failure("ERR_CREATE_POD", "quota")] * 2)

    assert [error.description for error in failing.last_errors] == ["quota"]
    assert failing.says("Progressing", "False")
    assert status_of(BUILT.pods(W), old=failing).last_errors == []


def test_hashes_move_only_when_the_clique_and_all_its_pods_have():
    edit = pcs(clique("w", 2, podSpec=pod_spec("model:2")))
    edited, old = Built(edit), status_of(BUILT.pods(W))

    unpatched = clique_status(
        resolved_set_of(edit), changed(BUILT.cliques[W], status=old), BUILT.pods(W), [], NOW
    )
    halfway = status_of([BUILT.pod(W, 0), edited.pod(W, 1)], old=old, built=edited)
    done = status_of(edited.pods(W), old=halfway, built=edited)

    for status in (unpatched, halfway):
        assert (
            status.current_pod_clique_set_generation_hash == BUILT.resolved.revision.generation_hash
        )
    assert (halfway.updated_replicas, halfway.condition("Progressing").reason) == (
        1,
        "OutdatedPods",
    )
    assert done.current_pod_clique_set_generation_hash == edited.resolved.revision.generation_hash
    assert done.current_pod_template_hash == edited.cliques[W].metadata.labels[labels.TEMPLATE_HASH]


def test_a_member_publishes_no_selector():
    built = Built(pcs(clique("w"), groups=[group("g", "w")]))

    status = clique_status(built.resolved, built.cliques["app-0-g-0-w"], [], [], NOW)

    assert status.hpa_pod_selector is None
