"""Finds why a container cannot start, keeps ending, or does not become ready."""

import re
from datetime import datetime, timedelta

from grove.api.base import Manifest, part_of
from grove.api.core import ContainerStatus, Pod, StateDetail
from grove.insight.causes.cause import (
    Advice,
    Cause,
    Why,
    after_colon,
    capitalised,
    events_advice,
    log_advice,
    quoted,
    short_duration,
)
from grove.insight.causes.preparation import missing_object_advice, relocation_advice
from grove.insight.causes.probes import killer_of, probe_output
from grove.insight.pod_details import PodDetails
from grove.plan.core.conditions import count
from grove.plan.model.health import (
    BACKOFF_RESET,
    crash_of,
    failing_container,
    has_lost_its_node,
    last_exit,
    may_crash_again,
)
from grove.plan.workload import startup

_NO_IMAGE = (
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImageInspectError",
    "ImagePullBackOff",
    "InvalidImageName",
    "RegistryUnavailable",
)
_NEVER_RAN = ("StartError", "ContainerCannotRun")
_NO_COMMAND = re.compile(r'executable file|exec: "')
"""How crun and runc begin to say that a command is missing or cannot be executed."""
_STATUS_LAG = timedelta(seconds=5)
"""How long after a probe's Event the pod's condition may change."""


def of_failure(pod: Pod, details: PodDetails, now: datetime) -> Cause | None:
    if (container := failing_container(pod)) is None:
        return None
    if ending := crash_of(container):
        has_outlived_it = _runs(container) and not _is_recent(ending, now)
        return None if has_outlived_it else _crash(pod, container, ending, details)
    return _cannot_start(pod, container, container.state.waiting or StateDetail(), details)


def restarting_container(pod: Pod, now: datetime) -> ContainerStatus | None:
    """Without a readiness probe, a container in a crash loop is ready whenever it runs."""
    repeaters = ((c, c.last_state.terminated) for c in pod.containers if c.restart_count > 1)
    return next(
        (c for c, end in repeaters if end and c.state.running and _is_recent(end, now)), None
    )


def of_restarts(pod: Pod, details: PodDetails, now: datetime) -> Cause | None:
    """The cause of a pod that is ready. It is latent once the pod has run for long enough."""
    container = restarting_container(pod, now)
    if container is None or (ending := last_exit(container)) is None:
        return None
    ago = short_duration(now - (ending.finished_at or now))
    cause = _crash(pod, container, ending, details, f"is ready, but last ended {ago} ago")
    return cause._replace(
        latent=not may_crash_again(pod, now), dedup_key=f"ready {cause.dedup_key}"
    )


def of_end(pod: Pod) -> Cause:
    """For a pod that has ended for good. Grove soon deletes it, and its logs with it."""
    status = pod.status
    how = f"({status.reason or status.phase}), and will be replaced shortly"
    sentence = f"Pod {pod.metadata.name} has ended {how}{after_colon(status.message)}"
    container = None if status.message else failing_container(pod)
    if container is None or (ending := last_exit(container)) is None:
        return Cause(Why.CRASH_LOOP, sentence, [events_advice(pod)])
    sentence += f". Its {_role(pod, container)} gave {_exit(ending)}{after_colon(ending.message)}"
    look = events_advice(pod) if ending.reason in _NEVER_RAN else log_advice(pod, container.name)
    return Cause(Why.CRASH_LOOP, sentence, [look])


def of_delay(pod: Pod, details: PodDetails, now: datetime) -> Cause:
    """For a pod in which nothing fails outright."""
    ready = pod.condition("Ready")
    if container := next((c for c in pod.containers if _runs(c) and not c.ready), None):
        cause = _unready(pod, container, details, now)
        if (last := container.last_state.terminated) and last.finished_at:
            # A container that loads slowly may be in a slow crash loop.
            ago, how = short_duration(now - last.finished_at), _history(container, last)
            return cause._replace(sentence=f"{cause.sentence}; it last ended {ago} ago ({how})")
        return cause
    if ready and ready.reason == "ReadinessGatesNotReady":
        sentence = f"Pod {pod.metadata.name} waits for a readiness gate{after_colon(ready.message)}"
        return Cause(Why.NOT_READY, sentence, [Advice("Look at the controller that is to set it.")])
    if has_lost_its_node(pod):
        sentence = (
            f"Pod {pod.metadata.name} was marked as not ready while node {pod.spec.node_name} was "
            "down, and that node is back"
        )
        advice = [
            Advice("Wait: its kubelet should correct that within a minute."),
            events_advice(pod),
        ]
        return Cause(Why.NOT_READY, sentence, advice)
    return _being_created(pod, details, now)


def _runs(container: ContainerStatus) -> bool:
    return bool(container.state.running or container.started)


def _is_recent(ending: StateDetail, now: datetime) -> bool:
    return now - (ending.finished_at or now) < BACKOFF_RESET


def _role(pod: Pod, container: ContainerStatus) -> str:
    if container in pod.status.container_statuses:
        return f"container {container.name}"
    return f"{'sidecar' if container in pod.sidecars else 'init container'} {container.name}"


def _subject(pod: Pod, container: ContainerStatus) -> str:
    return f"{capitalised(_role(pod, container))} of pod {pod.metadata.name}"


def _exit(ending: StateDetail) -> str:
    reason = "" if ending.reason in ("", "Error", "Completed") else f", {quoted(ending.reason)}"
    return f"exit code {ending.exit_code}{reason}"


def _history(container: ContainerStatus, ending: StateDetail) -> str:
    return f"{_exit(ending)}, {count(container.restart_count, 'restart')}"


def _cannot_start(
    pod: Pod, container: ContainerStatus, state: StateDetail, details: PodDetails
) -> Cause:
    if state.reason in _NO_IMAGE:
        return _no_image(pod, container, state, details)
    how = f"({quoted(state.reason)}){after_colon(state.message)}"
    advice = [events_advice(pod)]
    if _NO_COMMAND.search(state.message):
        text = "Correct its command in the set's template, or use an image that can run it."
        advice.insert(0, Advice(text))
    elif fix := missing_object_advice(quoted(state.message)):
        advice.insert(0, fix)
    elif state.reason in _NEVER_RAN:
        text = "It never ran, so it has no log. Remove the obstacle that the message names."
        advice = [Advice(text), *relocation_advice(pod), *advice]
    sentence = f"{_subject(pod, container)} cannot start {how}"
    key = f"{container.name} {advice[0].text}"
    return Cause(Why.CONTAINER_ERROR, sentence, advice, dedup_key=key)


def _no_image(
    pod: Pod, container: ContainerStatus, state: StateDetail, details: PodDetails
) -> Cause:
    fix, message = "Correct the image's name and tag, or the pod's imagePullSecrets.", state.message
    if container.name == startup.CONTAINER_NAME:
        fix = "Set startup.image in the operator's configuration, then delete the pod."
    elif state.reason == "ErrImageNeverPull":
        fix = "Correct the image's name and tag, put it on the node, or change imagePullPolicy."
    # While it backs off, an older kubelet leaves the registry's answer out of the status.
    if message == f'Back-off pulling image "{container.image}"':
        failure = details.latest(container.name, "Failed", f'pull image "{container.image}"')
        message = failure.message if failure else message
    how = f"({state.reason}){after_colon(message)}"
    sentence = f"Pod {pod.metadata.name} cannot pull image {container.image} {how}"
    advice = [Advice(fix), events_advice(pod)]
    return Cause(Why.IMAGE_PULL, sentence, advice, dedup_key=container.image)


def _crash(
    pod: Pod,
    container: ContainerStatus,
    ending: StateDetail,
    details: PodDetails,
    state: str = "is in a crash loop",
) -> Cause:
    if ending.reason in _NEVER_RAN:
        return _cannot_start(pod, container, ending, details)
    name, is_out_of_memory = container.name, ending.reason == "OOMKilled"
    if is_out_of_memory:
        killer, advice = "", [_memory_advice(details.container(name))]
    else:
        killer, advice = killer_of(container, ending, details)
    sentence = f"{_subject(pod, container)} {state} ({_history(container, ending)}){killer}"
    if last_words := quoted(ending.message):
        sentence += f". Its termination message is: {last_words}"
    # The kubelet removes the log of the run before as soon as the present one has ended.
    advice.append(log_advice(pod, name, *(() if container.state.terminated else ("--previous",))))
    key = f"{pod.template_hash} {name} {_exit(ending)} {advice[0].text}"
    return Cause(Why.CRASH_LOOP, sentence, advice, dedup_key=key, leads=is_out_of_memory)


def _memory_advice(spec: Manifest) -> Advice:
    if limit := part_of(spec, "resources", "limits").get("memory"):
        return Advice(f"It ran out of memory: raise its limit of {limit} in the set's template.")
    return Advice("It ran out of memory: raise its request, and any limit, in the set's template.")


def _unready(pod: Pod, container: ContainerStatus, details: PodDetails, now: datetime) -> Cause:
    name, subject, running = container.name, _subject(pod, container), container.state.running
    began, log = (running and running.started_at) or now, log_advice(pod, container.name)
    key, wait = f"{pod.template_hash} {name}", Advice("If it is loading a model, wait.")
    if container not in pod.status.container_statuses + pod.sidecars:
        sentence = f"{subject} has been running for {short_duration(now - began)}"
        advice = [Advice("The pod goes on once that has finished."), log]
        return Cause(Why.STARTING, sentence, advice, dedup_key=key)
    if not container.started:
        said = probe_output(name, "startup", began, details)
        sentence = f"{subject} runs, and has not passed its startup probe yet{said}"
        return Cause(Why.STARTING, sentence, [wait, log], dedup_key=key)
    ready = pod.condition("Ready")
    since = max(began, ((ready and ready.last_transition_time) or began) - _STATUS_LAG)
    said = probe_output(name, "readiness", since, details)
    sentence = f"{subject} runs, but fails its readiness probe{said}"
    fix = Advice(f"{wait.text} Otherwise correct the probe, or what it checks.")
    return Cause(Why.NOT_READY, sentence, [fix, log], dedup_key=key)


def _being_created(pod: Pod, details: PodDetails, now: datetime) -> Cause:
    sentence = f"Pod {pod.metadata.name} is still starting on node {pod.spec.node_name}"
    for container in (c for c in pod.containers if c.state.waiting):
        pulling, pulled = (details.latest(container.name, why) for why in ("Pulling", "Pulled"))
        if pulling and not (pulled and pulled.last_seen >= pulling.last_seen):
            lasted = short_duration(now - pulling.last_seen)
            sentence += f", which has been pulling image {container.image} for {lasted}"
            advice = [Advice("Wait: that can take minutes.")]
            return Cause(Why.STARTING, sentence, advice, dedup_key=container.image)
    if pod.status.start_time:
        sentence += f", after {short_duration(now - pod.status.start_time)}"
    text = (
        "Wait: pulling an image can take minutes. Only Events, which expire, tell that from a "
        "volume or a network that fails."
    )
    return Cause(Why.STARTING, sentence, [Advice(text), events_advice(pod)])
