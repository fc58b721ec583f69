"""Where a probe's time goes, by the API server's record of what Grove asked meanwhile."""

from typing import NamedTuple


class Span(NamedTuple):
    """By the wall clock, which the API server shares."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Wait(NamedTuple):
    """Seconds, which add up to the probe's."""

    before: float
    served: float
    between: float
    after: float


def divide(probe: Span, requests: list[Span]) -> Wait:
    """By the requests that began during the probe. Where they overlap, time counts once."""
    own = sorted(each for each in requests if probe.start <= each.start <= probe.end)
    if not own:
        return Wait(probe.seconds, 0, 0, 0)
    served, between, reached = 0.0, 0.0, own[0].start
    for start, end in own:
        between += max(0, start - reached)
        served += max(0, min(end, probe.end) - max(start, reached))
        reached = max(reached, min(end, probe.end))
    return Wait(own[0].start - probe.start, served, between, probe.end - reached)
