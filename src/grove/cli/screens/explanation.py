"""Causes: the root in a sentence, what to do about it, and then the rest."""

import shlex
from collections.abc import Iterator, Sequence

from grove.cli.screens import lines
from grove.cli.screens.lines import GOOD, STRONG, Line, Span
from grove.insight.causes.cause import Advice, Cause, Why
from grove.plan.status.conditions import count

_SELF_CURING = (
    Why.WAITING_FOR_OTHER_SCHEDULER,
    Why.WAITING_FOR_GANG,
    Why.WAITING_FOR_BASE_GANG,
    Why.WAITING_FOR_PARENTS,
)


def draw(
    causes: Sequence[Cause], all_well: str, flags: Sequence[str], width: int | None
) -> Iterator[Line]:
    """`all_well` is what to say if nothing is held up."""
    rest = list(causes)
    if rest and not rest[0].latent:
        root = rest.pop(0)
        yield from lines.prose(_sentence(root), width, STRONG)
        yield from ([], [Span("What to do:")])
        yield from _advice(root.advice, flags, width, 2)
    else:
        yield from lines.prose(all_well, width, GOOD)
    if rest:
        yield from ([], [Span("Also:")])
    for cause in rest:
        yield from lines.prose(_sentence(cause), width, lead="- ")
        yield from _advice(() if cause.why in _SELF_CURING else cause.advice, flags, width, 4)


def _sentence(cause: Cause) -> str:
    sentence = f"{cause.sentence.rstrip('. ')}."
    if cause.more and cause.noun:
        sentence += f" The same goes for {count(cause.more, f'more {cause.noun}')}."
    return sentence


def _advice(
    steps: Sequence[Advice], flags: Sequence[str], width: int | None, indent: int
) -> Iterator[Line]:
    for text, words in steps:
        yield from lines.prose(text, width, lead=" " * indent)
        yield from [lines.command(_aimed(words, flags), indent + 2)] if words else ()


def _aimed(words: Sequence[str], flags: Sequence[str]) -> list[str]:
    everywhere = "-A" in words and flags[:1] == ["-n"]
    return [*words, *flags[2 * everywhere :]]


def as_json(cause: Cause, flags: Sequence[str]) -> dict[str, object]:
    return {
        "reason": cause.why,
        "message": _sentence(cause),
        "count": cause.more + 1,
        "latent": cause.latent,
        "advice": [
            {"text": text, "command": shlex.join(_aimed(words, flags)) if words else None}
            for text, words in cause.advice
        ],
    }
