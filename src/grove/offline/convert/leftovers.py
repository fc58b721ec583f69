"""Finds text that relies on LWS and cannot be rewritten, such as a label in a script or query."""

import re
from collections.abc import Iterator, Sequence

from grove.api import labels
from grove.offline.convert.members import ORDINALS, OVERWRITTEN, Member
from grove.offline.convert.remarks import Remark, field_path, values_in

# Prometheus writes `_` for the punctuation in a label's name.
_LWS_NAME = re.compile(
    r"leaderworkerset[._](?:sigs[._]k8s|x-k8s)[._]io(?:[/_][\w-]+)?"
    r"|disaggregatedset[._]x[-_]k8s[._]io(?![/_](?:name|role)\b)(?:[/_][\w-]+)?"
)
_PARSED_NAME = re.compile(
    r"\$\{\w*(?:HOSTNAME|POD_NAME|LWS_LEADER_ADDRESS)[#%/][^}]{0,20}\}"
    r"|(?:\bhostname|HOSTNAME|POD_NAME|LWS_LEADER_ADDRESS)[\"})]{0,2}"
    r" *\| *(?:awk|cut|sed|grep|rev)\b"
)
"""How a shell script takes a pod's name or the leader's address apart."""


def leftovers(part: object, path: str, members: Sequence[Member]) -> Iterator[Remark]:
    patterns = {_LWS_NAME: "which the new objects lack"}
    for member in members:
        patterns |= _names_of(member)
    for at, text in _texts(part, path):
        for pattern, consequence in patterns.items():
            if found := pattern.search(text):
                yield Remark("warning", at, f"refers to {found[0]}, {consequence}")


def ordinal_leftovers(pod_spec: object, path: str) -> Iterator[Remark]:
    """Finds what relies on the names and labels that the pods had from their StatefulSets."""
    advice = "use $LWS_WORKER_INDEX, $GROVE_PCSG_INDEX or $GROVE_HEADLESS_SERVICE"
    for at, text in _texts(pod_spec, path):
        parsing = _PARSED_NAME.search(text)
        if found := parsing[0] if parsing else next((key for key in ORDINALS if key in text), None):
            yield Remark("warning", at, f"{found} relies on the old pods' names; {advice}")
        elif text == "metadata.name" and at.endswith(".fieldPath"):
            message = "a pod's name now ends in random letters, and is not its hostname"
            yield Remark("note", at, f"{message}; {advice}")


def _names_of(member: Member) -> dict[re.Pattern[str], str]:
    """Patterns for what named a member's old pods, each with what has become of that."""
    name = re.escape(member.source.name)
    start, own = r"(?<![\w.-])", member.template.metadata.get("labels", {})
    patterns = {
        rf"{start}{name}-[\d$][^\s.]{{0,99}}\.{name}(?!\w)": (
            "which no longer resolves; use $(LWS_LEADER_ADDRESS), or a Service"
        ),
        rf"{start}{name}\.[\w$(){{}}-]+\.svc\b": "whose Service LWS deletes with the old object",
        rf"{start}{name}-\(?(?:\[0-9\]|\\+d)": "which the new pods' names do not match",
    }
    for key in (key for key in OVERWRITTEN if key in own):
        patterns[re.escape(f"{key}={own[key]}") + r"(?![\w.-])"] = (
            f"which is now {OVERWRITTEN[key]}"
        )
    return {re.compile(pattern): consequence for pattern, consequence in patterns.items()}


def _texts(part: object, path: str) -> Iterator[tuple[str, str]]:
    """Yields the keys, and the values that are text."""
    for at, value in values_in(part, path):
        if isinstance(value, dict):
            yield from ((field_path(at, key), key) for key in value)
        elif isinstance(value, str) and labels.LAST_APPLIED not in at:
            yield at, value
