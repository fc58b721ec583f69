"""Chooses a scheduler for each clique that its own scheduler cannot place."""

from collections.abc import Sequence
from dataclasses import replace

from grove.api.podcliqueset import CliqueTemplate
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Schedulers


def with_fallbacks(
    accepted: AcceptedTemplate, previous: AcceptedTemplate | None, schedulers: Schedulers
) -> AcceptedTemplate:
    """A choice is made once, since gangs are named after it and a pod cannot change schedulers."""

    def candidates(of: AcceptedTemplate, clique: CliqueTemplate) -> Sequence[str]:
        name = of.named_scheduler(clique)
        backend = schedulers.backends.get(name) if previous or name in schedulers.enabled else None
        return backend.fallbacks(clique.spec.pod_spec) if backend else ()

    # A removed clique keeps its entry, since its pods outlast the edit.
    chosen = dict(previous.fallback_schedulers) if previous else {}
    before = {clique.name: clique for clique in previous.template.cliques} if previous else {}
    preferred = set(chosen.values())
    for clique in accepted.template.cliques:
        options, old = candidates(accepted, clique), before.get(clique.name)
        if options and previous and old and options == candidates(previous, old):
            continue
        chosen.pop(clique.name, None)
        if options:
            best = max(options, key=lambda name: (name in preferred, name in schedulers.enabled))
            in_use = schedulers.in_use.get(clique.name)
            if in_use != accepted.named_scheduler(clique):
                chosen[clique.name] = in_use if in_use and in_use in options else best
    return replace(accepted, fallback_schedulers=chosen) if chosen else accepted
