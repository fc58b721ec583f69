"""Sorts what Grove and the schedulers say about pods that find no node."""

import re

from grove.insight.causes.cause import Advice, Why
from grove.plan.placement.shortfall import ANYWHERE, UNSUITABLE

# In the words of kube-scheduler, KAI and Volcano. The first that matches counts.
_VERDICTS = {
    Why.QUOTA_EXCEEDED: re.compile(r"(?<![\w./-])quota(?![\w/-])", re.IGNORECASE),
    Why.NO_DOMAIN_FITS: re.compile(r"requirement \S+ couldn't be satisfied"),
    Why.NO_CAPACITY: re.compile(r"Insufficient |Too many pods|have enough resources"),
    Why.NO_MATCHING_NODE: re.compile(
        r"node affinity/selector|untolerated taint|no nodes available"
    ),
}
_NAMES = re.compile(r'"[^"]*"|\{[^}]*}')
"""Of claims and taints, which may hold any word."""

_OPENINGS = {
    Why.QUOTA_EXCEEDED: "A quota keeps out",
    Why.NO_DOMAIN_FITS: "No domain fits",
    Why.NO_CAPACITY: "There is no capacity for",
    Why.NO_MATCHING_NODE: "No node suits",
}


def opening(why: Why) -> str:
    """Of a sentence that goes on with a gang or a pod."""
    return _OPENINGS.get(why, "No place is found for")


def of_verdict(message: str, *, pinned: bool) -> Why:
    """A `pinned` pod may use only the nodes of its domain."""
    said = _NAMES.sub("", message)
    why = next((why for why, words in _VERDICTS.items() if words.search(said)), None)
    return Why.NO_DOMAIN_FITS if pinned and why is Why.NO_CAPACITY else why or Why.UNSCHEDULABLE


def of_shortfall(message: str) -> Why:
    if " needs " not in message:  # The operator cannot see the nodes.
        return Why.UNSCHEDULABLE
    if UNSUITABLE in message:
        return Why.NO_MATCHING_NODE
    return Why.NO_CAPACITY if ANYWHERE in message else Why.NO_DOMAIN_FITS


def cures(why: Why, set_name: str) -> list[Advice]:
    look = Advice("See what is taken, and by whom:", ("grove", "status", set_name, "--topology"))
    match why:
        case Why.NO_CAPACITY:
            return [Advice("Add nodes, free what others have, or scale in."), look]
        case Why.NO_DOMAIN_FITS:
            text = (
                "Free enough within one domain, or add nodes to one. A required constraint cannot "
                "be edited, so making it preferred takes a new set."
            )
            return [Advice(text), look]
        case Why.NO_MATCHING_NODE:
            text = (
                "Compare the pods' nodeSelector, affinity and tolerations with the nodes, and see "
                "whether those are cordoned or not ready:"
            )
            return [Advice(text, ("kubectl", "get", "nodes", "--show-labels"))]
        case Why.QUOTA_EXCEEDED:
            return [Advice("Raise the quota of the scheduler's queue, or scale in.")]
        case _:
            return [Advice("Remove the obstacle that the message names.")]
