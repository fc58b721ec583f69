"""What `grove explain` makes of a pod's containers and Events, and which cure it names."""

import shlex

import pytest

from grove.api import kinds
from grove.insight.causes import Selection, explain, pods_to_read
from grove.insight.causes.cause import Evidence, Why
from grove.insight.pod_details import MOST_PODS_READ, PodDetails
from tests.support.kubelet import (
    backing_off,
    ending,
    event,
    report,
    running,
    terminated,
    waiting,
)
from tests.support.manifests import clique, instances, pcs, pod_spec
from tests.support.simulation import Simulation

W = "app-0-w-0"
SPEC = pod_spec(
    container={"resources": {"limits": {"memory": "64Gi"}}},
    initContainers=[
        {"name": "fetch", "image": "model:1"},
        {"name": "proxy", "image": "model:1", "restartPolicy": "Always"},
    ],
    volumes=[{"name": "cache", "persistentVolumeClaim": {"claimName": "weights"}}],
)
UP, FETCHED = running(ready=True), terminated(ending(0, reason="Completed"), "fetch", ready=True)
NO_COMMAND = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
    "executable file `vllm` not found in $PATH: No such file or directory: unknown"
)
NEVER_RAN = ending(128, reason="StartError", message=NO_COMMAND)
NO_CONFIG_MAP = 'MountVolume.SetUp failed for volume "v" : configmap "absent" not found'
MULTI_ATTACH = 'Multi-Attach error for volume "pvc-1" Volume is already used by pod(s) old'
TIMEOUT = "Unable to attach or mount volumes: unmounted volumes=[v]: timed out"
NO_ADDRESS = 'Failed to create pod sandbox: plugin type="bridge" failed (add): no IP addresses'


def explained(sim, events_of=lambda pod: (), selection=None):
    """Reads the details of the pods that the command would."""
    snapshot = sim.snapshot()
    details = {
        pod.metadata.uid: PodDetails(sim.pod_spec(pod.spec.hostname), events_of(pod))
        for pod in pods_to_read(snapshot, Evidence(), sim.now, selection)
    }
    return explain(snapshot, Evidence(pod_details=details), sim.now, selection)


def cause_of(*containers, events=(), spec=SPEC, **status):
    sim = report(Simulation(pcs(clique("w", podSpec=spec))).settle(), W, *containers, **status)
    (cause,) = explained(sim, lambda pod: events)
    return cause


def told(cause):
    """The sentence and all advice, with POD for the pod's name."""
    steps = (f"{text} {shlex.join(command)}" for text, command in cause.advice)
    words = " ".join([cause.sentence, *steps]).split()
    return " ".join("POD" if word.startswith("app-0-w-") else word for word in words)


def probed(**probes):
    return pod_spec(container={f"{name}Probe": fields for name, fields in probes.items()})


def killing(probe, age):
    return event("Killing", f"Container main failed {probe} probe, will be restarted", age, "main")


@pytest.mark.parametrize(
    ("containers", "why", "phrases"),
    [
        (
            [running("proxy"), UP],
            Why.NOT_READY,
            ["Sidecar proxy of pod POD runs, but fails its readiness", "logs POD -c proxy"],
        ),
        (
            [backing_off(ending(3, message="bad\n"), "proxy"), UP],
            Why.CRASH_LOOP,
            ["Sidecar proxy", "termination message is: bad ", "logs POD -c proxy --previous"],
        ),
        ([terminated(ending(0), "proxy"), UP], Why.CRASH_LOOP, ["Sidecar proxy", "exit code 0"]),
        (
            [FETCHED, running("proxy", started=False), waiting("PodInitializing")],
            Why.STARTING,
            ["Sidecar proxy of pod POD runs, and has not passed its startup probe"],
        ),
        (
            [running("fetch", last=ending(2)), waiting("PodInitializing")],
            Why.CRASH_LOOP,
            ["Init container fetch", "exit code 2", "logs POD -c fetch --previous"],
        ),
        (
            [running("fetch", since=300), waiting("PodInitializing")],
            Why.STARTING,
            ["Init container fetch of pod POD has been running for 5m", "logs POD -c fetch"],
        ),
        ([FETCHED, running()], Why.NOT_READY, ["Container main of pod POD runs, but fails"]),
        (
            [backing_off(ending(137, reason="OOMKilled"))],
            Why.CRASH_LOOP,
            ["OOMKilled", "raise its limit of 64Gi"],
        ),
        (
            [waiting("CreateContainerConfigError", "couldn't find key k in Secret demo/hf")],
            Why.CONTAINER_ERROR,
            ["Add the key k to Secret hf"],
        ),
        (
            [waiting("CreateContainerConfigError", 'secret "hf" not found', last=ending(1))],
            Why.CONTAINER_ERROR,
            ["Create Secret hf"],
        ),
        (
            [backing_off(NEVER_RAN | {"message": "nvidia-container-cli: driver error"})],
            Why.CONTAINER_ERROR,
            ["driver error", "it has no log", "kubectl cordon node"],
        ),
        (
            [waiting("PostStartHookError", "Exec lifecycle hook failed", last=ending(143))],
            Why.CRASH_LOOP,
            ["its postStart hook fails: Exec lifecycle hook failed"],
        ),
        ([waiting("ErrImageNeverPull")], Why.IMAGE_PULL, ["change imagePullPolicy"]),
        ([waiting()], Why.STARTING, ["on node node, after 2h", "a volume or a network"]),
    ],
)
def test_what_the_status_shows_needs_no_event(containers, why, phrases):
    cause = cause_of(*containers)

    assert cause.why is why
    assert [phrase for phrase in phrases if phrase not in told(cause)] == [], told(cause)


@pytest.mark.parametrize(
    "container",
    [
        terminated(NEVER_RAN),
        waiting("RunContainerError", NO_COMMAND, last=NEVER_RAN),
        backing_off(NEVER_RAN),
        backing_off(NEVER_RAN | {"message": 'exec: "vllm": executable file not found in $PATH'}),
        waiting("CreateContainerError", "executable file `vllm` not found in $PATH"),
    ],
)
def test_a_command_that_the_image_lacks_is_quoted_and_has_no_log(container):
    cause = cause_of(container)

    assert (cause.why, "vllm" in cause.sentence) == (Why.CONTAINER_ERROR, True)
    assert cause.advice[0].text.startswith("Correct its command")
    assert "kubectl logs" not in told(cause)


def test_the_log_of_a_run_that_has_just_ended_is_not_the_previous_one():
    assert told(cause_of(terminated(ending(1), last=ending(1)))).endswith("logs POD -c main")


@pytest.mark.parametrize(
    ("events", "why", "phrase"),
    [
        ([event("FailedMount", NO_CONFIG_MAP, 40)], Why.VOLUME_ERROR, "Create ConfigMap absent"),
        ([event("FailedMount", NO_CONFIG_MAP, 100)], Why.VOLUME_ERROR, "If that is done, wait"),
        ([event("FailedMount", 'secret "s" not found', 40)], Why.VOLUME_ERROR, "Create Secret s"),
        (
            [event("FailedMount", "configmap references non-existent config key: k", 40)],
            Why.VOLUME_ERROR,
            "Add the key k to the volume's ConfigMap",
        ),
        (
            [event("FailedAttachVolume", MULTI_ATTACH, 3000), event("FailedMount", TIMEOUT, 9)],
            Why.VOLUME_ERROR,
            "as last reported 50m ago: Multi-Attach error",
        ),
        (
            [
                event("FailedAttachVolume", MULTI_ATTACH, 90),
                event("SuccessfulAttachVolume", 'succeeded for volume "pvc-2"', 9),
            ],
            Why.VOLUME_ERROR,
            "need a claim each, or ReadWriteMany",
        ),
        (
            [
                event("FailedMount", NO_CONFIG_MAP, 40),
                event("FailedCreatePodSandBox", NO_ADDRESS, 9),
            ],
            Why.SANDBOX_ERROR,
            "no IP addresses",
        ),
        ([event("NetworkNotReady", "no CNI", 2)], Why.SANDBOX_ERROR, "kubectl cordon node"),
        ([event("FailedPrepareDynamicResources", "x", 2)], Why.DEVICE_ERROR, "DRA driver"),
        # The rest are over.
        (
            [
                event("FailedMount", NO_CONFIG_MAP, 90),
                event("Pulling", "Pulling image", 60, "main"),
            ],
            Why.STARTING,
            "has been pulling image model:1 for 1m",
        ),
        ([event("FailedMount", NO_CONFIG_MAP, 1800)], Why.STARTING, "still starting"),
        (
            [
                event("FailedAttachVolume", MULTI_ATTACH, 90),
                event("FailedMount", TIMEOUT, 30),
                event("SuccessfulAttachVolume", 'succeeded for volume "pvc-1"', 9),
            ],
            Why.STARTING,
            "still starting",
        ),
    ],
)
def test_only_events_say_why_no_container_is_created(events, why, phrase):
    cause = cause_of(waiting(), events=events)

    assert cause.why is why
    assert phrase in told(cause)


def test_a_mount_that_failed_is_no_cause_once_a_container_runs():
    assert cause_of(running(), events=[event("FailedMount", NO_CONFIG_MAP, 1)]).why is Why.NOT_READY


@pytest.mark.parametrize(
    ("probe", "cure"),
    [
        ("startup", "more than 8s to start, raise startupProbe.failureThreshold"),
        ("liveness", "more than 8s to start, add a startupProbe"),
    ],
)
@pytest.mark.parametrize("code", [0, 1, 143])
def test_a_container_that_its_probe_has_killed(probe, cure, code):
    failure = event("Unhealthy", f"{probe.capitalize()} probe failed: no model\n", 22, "main")
    spec = probed(**{probe: {"periodSeconds": 2, "failureThreshold": 4}})

    cause = cause_of(backing_off(ending(code)), events=[failure, killing(probe, 22)], spec=spec)

    assert cause.sentence.endswith(f"restarts), because its {probe} probe fails: no model")
    assert cure in told(cause)


@pytest.mark.parametrize(
    ("last", "events", "is_suspected"),
    [
        pytest.param(ending(0), [], True, id="expired"),
        pytest.param(ending(137), [killing("startup", 600)], True, id="dropped"),
        pytest.param(ending(1), [killing("startup", 30)], False, id="an earlier run"),
        pytest.param(ending(0), [event("Started", "", 30, "main")], False, id="not killed"),
        pytest.param(ending(0, ran=(22, 20)), [], False, id="too early"),
        pytest.param(ending(137, reason="OOMKilled"), [], False, id="out of memory"),
    ],
)
def test_without_an_event_of_that_run_a_probe_is_at_most_suspected(last, events, is_suspected):
    spec = probed(startup={"periodSeconds": 3, "failureThreshold": 3})

    cause = cause_of(backing_off(last), events=events, spec=spec)

    assert ("probe" in cause.sentence) is is_suspected
    assert ("perhaps because its startup probe fails" in cause.sentence) is is_suspected


def test_a_pod_that_is_ready_between_its_restarts_has_a_cause_that_turns_latent_and_goes():
    sim = Simulation(pcs(clique("w"))).settle()
    report(sim, W, running(since=19, last=ending(143), ready=True)).settle()

    (cause,) = explained(sim, lambda pod: [killing("liveness", 22)])

    assert not cause.latent
    assert "last ended 20s ago (exit code 143, 3 restarts), because its liveness" in cause.sentence
    assert [cause.latent for cause in explained(sim.wait(1).settle())] == [True]
    assert explained(sim.wait(579)) == []


@pytest.mark.parametrize(
    ("age", "said"), [(3, ": statuscode: 503"), (62, ": statuscode: 503"), (90, "")]
)
def test_a_readiness_probe_is_quoted_only_from_the_present_spell(age, said):
    events = [
        event("Unhealthy", "Readiness probe failed: statuscode: 503", age, "main"),
        event("Unhealthy", "Readiness probe failed: another container's", 1, "proxy"),
    ]

    cause = cause_of(running(since=600), events=events, unready_for=60)

    assert cause.sentence.endswith(f"fails its readiness probe{said}")


def test_a_container_that_has_served_since_its_crash_is_in_no_crash_loop():
    assert cause_of(running(since=19, last=ending(1)), unready_for=5).why is Why.NOT_READY


def test_the_registrys_answer_comes_from_an_event_if_the_status_lacks_it():
    denied = event("Failed", 'Failed to pull image "model:1": 401 Unauthorized', 50, "main")
    status = waiting("ImagePullBackOff", 'Back-off pulling image "model:1"')

    cause = cause_of(status, events=[denied, event("Failed", "Error: ImagePullBackOff", 1, "main")])

    assert cause.sentence.endswith("401 Unauthorized")


def test_a_termination_message_becomes_one_short_printable_line():
    text = "Traceback\x1b[2J\x9b\u202e\n" + "frame\n" * 800 + "ValueError: no weights\n"

    sentence = cause_of(backing_off(ending(1, message=text))).sentence

    assert sentence.isprintable()
    assert len(sentence) < 700
    assert "Traceback [2J frame" in sentence
    assert sentence.endswith("ValueError: no weights")


def test_a_pod_that_its_kubelet_has_ended_is_quoted_and_has_no_log():
    sim = Simulation(pcs(clique("w"))).settle()
    status = {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."}
    sim.patch(kinds.POD, sim.pods()[W].metadata.name, {"status": status})

    (cause,) = explained(sim)

    assert cause.sentence.endswith("The node was low on memory.")
    assert "kubectl logs" not in told(cause)


@pytest.mark.parametrize(
    ("verdict", "why", "cure"),
    [
        (
            'persistentvolumeclaim "weights" not found.',
            Why.VOLUME_ERROR,
            "Create PersistentVolumeC",
        ),
        ("pod has unbound immediate PersistentVolumeClaims.", Why.VOLUME_ERROR, "pvc weights"),
        (
            "1 Insufficient cpu, 2 node(s) didn't match PersistentVolume's node affinity.",
            Why.NO_CAPACITY,
            "only room there helps",
        ),
        (None, Why.AWAITING_SCHEDULER, "describe pvc weights"),
    ],
)
def test_a_claim_that_keeps_a_pod_from_its_node(verdict, why, cure):
    sim = Simulation(pcs(clique("w", podSpec=SPEC)))
    sim.fits = lambda pod: False
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"conditions": [refusal | {"message": verdict}] if verdict else []}
    sim.settle().patch(kinds.POD, sim.pods()[W].metadata.name, {"status": status})

    (cause,) = explained(sim)

    assert cause.why is why
    assert cure in told(cause)


NO_CLASS = 'storageclass.storage.k8s.io "fast" not found'
NO_SPACE = event("ProvisioningFailed", "rpc error: out of space", 60, uid="a")


@pytest.mark.parametrize(
    ("events", "said"),
    [
        ([event("ProvisioningFailed", NO_CLASS, 5)], "not found Create StorageClass fast"),
        ([NO_SPACE, event("ExternalProvisioning", "Waiting", 5, uid="a")], "1m ago: rpc error"),
        ([NO_SPACE, event("ProvisioningSucceeded", "", 5, uid="a")], None),
        ([NO_SPACE, event("WaitForFirstConsumer", "", 5, uid="namesake")], None),
        ([event("FailedBinding", "no persistent volumes available", 1000)], None),
    ],
)
def test_a_claims_events_are_quoted_while_they_hold(events, said):
    sim = Simulation(pcs(clique("w", podSpec=SPEC)))
    sim.fits = lambda pod: False
    evidence = Evidence(claim_events={"weights": events, "other": [NO_SPACE]})

    (cause,) = explain(sim.settle().snapshot(), evidence, sim.now)

    assert cause.why is (Why.VOLUME_ERROR if said else Why.UNSCHEDULABLE)
    assert (said or "") in told(cause)


def test_the_rank_that_ran_out_of_memory_comes_before_those_that_lost_it():
    sim = Simulation(instances(1)).settle()
    report(sim, "app-0-g-0-l-0", running(last=ending(1)))
    report(sim, "app-0-g-0-w-0", backing_off(ending(1)))
    report(sim, "app-0-g-0-w-1", backing_off(ending(137, reason="OOMKilled")))

    root, leader, *_ = explained(sim)

    assert ("OOMKilled" in root.sentence, root.more) == (True, 0)
    assert root.advice[-1].command == ("grove", "logs", "app-0-g[0]")
    assert leader.advice[-1].command == ("grove", "logs", "app-0-g[0]", "--previous")


@pytest.fixture(scope="module")
def many():
    sim = Simulation(pcs(clique("w", 50), clique("x"), replicas=2)).settle()
    for hostname in sim.pods():
        report(sim, hostname, waiting())
    return report(sim, "app-1-w-49", backing_off(ending(143)))


def test_few_pods_are_read_and_the_others_of_their_symptom_are_counted_as_such(many):
    read = []

    def events_of(pod):
        read.append(pod.spec.hostname)
        is_killed = pod.spec.hostname == "app-1-w-49"
        return [killing("startup", 22) if is_killed else event("FailedMount", NO_CONFIG_MAP, 9)]

    volume, probe = explained(many, events_of)

    assert len(read) == MOST_PODS_READ
    assert (volume.why, volume.more, volume.unread) == (Why.VOLUME_ERROR, 100, 101 - 9)
    assert "because its startup probe fails" in probe.sentence


def test_no_pod_is_given_the_cause_of_another_if_those_that_were_read_differ(many):
    def events_of(pod):
        return [event("FailedMount", NO_CONFIG_MAP, 9)] * (pod.spec.hostname == W)

    volume, *_ = explained(many, events_of)

    assert (volume.why, volume.more) == (Why.VOLUME_ERROR, 0)


def test_the_pod_that_is_asked_about_is_read(many):
    asked = many.pods()["app-1-w-17"]

    def events_of(pod):
        return [event("FailedCreatePodSandBox", NO_ADDRESS, 9)] * (pod is asked)

    (cause,) = explained(many, events_of, Selection(["app-1-w"], asked.metadata.name))

    assert cause.why is Why.SANDBOX_ERROR
