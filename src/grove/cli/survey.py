"""Reads as much of the whole cluster as the user may, for `grove forecast`, and notes the gaps."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from grove.api import kinds, labels
from grove.api.base import Manifest, part_of
from grove.api.config import OperatorConfiguration
from grove.api.config_file import ConfigError, parse_configuration
from grove.api.core import Builtin, Node, Pod
from grove.api.kinds import Kind
from grove.api.pod_budget import PodDisruptionBudget
from grove.api.topology import BindingSpec
from grove.cli import CommandError, lookup
from grove.cli.cluster import Forbidden, Session, SetInformers
from grove.cli.config import permissive_config
from grove.insight.snapshot import Snapshot
from grove.offline.node_forecast.inputs import ClusterState
from grove.offline.node_forecast.outcome import Note
from grove.plan.core.conditions import abridged
from grove.runtime import errors
from grove.runtime.api import MATCH_ALL, Api, Selector, named
from grove.webhooks.configurations import EVICTIONS, StoredConfiguration
from grove.webhooks.registration import EXTERNAL_PREFIX

T = TypeVar("T")

_CONFIG = "grove.io/config"
"""The annotation in which the chart gives the operator's pods their configuration."""
_OPERATOR = Selector({labels.NAME: labels.OPERATOR})
_NAMESPACES_AT_ONCE = 8


class Survey(NamedTuple):
    state: ClusterState
    config: OperatorConfiguration
    bindings: Mapping[str, BindingSpec]
    gaps: Sequence[Note]
    """What could not be read, and what is assumed instead."""


@dataclass(frozen=True)
class _Typed(Selector):
    """A selector as the user has typed it. Only the API server parses it."""

    text: str = ""

    def __str__(self) -> str:
        return self.text


async def choose_nodes(
    session: Session, typed: Sequence[str], selector: str | None
) -> tuple[list[Node], list[str]]:
    """Returns all nodes, and the names of those that the user means."""
    if isinstance(nodes := await session.list_or_lack(kinds.NODE, Node), str):
        raise CommandError(f"{nodes}, which a forecast needs; see manifests/forecast-role.yaml")
    known = {node.metadata.name for node in nodes}
    if selector is not None:
        return nodes, sorted(known.intersection(await _selected(session, selector)))
    names = sorted({name.removeprefix("node/") for name in typed})
    if unknown := [name for name in names if name not in known]:
        advice = lookup.did_you_mean(unknown[0], known) or "see `kubectl get nodes`"
        listed = abridged(list(map(repr, unknown)), separator=" or ")
        raise CommandError(f"there is no node {listed}; {advice}")
    return nodes, names


async def _selected(session: Session, selector: str) -> list[str]:
    if not selector.strip():
        raise CommandError("the selector is empty; write one such as topology.kubernetes.io/zone=a")
    try:
        found = await Api(session.client, kinds.NODE, Node).list(labels=_Typed(text=selector))
    except errors.ApiError as error:
        if error.code != 400:
            raise
        raise CommandError(f"{selector!r} is not a label selector: {error}") from error
    if not found.items:
        raise CommandError(f"no node matches {selector!r}; see `kubectl get nodes --show-labels`")
    return [node.metadata.name for node in found.items]


async def survey(
    session: Session, nodes: list[Node], config: OperatorConfiguration | None, *, for_drain: bool
) -> Survey:
    reader = _Reader(session)
    sets = await reader.sets()
    unfinished = Selector().not_equal("status.phase", "Succeeded")
    others = Selector().not_equal(labels.MANAGED_BY, labels.OPERATOR)
    lacking = "the room that other workloads take there counts as free"
    wanted = MATCH_ALL if reader.namespaces else others
    pods = await reader.everywhere(kinds.POD, Pod, "PodsUnread", lacking, wanted, unfinished)
    pods = [*(pod for pod in pods if not reader.is_of_its_sets(pod)), *reader.orphans]

    budgets = list[PodDisruptionBudget]()
    if for_drain:
        budgets = await reader.everywhere(
            *(kinds.POD_BUDGET, PodDisruptionBudget, "PodDisruptionBudgetsUnread"),
            "those that you cannot read do not count",
        )
    webhooks = await reader.webhooks(is_needed=for_drain)
    state = ClusterState(nodes, sets, pods, budgets, has_webhook=webhooks != [])
    config = config or reader.config_of_operator(pods, webhooks or ())
    return Survey(state, config, await lookup.bindings(session) or {}, reader.gaps)


class _Reader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.gaps: list[Note] = []
        self.namespaces: list[str] = []
        """The namespaces whose sets are read. Empty if all are."""
        self.orphans: list[Pod] = []

    async def sets(self) -> list[Snapshot]:
        """Those of the namespace that -n names, or else of all that the user may read."""
        session = self._session
        if session.target.namespace:
            found = self._snapshots(await lookup.list_sets(session, None))
            if not found and (absent := await lookup.no_namespace(session)):
                raise CommandError(absent)
            return self._only_in({session.namespace: found}, "-n is given")
        try:
            return await self._sets_in("")
        except Forbidden as error:
            if readable := await self._sets_by_namespace():
                return self._only_in(readable, str(error))
            raise CommandError(f"{error}; see manifests/forecast-role.yaml, or use -n") from error

    async def _sets_in(self, namespace: str) -> list[Snapshot]:
        session = self._session
        within = Session(session.client, session.target, session.context_namespace)
        within.namespace = namespace
        await (informers := SetInformers(within)).fill()
        return self._snapshots(informers)

    def _snapshots(self, informers: SetInformers) -> list[Snapshot]:
        self.orphans += informers.pods_without_set()
        return informers.snapshots()

    async def _sets_by_namespace(self) -> dict[str, list[Snapshot]]:
        listed = await self._session.try_list(kinds.NAMESPACE, Builtin, None) or ()
        names = sorted({self._session.context_namespace, *(n.metadata.name for n in listed)})
        turns = asyncio.Semaphore(_NAMESPACES_AT_ONCE)

        async def read(namespace: str) -> list[Snapshot] | None:
            async with turns:
                try:
                    return await self._sets_in(namespace)
                except Forbidden:
                    return None

        found = zip(names, await asyncio.gather(*map(read, names)), strict=True)
        return {namespace: sets for namespace, sets in found if sets is not None}

    def _only_in(self, sets: Mapping[str, list[Snapshot]], cause: str) -> list[Snapshot]:
        self.namespaces = list(sets)
        effect = f"only the sets in {abridged(self.namespaces)} are forecast"
        self.gaps.append(Note("SetsUnread", f"{cause}, so {effect}; others may block or stop"))
        return [snapshot for own in sets.values() for snapshot in own]

    def is_of_its_sets(self, pod: Pod) -> bool:
        """Also true of a pod that was created after the sets were read."""
        is_managed = pod.metadata.labels.get(labels.MANAGED_BY) == labels.OPERATOR
        return is_managed and pod.metadata.namespace in self.namespaces

    async def everywhere(
        self,
        kind: Kind,
        model: type[T],
        code: str,
        consequence: str,
        selector: Selector = MATCH_ALL,
        fields: Selector = MATCH_ALL,
    ) -> list[T]:
        """Lists across the cluster, or else in the namespaces of the sets."""
        found = await self._session.list_or_lack(kind, model, fields, selector)
        if not isinstance(found, str):
            return found
        self.gaps.append(Note(code, f"{found}, so {consequence}"))
        lists = (
            self._session.try_list(kind, model, None, namespace, selector, fields)
            for namespace in self.namespaces
        )
        return [obj for own in await asyncio.gather(*lists) for obj in own or ()]

    async def webhooks(self, *, is_needed: bool) -> list[Manifest] | None:
        """Grove's webhooks for evictions, or None if the user may not know."""
        for name in (EVICTIONS.configuration, EXTERNAL_PREFIX + EVICTIONS.configuration):
            found = await self._session.list_or_lack(
                EVICTIONS.kind, StoredConfiguration, named(name)
            )
            if isinstance(found, str):
                assumed = "Grove's eviction webhook is assumed to be registered"
                self.gaps += [Note("WebhookUnread", f"{found}, so {assumed}")] if is_needed else []
                return None
            if found:
                return list(found[0].webhooks)
        return []

    def config_of_operator(
        self, pods: Iterable[Pod], webhooks: Iterable[Manifest]
    ) -> OperatorConfiguration:
        """Anyone can label a pod, so only the webhook's namespace counts, and all must agree."""
        homes = {part_of(w, "clientConfig", "service").get("namespace") for w in webhooks} - {None}
        texts = {
            pod.metadata.annotations.get(_CONFIG)
            for pod in pods
            if pod.live and pod.ready and _OPERATOR.matches(pod.metadata.labels)
            if not homes or pod.metadata.namespace in homes
        }
        cause = "its pods disagree" if len(texts) > 1 else "you can see no ready pod that has it"
        if len(texts) == 1 and (text := texts.pop()):
            try:
                return parse_configuration(text.encode())
            except ConfigError as error:
                cause = f"its pods have one that this release cannot read ({error})"
        self.gaps.append(
            Note(
                "ConfigurationUnknown",
                f"the operator's configuration is unknown, since {cause}, so no default budget is "
                "assumed; give it with --config",
            )
        )
        return permissive_config()
