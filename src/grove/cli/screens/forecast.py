"""What an edit would do to pods, step by step, and how little would be left to serve."""

from collections.abc import Iterator

from grove.cli.screens import lines
from grove.cli.screens.lines import BAD, BOLD, DIM, GOOD, WARNING, Line, Row, Span
from grove.insight.snapshot import grouped
from grove.offline.forecast import Action, Forecast
from grove.offline.replica_forecast import Low
from grove.plan.core.conditions import count

_STYLES = {Action.CREATE: GOOD, Action.DELETE: BAD, Action.RESTART: WARNING}
_MOST_STEPS, _MOST_PODS = 20, 12


def draw(forecast: Forecast, width: int | None, *, folded: bool, is_new: bool) -> Iterator[Line]:
    amounts = {action: len(forecast.hostnames(action)) for action in reversed(Action)}
    effects = [f"{action} {count(pods, 'pod')}" for action, pods in amounts.items() if pods]
    summary = " and ".join(filter(None, (", ".join(effects[:-1]), *effects[-1:])))
    yield []
    yield from lines.prose(
        f"This would {summary}:" if effects else "No pod would be restarted, created or deleted.",
        width,
        BOLD,
    )
    yield from _steps(forecast, width, folded=folded)
    if not is_new and (forecast.lows or amounts[Action.DELETE]):
        yield from ([], [Span("Lowest availability:", BOLD)])
        rows = [_whole(forecast), *map(_component, forecast.lows.values())]
        yield from lines.table([Row(cells, "  ", "  ") for cells in rows], width)
    for note in forecast.notes:
        yield []
        yield from lines.prose(note, width, WARNING)


def _steps(forecast: Forecast, width: int | None, *, folded: bool) -> Iterator[Line]:
    steps = grouped(forecast.moves, lambda move: move.step)
    last = max(steps, default=0)
    hidden = range(_MOST_STEPS, last) if folded and last > _MOST_STEPS + 1 else range(0)
    for number, moves in steps.items():
        if number in hidden[:1]:
            yield [Span(f"  … {len(hidden)} more steps; --unfold shows them", DIM)]
        label = f"{number}."
        for action, alike in grouped(() if number in hidden else moves, lambda m: m.action).items():
            pods = [name for move in alike for name in move.hostnames]
            shown = pods[:_MOST_PODS] if folded and len(pods) > _MOST_PODS + 1 else pods
            more = f" and {len(pods) - len(shown)} more" if len(shown) < len(pods) else ""
            step = Span(label.rjust(len(str(last)) + 3) + " ")
            head = [step, Span(f"{action:8}", _STYLES[action])]
            yield from lines.beside(head, ", ".join(shown) + more, width)
            label = ""


def _whole(forecast: Forecast) -> list[Span]:
    fewest, outage = forecast.fewest_replicas, forecast.replicas and not forecast.fewest_replicas
    return [
        Span("the set"),
        Span(f"{fewest} of {count(forecast.replicas, 'replica')}"),
        Span("no replica is available for a while" if outage else "", BAD),
    ]


def _component(low: Low) -> list[Span]:
    short = low.available < low.minimum
    return [
        Span(f"{'clique' if low.unit == 'pod' else 'group'} {low.component}"),
        Span(f"{low.available} of {count(low.size, low.unit)}"),
        Span(f"below minAvailable, which is {low.minimum}" if short else "", BAD),
    ]


def as_json(forecast: Forecast) -> dict[str, object]:
    return {
        "steps": [
            {"step": m.step, "action": m.action, "pods": m.hostnames} for m in forecast.moves
        ],
        "lowestAvailability": {
            "availableReplicas": forecast.fewest_replicas,
            "replicas": forecast.replicas,
            "components": [
                {
                    "name": low.component,
                    "unit": low.unit,
                    "available": low.available,
                    "size": low.size,
                    "minAvailable": low.minimum,
                }
                for low in forecast.lows.values()
            ],
        },
        "notes": forecast.notes,
    }
