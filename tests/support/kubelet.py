"""Pod statuses and Events, in the shapes that a kubelet 1.34 with containerd writes.

Times are given in seconds before `NOW`.
"""

from grove.api import kinds
from grove.insight.pod_details import Event
from grove.runtime.codec import Codec, encode
from tests.support.views import NOW, seconds

_BORN = 7200


def ago(count):
    return (NOW - seconds(count)).isoformat()


def ending(code, ran=(30, 20), reason="Error", **fields):
    times = {"startedAt": ago(ran[0]), "finishedAt": ago(ran[1])}
    return {"exitCode": code, "reason": reason, **times, **fields}


def _container(name, state, last, **fields):
    history = {"restartCount": 3, "lastState": {"terminated": last}} if last else {}
    usual = {"name": name, "image": "model:1", "ready": False, "started": False, "state": state}
    return usual | history | fields


def running(name="main", since=10, last=None, *, ready=False, started=True):
    state = {"running": {"startedAt": ago(since)}}
    return _container(name, state, last, ready=ready, started=started)


def waiting(reason="ContainerCreating", message="", name="main", last=None):
    return _container(name, {"waiting": {"reason": reason, "message": message}}, last)


def backing_off(last, name="main"):
    return waiting("CrashLoopBackOff", "back-off 20s restarting failed container", name, last)


def terminated(end, name="main", last=None, *, ready=False):
    return _container(name, {"terminated": end}, last, ready=ready)


def report(sim, hostname, *containers, unready_for=_BORN):
    """Sets a pod's status. Every container but `main` is an init container."""
    is_ready = all(container["ready"] for container in containers)
    ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": ago(unready_for)}
    status = {
        "startTime": ago(_BORN),
        "conditions": [ready if is_ready else ready | {"reason": "ContainersNotReady"}],
        "initContainerStatuses": [c for c in containers if c["name"] != "main"],
        "containerStatuses": [c for c in containers if c["name"] == "main"],
    }
    return sim.patch(kinds.POD, sim.pods()[hostname].metadata.name, {"status": status})


def event(reason, message, age, container="", uid=""):
    subject = {"fieldPath": f"spec.containers{{{container}}}"} if container else {}
    fields = {"reason": reason, "message": message, "lastTimestamp": ago(age), "eventTime": None}
    return Codec(Event).object(encode({"involvedObject": subject | {"uid": uid}, **fields}))
