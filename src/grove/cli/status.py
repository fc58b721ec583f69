"""`grove status`."""

import asyncio
import time
from contextlib import aclosing, nullcontext, suppress
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Node, Pod
from grove.api.podcliqueset import PodCliqueSet
from grove.api.topology import ClusterTopologyBinding
from grove.cli import CommandError, lookup
from grove.cli.cluster import ListOptions, Session, SetInformers, run, set_of
from grove.cli.flags import Target
from grove.cli.screens import lines, tree
from grove.cli.screens.lines import BAD, Line, Terminal, warn
from grove.insight.outline import note_gangs, outline
from grove.insight.topology import Address, GpuUsage, addresses, gpu_usage
from grove.plan.core.conditions import abridged
from grove.plan.model.topology import binding_of
from grove.runtime.api import Selector
from grove.runtime.errors import TransportError
from grove.runtime.objects import key_of

_RELIST_SECONDS = 30
"""How often a watch lists nodes and other pods again. Watching them all would cost far more."""


class Options(NamedTuple):
    name: str | None
    watch: bool
    topology: bool
    unfold: bool
    as_json: bool


def run_status(target: Target, options: Options) -> None:
    run(target, lambda session: _Status(session, options).run())


class _Status:
    def __init__(self, session: Session, options: Options) -> None:
        self._session, self._options, self._terminal = session, options, Terminal()
        self._nodes: list[Node] = []
        self._bindings: list[ClusterTopologyBinding] = []
        self._bound_pods: list[Pod] | None = None
        self._nodes_listed_at = 0.0

    async def run(self) -> None:
        informers, _ = await asyncio.gather(self._open(), self._list_nodes())
        if self._options.topology and not self._nodes:
            raise CommandError(next(iter(self._session.warnings), "the cluster has no nodes"))
        warn(self._session.warnings)
        if self._options.watch:
            await self._follow(informers)
        elif self._options.as_json:
            self._terminal.json(self._json(informers))
        elif self._options.topology or (self._options.unfold and any(informers.sets)):
            self._terminal.show(self._screen(informers, tree.DEFAULT_ROWS))
        elif any(informers.sets):
            self._terminal.show(await self._folded_tree(informers))
        else:
            others = sorted({pcs.namespace for pcs in await lookup.sets_elsewhere(self._session)})
            hint = f"; -A shows those in {abridged(others)}" if others else ""
            Terminal(stderr=True).say(f"There is no PodCliqueSet in {self._session.where}{hint}.")

    async def _open(self) -> SetInformers:
        session, (name, watch, _, unfold, as_json) = self._session, self._options
        wanted = ListOptions(revisions=False, every_gang=watch or unfold or as_json)
        if name is not None:
            return await lookup.find_set(session, name, wanted)
        informers = await lookup.list_sets(session, None, wanted)
        if not any(informers.sets) and (absent := await lookup.no_namespace(session)):
            raise CommandError(absent)
        return informers

    async def _list_nodes(self) -> None:
        self._nodes_listed_at = time.monotonic()
        nodes = await self._session.try_list(kinds.NODE, Node, "there is no topology to show")
        self._nodes = nodes or self._nodes
        if nodes:
            consequence = "domains are those of well-known node labels"
            self._bindings = (
                await self._session.try_list(kinds.BINDING, ClusterTopologyBinding, consequence)
                or []
            )
        if nodes and self._options.topology:
            bound = Selector().not_equal("spec.nodeName", "")
            consequence = "GPUs that other pods have look free"
            self._bound_pods = await self._session.try_list(
                kinds.POD, Pod, consequence, fields=bound
            )

    async def _follow(self, informers: SetInformers) -> None:
        terminal, as_json = self._terminal, self._options.as_json
        redraws, last, state = terminal.is_live and not as_json, object(), None
        with terminal.live() if redraws else nullcontext(None) as draw:
            async with aclosing(informers.frames()) as frames:
                async for changed in frames:
                    if (
                        time.monotonic() > self._nodes_listed_at + _RELIST_SECONDS
                        and not informers.outage
                    ):
                        with suppress(TransportError):
                            await self._list_nodes()
                    before = state
                    state = informers.outage, self._nodes_listed_at, terminal.width, terminal.height
                    if not changed and state == before:
                        continue
                    if draw:
                        outage = f"Out of date, and trying again: {informers.outage}"
                        notice = (
                            lines.prose(outage, terminal.width, BAD) if informers.outage else []
                        )
                        draw([*notice, *self._screen(informers, terminal.height - 1 - len(notice))])
                    else:
                        if informers.outage and not (before and before[0]):
                            warn([f"out of date, and trying again: {informers.outage}"])
                        last = self._append(informers, last)

    def _append(self, informers: SetInformers, last: object) -> object:
        """Prints the whole output again if it differs from `last`, since a pipe cannot redraw."""
        if self._options.as_json:
            if (content := self._json(informers)) != last:
                self._terminal.json(content, one_line=True)
            return content
        if (screen := self._screen(informers, tree.DEFAULT_ROWS)) != last:
            self._terminal.show([*screen, []])
        return screen

    def _screen(self, informers: SetInformers, rows: int) -> list[Line]:
        most, width = None if self._options.unfold else rows, self._terminal.width
        if self._options.topology:
            return tree.draw_topology(
                self._topology(informers), self._session.namespace, width, most
            )
        empty = lines.prose(f"Waiting for a PodCliqueSet in {self._session.where}.", width)
        return tree.draw(self._outlines(informers), width, most) or empty

    async def _folded_tree(self, informers: SetInformers) -> list[Line]:
        """Draws the folded tree. It lists only the gangs in view, as they do not affect folding."""
        outlines = self._outlines(informers)
        gangs = await informers.gangs_of(tree.replicas_in_view(outlines, tree.DEFAULT_ROWS))
        for pcs, root in outlines:
            note_gangs(root, gangs[key_of(pcs)])
        return tree.draw(outlines, self._terminal.width, tree.DEFAULT_ROWS)

    def _json(self, informers: SetInformers) -> dict[str, object]:
        if self._options.topology:
            return {"topology": tree.topology_as_json(self._topology(informers))}
        return {"sets": [tree.as_json(*pair) for pair in self._outlines(informers)]}

    def _outlines(self, informers: SetInformers) -> list[tree.Outlined]:
        snapshots = informers.snapshots()
        places = {name: self._addresses(name) for name in set(map(_binding, informers.sets))}
        return [
            (snapshot.pcs, outline(snapshot, places[_binding(snapshot.pcs)]))
            for snapshot in snapshots
        ]

    def _topology(self, informers: SetInformers) -> GpuUsage:
        sets = set(map(key_of, informers.sets))
        others = [pod for pod in self._bound_pods or () if set_of(pod) not in sets]
        own = [pod for snapshot in informers.snapshots() for pod in snapshot.pods]
        binding = next(filter(None, map(_binding, informers.sets)), None)
        return gpu_usage(self._nodes, self._addresses(binding), own, others)

    def _addresses(self, binding: str | None) -> dict[str, Address]:
        return addresses(self._nodes, {b.metadata.name: b.spec for b in self._bindings}, binding)


def _binding(pcs: PodCliqueSet) -> str | None:
    return binding_of(pcs.spec.template)
