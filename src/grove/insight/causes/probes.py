"""Finds whether a probe or a hook made the kubelet end a container, and what the probe said."""

from datetime import datetime, timedelta

from grove.api.base import Manifest, part_of
from grove.api.core import ContainerStatus, StateDetail
from grove.api.scalars import EPOCH
from grove.insight.causes.cause import Advice, after_colon, short_duration
from grove.insight.pod_details import PodDetails

_STOPPED = (0, 137, 143)
"""The usual exit codes after SIGTERM or SIGKILL."""
_KILLING_PROBES = ("startup", "liveness")


def killer_of(
    container: ContainerStatus, ending: StateDetail, details: PodDetails
) -> tuple[str, list[Advice]]:
    """Returns a clause and advice if the kubelet ended the container's last run, or may have."""
    name, began = container.name, ending.started_at or EPOCH
    spec = details.container(name)
    hook, waiting = details.latest(name, "FailedPostStartHook"), container.state.waiting
    said = waiting.message if waiting and waiting.reason == "PostStartHookError" else ""
    if said or (hook and hook.last_seen >= began):
        advice = [Advice("Correct lifecycle.postStart in the set's template.")]
        return f", because its postStart hook fails{after_colon(said)}", advice
    for probe in _KILLING_PROBES:
        kill = details.latest(name, "Killing", f"failed {probe} probe")
        if kill and kill.last_seen > began:
            said = probe_output(name, probe, began, details)
            return f", because its {probe} probe fails{said}", [_probe_advice(probe, spec)]
    # Events expire, and a kubelet drops most of those of a pod that has had many.
    start = details.latest(name, "Started")
    if ending.exit_code in _STOPPED and not (start and start.last_seen >= began):
        lasted = (ending.finished_at or began) - began
        probes = [p for p in _KILLING_PROBES if (t := _time_to_kill(spec, p)) and lasted >= t[0]]
        if probes:
            clause = f", perhaps because its {' or '.join(probes)} probe fails; no Event tells"
            return clause, [_probe_advice(probes[0], spec)]
    return "", []


def _time_to_kill(spec: Manifest, probe: str) -> tuple[timedelta, timedelta] | None:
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
    times = _time_to_kill(spec, probe)
    allowed = f"more than {short_duration(times[1])}" if times else "longer"
    text = f"If it needs {allowed} to start, {fix} in the set's template."
    return Advice(f"{text} Otherwise correct the probe, or what it checks.")


def probe_output(container: str, probe: str, since: datetime, details: PodDetails) -> str:
    """Quotes the probe's newest failure, unless that is from before `since`."""
    opening = f"{probe.capitalize()} probe "
    event = details.latest(container, "Unhealthy", opening)
    if event is None or event.last_seen < since:
        return ""
    return after_colon(event.message.partition(opening)[2].removeprefix("failed:"))
