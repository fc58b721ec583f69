"""The budget that limits evictions, which a set or the operator's configuration gives."""

from grove.api.base import CountOrPercent, Model


class DisruptionBudget(Model):
    """Limits evictions, in pods for a standalone clique and in whole replicas for a scaling group.
    Where it allows none, Grove first starts a substitute on other nodes."""

    max_unavailable: CountOrPercent
    """An eviction is refused if more than this many would then be out of service, for whatever
    reason: a number, or a percentage such as `25%`, which rounds down. Only `100%` gives up the
    last one that serves."""
