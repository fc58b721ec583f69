"""Keeps a webhook that fails closed for the evictions of just the pods that have a budget.

The chart's webhook has the failure policy Ignore, so that no outage holds other pods. But a drain
asks every 5 s, and one unanswered call would let a protected pod go. So the leader adds a copy with
the policy Fail. An Eviction has none of its pod's labels, so the copy selects pods by name.

Webhooks and match conditions merge by name, so Helm and GitOps tools leave the additions alone.
"""

import asyncio
import re
from collections.abc import Callable, Sequence

import structlog

from grove.api.base import Manifest
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.keys import group_replica_of, set_key_of, set_replica_of
from grove.plan.model.view import View
from grove.plan.reconcile.triggers import edited, ownership_changed
from grove.runtime import errors
from grove.runtime.api import Api, named
from grove.runtime.client import Client
from grove.runtime.controller import Controller, Outdated
from grove.runtime.objects import Key, key_of
from grove.runtime.optional import OptionalInformer
from grove.runtime.store import Change
from grove.webhooks.configurations import (
    EVICTIONS,
    GENERATED_PREFIX,
    GENERATED_SUFFIX,
    TIMEOUT_SECONDS,
    StoredConfiguration,
)

log = structlog.get_logger()

FAILING_CLOSED = f"protected.{EVICTIONS.name}"
"""The name of the webhook that the leader adds."""
MAX_PATTERN = 64_000
"""Characters. The API server limits an expression's length, and the cost of evaluating it."""
_PROTECTED, _UNPROTECTED = "has-a-budget", "has-no-budget"
_INDEX = "#"
_KEY = Key("", EVICTIONS.configuration)
_MAX_BACKOFF = 10
_GATHER_SECONDS = 0.5
"""Each write makes every API server compile the expressions again."""


def _name_prefix(clique: PodClique) -> str:
    """How the names of the clique's pods begin, with one `#` for each replica index."""
    name = f"{clique.metadata.name}-"
    for replica in filter(None, (set_replica_of(clique), group_replica_of(clique))):
        start, index = len(replica.parent) + 1, str(replica.number)
        if clique.metadata.name.startswith(f"{replica.parent}-{index}-"):
            name = name[:start] + _INDEX * len(index) + name[start + len(index) :]
    return re.sub(f"{_INDEX}+", _INDEX, name[:GENERATED_PREFIX])


def _set_and_prefix(clique: PodClique) -> tuple[Key, str] | None:
    key = set_key_of(clique)
    return key and (key, _name_prefix(clique))


def _pattern_of(key: Key, prefixes: Sequence[str]) -> str:
    """A regular expression for `NAMESPACE/PREFIX`. Only a dot in such names needs an escape."""
    start = f"{key.name}-{_INDEX}-"
    if not all(prefix.startswith(start) for prefix in prefixes):
        start = ""
    rests = "|".join(prefix.removeprefix(start) for prefix in sorted(prefixes))
    return f"{key.namespace}/{start}(?:{rests})".replace(".", r"\.").replace(_INDEX, r"\d+")


def with_protection(webhooks: Sequence[Manifest], patterns: Sequence[str]) -> list[Manifest]:
    """The webhooks as they should be for these patterns. No eviction matches both of ours."""
    matches = (
        "(request.namespace + '/' + request.name)"
        f".matches(r'^(?:{'|'.join(patterns)}){GENERATED_SUFFIX}$')"
    )
    result: list[Manifest] = []
    for webhook in webhooks:
        if webhook["name"] == EVICTIONS.name and patterns:
            strict = {"name": FAILING_CLOSED, "failurePolicy": "Fail"}
            strict_webhook = webhook | strict | {"timeoutSeconds": TIMEOUT_SECONDS}
            result += (
                _with_condition(webhook, {"name": _UNPROTECTED, "expression": f"!{matches}"}),
                _with_condition(strict_webhook, {"name": _PROTECTED, "expression": matches}),
            )
        elif webhook["name"] != FAILING_CLOSED:
            result.append(_with_condition(webhook))
    return result


def _with_condition(webhook: Manifest, *added: Manifest) -> Manifest:
    """Replaces the condition that the leader has added before, if there is one."""
    others = (c for c in webhook.get("matchConditions", ()) if c["name"] != _UNPROTECTED)
    rest = {key: value for key, value in webhook.items() if key != "matchConditions"}
    return rest | ({"matchConditions": wanted} if (wanted := [*others, *added]) else {})


class ProtectedPods:
    """Takes the pods' names from the cliques that exist, which include the retiring ones."""

    def __init__(
        self, view: View, protects: Callable[[PodClique], bool], on_change: Callable[[], None]
    ) -> None:
        self._view, self._protects, self._on_change = view, protects, on_change
        self._by_prefix = view.cliques.index(_set_and_prefix)
        self._prefixes: dict[Key, set[str]] = {}  # By set.
        self._patterns: dict[Key, str] = {}
        self._outdated: set[Key] = set()
        self._left_out: set[Key] = set()
        view.cliques.subscribe(self._on_clique)
        view.groups.subscribe(self._on_group)
        view.sets.subscribe(self._on_set)
        view.revisions.subscribe(lambda change: self._outdate(set_key_of(change.objects[-1])))

    def patterns(self) -> list[str]:
        """Returns a pattern for each set with protected pods, as far as `MAX_PATTERN` allows.

        Older sets come first, so that no new set takes another's place.
        """
        for key in self._outdated:
            self._refresh(key)
        self._outdated.clear()
        sets = filter(None, map(self._view.sets.get, self._patterns))
        fitting, left_out, room = [], [], MAX_PATTERN
        for pcs in sorted(sets, key=lambda pcs: (pcs.metadata.creation_timestamp, key_of(pcs))):
            pattern = self._patterns[key_of(pcs)]
            if len(pattern) < room:
                fitting.append(pattern)
                room -= len(pattern) + len("|")
            else:
                left_out.append(key_of(pcs))
        if newly := [str(key) for key in left_out if key not in self._left_out]:
            log.warning("Too many sets have budgets to protect these in an outage", sets=newly)
        self._left_out = set(left_out)
        return fitting

    def _refresh(self, key: Key) -> None:
        prefixes = self._prefixes.get(key, ())
        if protected := [p for p in prefixes if any(map(self._protects, self._by_prefix[key, p]))]:
            self._patterns[key] = _pattern_of(key, protected)
        else:
            self._patterns.pop(key, None)

    def _outdate(self, key: Key | None) -> None:
        if key is not None:
            self._outdated.add(key)
            self._on_change()

    def _on_clique(self, change: Change[PodClique]) -> None:
        """Scaling changes no pattern, unless it brings a role's first clique or takes its last."""
        if change.old and change.new and not ownership_changed(change.old, change.new):
            return
        for key, prefix in filter(None, map(_set_and_prefix, change.objects)):
            known, exists = self._prefixes.setdefault(key, set()), (key, prefix) in self._by_prefix
            if (change.old and change.new) or exists != (prefix in known):
                self._outdate(key)
            (known.add if exists else known.discard)(prefix)
            if not known:
                del self._prefixes[key]

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        if change.old and change.new and ownership_changed(change.old, change.new):
            self._outdate(set_key_of(change.new))

    def _on_set(self, change: Change[PodCliqueSet]) -> None:
        if not (change.old and change.new) or edited(change.old, change.new):
            self._outdate(key_of(change.objects[0]))


async def keep_failing_closed(
    client: Client, view: View, protects: Callable[[PodClique], bool]
) -> None:
    """Runs until it is cancelled. The additions stay, since they are for when no operator runs.

    `client` need not check the Lease. The patch names a resource version, and a new leader watches
    the configuration, so it corrects a late write of its predecessor.
    """
    # With manual certificates, the configuration and the permission to patch it may be missing.
    api = Api(client, EVICTIONS.kind, StoredConfiguration)
    configurations = OptionalInformer(api, fields=named(_KEY.name))

    async def reconcile(_: Key) -> None:
        patterns = pods.patterns()
        if (stored := configurations.get(_KEY)) is None:
            return
        if (wanted := with_protection(stored.webhooks, patterns)) == list(stored.webhooks):
            return
        try:
            await configurations.patch(stored.metadata, {"webhooks": wanted})
        except (errors.Conflict, errors.NotFound):
            raise Outdated from None
        log.info("Wrote the names of protected pods", configuration=_KEY.name, sets=len(patterns))

    controller = Controller("protected-pods", reconcile, max_backoff=_MAX_BACKOFF)
    controller.watch(configurations, key_of)
    pods = ProtectedPods(view, protects, lambda: controller.queue.add(_KEY, delay=_GATHER_SECONDS))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(configurations.run())
        tasks.create_task(controller.run())
