"""What an edit would do to pods, step by step, and how little would be left to serve."""

from collections.abc import Iterator

from grove.cli.screens import lines
from grove.cli.screens.lines import BAD, BOLD, DIM, GOOD, WARNING, Line, Row, Span
from grove.offline.capacity import Consequence, Fit
from grove.offline.edit_forecast import Action, Forecast
from grove.offline.unit_forecast import Low
from grove.offline.whole_revisions import WholeRevision
from grove.plan.core.conditions import count
from grove.plan.core.grouping import grouped
from grove.plan.core.indices import Indices

_STYLES = {Action.CREATE: GOOD, Action.DELETE: BAD, Action.RESTART: WARNING}
_MOST_STEPS, _MOST_PODS = 20, 12
_MOST_RUNS = 5
_CONSEQUENCES = {
    Consequence.WAITS: (
        "The update of {} would wait for room and take nothing down, since maxUnavailable is 0."
    ),
    Consequence.WITHIN_MAX_UNAVAILABLE: (
        "The update of {} would go on without extra units, within maxUnavailable."
    ),
    Consequence.FEWER_EXTRAS: "The update of {} would go on with the extra units that fit.",
    Consequence.PENDING: "Those pods would wait for room.",
}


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
    for paragraph in (_devices(forecast), _whole_revision(forecast.whole_revision)):
        for position, (text, style) in enumerate(paragraph):
            yield from () if position else [[]]
            yield from lines.prose(text, width, style)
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
        by_action = grouped(() if number in hidden else moves, lambda m: (m.action, m.is_extra))
        for (action, is_extra), alike in by_action.items():
            pods = [name for move in alike for name in move.hostnames]
            shown = pods[:_MOST_PODS] if folded and len(pods) > _MOST_PODS + 1 else pods
            more = f" and {len(pods) - len(shown)} more" if len(shown) < len(pods) else ""
            more += " (extra)" if is_extra else ""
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


def _devices(forecast: Forecast) -> Iterator[tuple[str, str]]:
    """Yields sentences with their styles."""
    if not (devices := forecast.demand.extra_devices):
        return
    amounts = " and ".join(f"{amount} more {name}" for name, amount in devices.items())
    yield f"At its peak the set needs {amounts} than it has now.", BOLD
    if (fit := forecast.fit) is None:
        return
    if fit.fits is None:
        yield f"Whether that fits the cluster is unknown: {fit.caveat}.", WARNING
    elif fit.fits:
        yield f"That fits the cluster now{fit.caveat and f', though {fit.caveat}'}.", GOOD
    for step, component, message, consequence in fit.lacks:
        yield f"Step {step} does not fit the cluster now: {message}.", BAD
        yield _CONSEQUENCES[consequence].format(component), BAD


def _whole_revision(whole: WholeRevision | None) -> Iterator[tuple[str, str]]:
    """Says nothing of a set whose revisions are mixed both before and after."""
    if whole is None or not (whole.at_first or whole.in_the_end):
        return
    if not whole.steps_without and whole.depends_on_timing:
        text = "Some revision has all its components serving only as long as they keep in step"
        yield f"{text}, which updateScope: AllComponents ensures.", DIM
        return
    if not whole.steps_without:
        yield "At every step, some revision has all its components serving.", GOOD
        return
    runs = Indices.of(whole.steps_without).runs
    shown = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MOST_RUNS]]
    steps = f"step{'s' * (len(whole.steps_without) > 1)} {', '.join(shown)}"
    steps += " and others" * (len(runs) > _MOST_RUNS) + ", or afterwards" * (not whole.in_the_end)
    advice = "set maxSurge" if whole.replaces_all else "set updateScope: AllComponents and maxSurge"
    style = WARNING if whole.replaces_all else DIM
    yield f"No revision has all its components serving at {steps}.", style
    yield f"If your router keeps to one grove.io/routing-revision, {advice}.", style


def _fit_as_json(fit: Fit) -> dict[str, object]:
    return {"fits": fit.fits, "caveat": fit.caveat, "lacks": [x._asdict() for x in fit.lacks]}


def _whole_revision_as_json(whole: WholeRevision) -> dict[str, object]:
    return {
        "atEveryStep": not whole.steps_without,
        "stepsWithout": whole.steps_without,
        "dependsOnTiming": whole.depends_on_timing,
        "before": whole.at_first,
        "after": whole.in_the_end,
    }


def as_json(forecast: Forecast) -> dict[str, object]:
    return {
        "steps": [
            {"step": m.step, "action": m.action, "pods": m.hostnames, "extra": m.is_extra}
            for m in forecast.moves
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
        "extraDevices": forecast.demand.extra_devices,
        "fit": forecast.fit and _fit_as_json(forecast.fit),
        "wholeRevision": forecast.whole_revision
        and _whole_revision_as_json(forecast.whole_revision),
        "notes": forecast.notes,
    }
