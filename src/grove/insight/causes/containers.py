"""Finds why a container cannot start, keeps ending, or does not become ready."""

import re
from datetime import datetime, timedelta

from grove.api.base import Manifest
from grove.api.core import ContainerStatus, Pod, StateDetail
from grove.api.scalars import EPOCH
from grove.insight.causes.cause import (
    Advice,
    Cause,
    Why,
    capitalised,
    events_advice,
    log_advice,
    quoted,
    short_duration,
)
from grove.insight.causes.preparation import missing_object_advice, relocation_advice
from grove.insight.pod_details import PodDetails
from grove.plan.core.conditions import count
from grove.plan.model.health import crash_of, failing_container, last_exit
from grove.plan.workload import startup
from grove.plan.workload.pod_manifest import part_of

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
_STOPPED = (0, 137, 143)
"""The usual exit codes after SIGTERM or SIGKILL."""
_KILLING_PROBES = ("startup", "liveness")
_BACKOFF_RESET = timedelta(minutes=10)
"""After this long the kubelet resets a container's crash backoff."""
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
    """The latent cause of a pod that is ready."""
    container = restarting_container(pod, now)
    if container is None or (ending := last_exit(container)) is None:
        return None
    ago = short_duration(now - (ending.finished_at or now))
    cause = _crash(pod, container, ending, details, f"is ready, but last ended {ago} ago")
    return cause._replace(latent=True, dedup_key=f"ready {cause.dedup_key}")


def of_end(pod: Pod) -> Cause:
    """For a pod that has ended for good. Grove soon deletes it, and its logs with it."""
    status = pod.status
    how = f"({status.reason or status.phase}), and will be replaced shortly"
    sentence = f"Pod {pod.metadata.name} has ended {how}{_after_colon(status.message)}"
    container = None if status.message else failing_container(pod)
    if container is None or (ending := last_exit(container)) is None:
        return Cause(Why.CRASH_LOOP, sentence, [events_advice(pod)])
    sentence += f". Its {_role(pod, container)} gave {_exit(ending)}{_after_colon(ending.message)}"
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
        sentence = (
            f"Pod {pod.metadata.name} waits for a readiness gate{_after_colon(ready.message)}"
        )
        return Cause(Why.NOT_READY, sentence, [Advice("Look at the controller that is to set it.")])
    return _being_created(pod, details, now)


def _runs(container: ContainerStatus) -> bool:
    return bool(container.state.running or container.started)


def _is_recent(ending: StateDetail, now: datetime) -> bool:
    return now - (ending.finished_at or now) < _BACKOFF_RESET


def _role(pod: Pod, container: ContainerStatus) -> str:
    if container in pod.status.container_statuses:
        return f"container {container.name}"
    return f"{'sidecar' if container in pod.sidecars else 'init container'} {container.name}"


def _subject(pod: Pod, container: ContainerStatus) -> str:
    return f"{capitalised(_role(pod, container))} of pod {pod.metadata.name}"


def _after_colon(message: str) -> str:
    return f": {text}" if (text := quoted(message)) else ""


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
    how = f"({quoted(state.reason)}){_after_colon(state.message)}"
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
    how = f"({state.reason}){_after_colon(message)}"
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
        killer, advice = _killer(container, ending, details)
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


def _killer(
    container: ContainerStatus, ending: StateDetail, details: PodDetails
) -> tuple[str, list[Advice]]:
    """Returns a clause and advice if the kubelet ended the container's last run, or may have."""
    name, began, spec = (
        container.name,
        ending.started_at or EPOCH,
        details.container(container.name),
    )
    hook, waiting = details.latest(name, "FailedPostStartHook"), container.state.waiting
    said = waiting.message if waiting and waiting.reason == "PostStartHookError" else ""
    if said or (hook and hook.last_seen >= began):
        advice = [Advice("Correct lifecycle.postStart in the set's template.")]
        return f", because its postStart hook fails{_after_colon(said)}", advice
    for probe in _KILLING_PROBES:
        kill = details.latest(name, "Killing", f"failed {probe} probe")
        if kill and kill.last_seen > began:
            said = _probe_output(name, probe, began, details)
            return f", because its {probe} probe fails{said}", [_probe_advice(probe, spec)]
    # Events expire, and a kubelet drops most of those of a pod that has had many.
    start = details.latest(name, "Started")
    if ending.exit_code in _STOPPED and not (start and start.last_seen >= began):
        lasted = (ending.finished_at or began) - began
        probes = [p for p in _KILLING_PROBES if (t := _patience(spec, p)) and lasted >= t[0]]
        if probes:
            clause = f", perhaps because its {' or '.join(probes)} probe fails; no Event tells"
            return clause, [_probe_advice(probes[0], spec)]
    return "", []


def _patience(spec: Manifest, probe: str) -> tuple[timedelta, timedelta] | None:
    """The least and the usual time after a container's start at which a probe has it killed."""
    if not (own := part_of(spec, f"{probe}Probe")):
        return None
    period = timedelta(seconds=own.get("periodSeconds", 10))
    usual = timedelta(seconds=own.get("initialDelaySeconds", 0))
    usual += own.get("failureThreshold", 3) * period
    return usual - period, usual


def _probe_advice(probe: str, spec: Manifest) -> Advice:
    if probe == "liveness" and "startupProbe" in spec:
        return Advice("If the container is only busy, let livenessProbe fail for longer.")
    fix = "raise startupProbe.failureThreshold" if probe == "startup" else "add a startupProbe"
    patience = _patience(spec, probe)
    allowed = f"more than {short_duration(patience[1])}" if patience else "longer"
    text = f"If it needs {allowed} to start, {fix} in the set's template."
    return Advice(f"{text} Otherwise correct the probe, or what it checks.")


def _probe_output(container: str, probe: str, since: datetime, details: PodDetails) -> str:
    """Quotes the probe's newest failure, unless that is from before `since`."""
    opening = f"{probe.capitalize()} probe "
    event = details.latest(container, "Unhealthy", opening)
    if event is None or event.last_seen < since:
        return ""
    return _after_colon(event.message.partition(opening)[2].removeprefix("failed:"))


def _unready(pod: Pod, container: ContainerStatus, details: PodDetails, now: datetime) -> Cause:
    name, subject, running = container.name, _subject(pod, container), container.state.running
    began, log = (running and running.started_at) or now, log_advice(pod, container.name)
    key, wait = f"{pod.template_hash} {name}", Advice("If it is loading a model, wait.")
    if container not in pod.status.container_statuses + pod.sidecars:
        sentence = f"{subject} has been running for {short_duration(now - began)}"
        advice = [Advice("The pod goes on once that has finished."), log]
        return Cause(Why.STARTING, sentence, advice, dedup_key=key)
    if not container.started:
        said = _probe_output(name, "startup", began, details)
        sentence = f"{subject} runs, and has not passed its startup probe yet{said}"
        return Cause(Why.STARTING, sentence, [wait, log], dedup_key=key)
    ready = pod.condition("Ready")
    since = max(began, ((ready and ready.last_transition_time) or began) - _STATUS_LAG)
    said = _probe_output(name, "readiness", since, details)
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
