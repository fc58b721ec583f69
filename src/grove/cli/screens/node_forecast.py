"""What draining or losing nodes would do: what serves, what moves where, and what blocks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from grove.cli.screens import lines
from grove.cli.screens.lines import BAD, BOLD, DIM, GOOD, WARNING, Line, Row, Span
from grove.insight.topology import Address, common
from grove.offline.node_forecast.inputs import Action
from grove.offline.node_forecast.outcome import (
    Blocker,
    Cause,
    ComponentForecast,
    Exposure,
    Move,
    NodeForecast,
    Note,
    State,
)
from grove.plan.core.conditions import count
from grove.plan.core.grouping import grouped
from grove.runtime.objects import Key

T = TypeVar("T")
Places = Mapping[str, Address]

_MOST_ROWS, _MOST_NAMES = 12, 4
_EXPOSURES = {
    Exposure.NO_BUDGET: "unprotected: no disruptionBudget",
    Exposure.NO_WEBHOOK: "unprotected: no eviction webhook is registered",
}
_CAUSES = {
    Cause.LOST: "lost",
    Cause.EVICTED: "evicted",
    Cause.SUBSTITUTED: "serves until replaced",
    Cause.RECREATED: "recreated by Grove",
}
_STATES = {State.PENDING: "It would stay pending", State.NOT_READY: "It would not become ready"}


def draw(
    forecast: NodeForecast, places: Places, width: int | None, *, folded: bool
) -> Iterator[Line]:
    screen = _Screen(places, width, folded)
    yield from lines.prose(_verdict(forecast, screen), width, GOOD if forecast.is_safe else BAD)
    if forecast.blockers:
        yield from ([], [Span("Blocked:", BOLD)])
        yield from screen.blockers(forecast.blockers)
    for key, components in grouped(forecast.components, lambda c: c.replica.parent_key).items():
        yield from ([], [Span(f"PodCliqueSet {key}", BOLD)])
        yield from screen.components(components)
    for text, style in _closing(forecast, screen):
        yield []
        yield from lines.prose(text, width, style)


def _verdict(forecast: NodeForecast, screen: "_Screen") -> str:
    nodes = screen.names(list(forecast.scenario.nodes))
    stopping = sum(component.stops for component in forecast.components)
    effect = f"{count(stopping, 'component') if stopping else 'no component'} would stop serving"
    if forecast.scenario.action is Action.LOSE:
        return f"Without {nodes}, {effect}."
    end = "would not finish" if forecast.blockers else "would finish"
    link = "and" if bool(stopping) == bool(forecast.blockers) else "but"
    return f"A drain of {nodes} {end}, {link} {effect}."


def _closing(forecast: NodeForecast, screen: "_Screen") -> Iterator[tuple[str, str]]:
    replaced, pending, not_replaced = forecast.other_pods
    if total := len(replaced) + len(pending) + len(not_replaced):
        text = f"Other workloads would lose {count(total, 'pod')}."
        if pending:
            text += f" There is no room to replace {screen.names(list(map(str, pending)))}."
        if not_replaced:
            text += f" No controller replaces {screen.names(list(map(str, not_replaced)))}."
        yield text, WARNING if pending or not_replaced else ""
    placed = [m for c in forecast.components for m in c.moves if any(m.new_pods.values())]
    if not all(move.is_planned for move in placed):
        yield "A place marked with ~ is one of those that the scheduler may choose.", DIM
    yield from ((note.message, WARNING) for note in forecast.notes)


class _Screen:
    def __init__(self, places: Places, width: int | None, folded: bool) -> None:
        self._places, self._width, self._folded = places, width, folded

    def names(self, names: Sequence[str]) -> str:
        shown, more = self._cut(names, _MOST_NAMES)
        return ", ".join(shown) + (f" and {more} more" if more else "")

    def blockers(self, blockers: Sequence[Blocker]) -> Iterator[Line]:
        shown, more = self._cut(blockers, _MOST_ROWS)
        for blocker in shown:
            pods = self.names([f"{pod} on {node}" for pod, node in blocker.pods.items()])
            yield from lines.prose(f"{blocker.reason}: {blocker.message}", self._width, BAD, "  ")
            yield from lines.prose(pods, self._width, "", "    ")
        yield from _more(more, "reason", "  ")

    def components(self, components: Sequence[ComponentForecast]) -> Iterator[Line]:
        """If not all can be shown, those in trouble come first."""
        if self._cut(components, _MOST_ROWS)[1]:
            components = sorted(components, key=lambda c: (not c.stops, c.after - c.before))
        shown, more = self._cut(components, _MOST_ROWS)
        for c in shown:
            yield from lines.table([Row(_counts(c), "  ", "  ")], self._width)
            moves, hidden = self._cut(c.moves, _MOST_ROWS)
            if hidden:
                moves = sorted(c.moves, key=lambda m: m.state is State.SERVING)[: len(moves)]
            yield from lines.table(list(map(self._move, moves)), self._width)
            yield from _more(hidden, "move", "    ")
        yield from _more(more, "component", "  ")

    def _move(self, move: Move) -> Row:
        route = self._where(move.old_pods.values())
        if nodes := list(filter(None, move.new_pods.values())):
            route += f" -> {'' if move.is_planned else '~'}{self._where(nodes)}"
        successor = f" as {move.successor}" if move.successor != move.unit else ""
        cells = [Span(move.unit), Span(_CAUSES[move.cause], DIM), Span(route + successor)]
        trouble = _STATES.get(move.state)
        note = Span(f"{trouble}: {move.message}.", BAD) if trouble else None
        return Row(cells, "    ", "      ", note)

    def _where(self, nodes: Iterable[str]) -> str:
        """The narrowest domain that has all of the nodes, and the nodes."""
        names = sorted(set(nodes))
        domains = _domains(names, self._places)
        return f"{domains[-1].name} ({self.names(names)})" if domains else self.names(names)

    def _cut(self, items: Sequence[T], most: int) -> tuple[Sequence[T], int]:
        shown = items[:most] if self._folded and len(items) > most + 1 else items
        return shown, len(items) - len(shown)


def _more(number: int, noun: str, indent: str) -> list[Line]:
    text = f"{indent}… {count(number, f'more {noun}')}; --unfold shows them"
    return [[Span(text, DIM)]] if number else []


def _counts(c: ComponentForecast) -> list[Span]:
    kind, noun = ("group", "instance") if c.is_group else ("clique", "pod")
    text = f"lowest: {c.lowest} of {count(c.size, noun)} serving"
    if c.before < c.size or c.after != c.before:
        text += f" ({c.before} now, {c.after} in the end)"
    trouble = f"below minAvailable, which is {c.minimum}" if c.lowest < c.minimum else ""
    return [
        Span(f"{kind} {c.object_name}"),
        Span(text),
        Span("stops serving", BAD) if c.stops else Span(trouble, WARNING),
        Span(_EXPOSURES[c.exposure] if c.exposure else "", WARNING),
    ]


def _domains(nodes: Iterable[str], places: Places) -> Address:
    return common(places.get(node, ()) for node in nodes if node)


def as_json(forecast: NodeForecast, places: Places, gaps: Sequence[Note]) -> dict[str, object]:
    is_drain, others = forecast.scenario.action is Action.DRAIN, forecast.other_pods
    return {
        "action": forecast.scenario.action,
        "nodes": list(forecast.scenario.nodes),
        "safe": forecast.is_safe,
        "finishes": not forecast.blockers if is_drain else None,
        "components": [_component_as_json(c, places) for c in forecast.components],
        "blockers": list(map(_blocker_as_json, forecast.blockers)),
        "otherPods": {
            "replaced": list(map(Key._asdict, others.replaced)),
            "pending": list(map(Key._asdict, others.pending)),
            "notReplaced": list(map(Key._asdict, others.not_replaced)),
        },
        "notes": list(map(Note._asdict, forecast.notes)),
        "gaps": list(map(Note._asdict, gaps)),
    }


def _component_as_json(c: ComponentForecast, places: Places) -> dict[str, object]:
    def side(unit: str, pods: Mapping[str, str]) -> dict[str, object]:
        return {
            "unit": unit,
            "domains": dict(_domains(pods.values(), places)),
            "pods": {hostname: node or None for hostname, node in pods.items()},
        }

    return {
        "namespace": c.replica.namespace,
        "set": c.replica.parent,
        "setReplica": c.replica.number,
        "name": c.name,
        "unit": "instance" if c.is_group else "pod",
        "size": c.size,
        "minAvailable": c.minimum,
        "serving": {"before": c.before, "lowest": c.lowest, "after": c.after},
        "stopsServing": c.stops,
        "unprotected": c.exposure,
        "moves": [
            {
                "cause": move.cause,
                "from": side(move.unit, move.old_pods),
                "to": side(move.successor, move.new_pods),
                "planned": move.is_planned,
                "state": move.state,
                "message": move.message,
            }
            for move in c.moves
        ],
    }


def _blocker_as_json(blocker: Blocker) -> dict[str, object]:
    return {
        "reason": blocker.reason,
        "message": blocker.message,
        "set": blocker.set_key and blocker.set_key.name,
        "pods": [pod._asdict() | {"node": node} for pod, node in blocker.pods.items()],
    }
