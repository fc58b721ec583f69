"""Finds text that relies on LWS and cannot be rewritten, such as a label in a script or query."""

import re
from collections.abc import Iterable, Iterator

from grove.api import labels
from grove.offline.convert.remarks import Remark, field_path, values_in

_LWS_NAME = re.compile(
    r"leaderworkerset\.(?:sigs\.k8s|x-k8s)\.io(?:/[\w-]+)?"
    r"|disaggregatedset\.x-k8s\.io(?!/(?:name|role)\b)(?:/[\w-]+)?"
)
_STATEFUL_SET_LABEL = re.compile(
    r"statefulset\.kubernetes\.io/pod-name|apps\.kubernetes\.io/pod-index"
)
_ORDINAL_OF_NAME = re.compile(r"\$\{\w*(?:HOSTNAME|POD_NAME)##\*-\}")
"""How a shell script takes the number from the end of a pod's name."""


def leftovers(part: object, path: str, set_names: Iterable[str]) -> Iterator[Remark]:
    hosts = list(map(_host_pattern, set_names))
    for at, text in _texts(part, path):
        if found := _LWS_NAME.search(text):
            yield Remark("warning", at, f"refers to {found[0]}, which the new objects lack")
        if found := next(filter(None, (host.search(text) for host in hosts)), None):
            advice = "use $(LWS_LEADER_ADDRESS), or a Service"
            yield Remark("warning", at, f"the name {found[0]} no longer resolves; {advice}")


def ordinal_leftovers(pod_spec: object, path: str) -> Iterator[Remark]:
    """Finds what relies on the pods being those of a StatefulSet."""
    advice = "use $LWS_WORKER_INDEX or $GROVE_PCSG_INDEX for its numbers"
    for at, text in _texts(pod_spec, path):
        if found := _STATEFUL_SET_LABEL.search(text) or _ORDINAL_OF_NAME.search(text):
            yield Remark("warning", at, f"{found[0]} needs the pod of a StatefulSet; {advice}")
        elif text == "metadata.name" and at.endswith(".fieldPath"):
            message = "a pod's name now ends in random letters, and is not its hostname"
            yield Remark("note", at, f"{message}; {advice}")


def _host_pattern(name: str) -> re.Pattern[str]:
    """Matches the DNS name of a pod of a LeaderWorkerSet, also with a variable for its index."""
    name = re.escape(name)
    return re.compile(rf"(?<![\w.-]){name}-[\d$][^\s.]{{0,99}}\.{name}(?!\w)")


def _texts(part: object, path: str) -> Iterator[tuple[str, str]]:
    """Yields the keys, and the values that are text."""
    for at, value in values_in(part, path):
        if isinstance(value, dict):
            yield from ((field_path(at, key), key) for key in value)
        elif isinstance(value, str) and labels.LAST_APPLIED not in at:
            yield at, value
