"""Which cliques of a gang get room together or not at all."""

from collections.abc import Sequence
from typing import NamedTuple

from grove.plan.lineup import Member
from grove.plan.placement.layout import Layout, by_place


class Squad(NamedTuple):
    name: str
    members: Sequence[Member]


def squads_of(layout: Layout) -> list[Squad]:
    """The most urgent first.

    A gang is one squad until it has been whole. From then on each group replica and each standalone
    clique is repaired on its own, unless all that had been placed have lost their nodes. What would
    be released even without room is always apart, so that it holds up nothing.
    """
    squads: dict[tuple[bool, bool, str], list[Member]] = {}
    for here in by_place(layout.part.members):
        place = here[0].place
        for unit in [here] if place.group else ([member] for member in here):
            name = f"{place.group.name}-{place.group_replica}" if place.group else unit[0].name
            returning = layout.was_placed and not all(member.established for member in unit)
            if not (layout.was_placed and (returning or layout.part.holds_nodes)):
                name = "gang"
            for member in unit:
                squads.setdefault((not layout.insists(member), returning, name), []).append(member)
    return [
        Squad(f"{name}, optional" if optional else name, members)
        for (optional, _, name), members in sorted(squads.items(), key=lambda entry: entry[0])
    ]
