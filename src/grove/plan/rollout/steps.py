"""What an update or a move does to a component: replace units, or add and promote extra ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.plan.core.surge import Substitute
from grove.plan.core.writes import Notice
from grove.plan.rollout.components import Component
from grove.plan.rollout.units import Unit


class Promotion(NamedTuple):
    """An extra unit stays, and counts in place of another, which goes."""

    extra: Unit
    retired: Unit


class Step(NamedTuple):
    component: Component
    replaced: Sequence[Unit] = ()
    """Units that are deleted, and then created again."""
    added: int = 0
    """The number of new extra units."""
    promotions: Sequence[Promotion] = ()
    withdrawn: Sequence[Unit] = ()
    """Extra units that go."""
    substitute: Substitute | None = None
    """The extra unit that a move adds."""
    notice: Notice | None = None
    """The Event of a move. An update's follows from its step."""
    lowest_index: int = 0
    """The lowest index that a new extra unit may get."""

    @property
    def acts(self) -> bool:
        return bool(
            self.replaced or self.added or self.promotions or self.withdrawn or self.substitute
        )


def by_surge(c: Component, count: int) -> int:
    """How many of `count` more new units will be extra ones, now or once others have left."""
    return max(0, min(count, c.usable_surge - len(c.extras)))


def unbegun(c: Component) -> int:
    """How many due units have neither an extra unit to take their place, nor go for being down."""
    return max(0, c.due - len(c.down_to_replace) - len(c.successors))


def begin(c: Component, count: int) -> Step:
    """Replaces the units that are down, and begins up to `count` more, extra ones first."""
    count = min(count, unbegun(c))
    extra = by_surge(c, count)
    serving = c.serving_to_replace[: max(0, min(c.budget, count - extra))]
    free = c.params.max_surge - len(c.extras) - len(c.leaving) if c.may_add else 0
    # An extra unit that waits for room would take that of the units which are replaced.
    stuck = [unit for unit in c.extras if c.is_stuck(unit)] if serving else []
    return Step(c, [*c.down_to_replace, *serving], max(0, min(extra, free)), withdrawn=stuck)


def promote(c: Component, most: int | None = None) -> Step:
    """Lets available extra units take the place of others, of at most `most` outdated ones."""
    extras, budget = list(filter(c.is_available, c.successors)), c.budget
    down = [unit for unit in c.replaceable if not unit.ready_since][: len(extras)][:most]
    budget += sum(not unit.never_placed for unit in down)
    # While too many units are unavailable, an extra one is needed as a spare.
    lost = (u for u in c.updated if u.in_trouble or not u.scheduled)
    broken = [u for u in lost if not (u.ready_since or u.never_placed)][: max(0, -budget)]
    left = None if most is None else most - len(down)
    serving = c.serving_to_replace[:left] if budget + len(broken) >= 0 else []
    pairs = zip(extras, (*down, *broken, *serving), strict=False)
    return Step(c, promotions=[Promotion(*pair) for pair in pairs])


def withdraw(c: Component, *, is_updating: bool = True) -> Step:
    """Gives up the extra units that are outdated, no longer needed, or in the way of a repair.

    One that serves takes the place of another unit instead, if the component cannot do without it.
    """
    promotions, withdrawn = list[Promotion](), list[Unit]()
    for extra in _unwanted(c, is_updating=is_updating):
        if retired := _worse_than(c, extra, promotions):
            promotions.append(Promotion(extra, retired))
        elif extra.index not in c.spared:
            withdrawn.append(extra)
    return Step(c, promotions=promotions, withdrawn=withdrawn)


def _worse_than(c: Component, extra: Unit, earlier: Sequence[Promotion]) -> Unit | None:
    """The unit that should go rather than an unwanted extra one, if any."""
    if not _is_of_use(c, extra):
        return None
    is_short = c.budget + sum(not p.retired.ready_since for p in earlier) < 0
    down = (unit for unit in c.units if not unit.ready_since)
    choices = [u for u in down if is_short or not (extra.replacement or u.replacement)]
    choices.sort(key=lambda unit: (unit.never_placed, not unit.in_trouble, unit.scheduled))
    choices += c.serving_to_replace if extra.index in c.spared else ()
    for promotion in earlier:
        if promotion.retired in choices:  # A clique's missing pods are all equal.
            choices.remove(promotion.retired)
    return next((unit for unit in choices if unit.index not in c.spared), None)


def _is_of_use(c: Component, extra: Unit) -> bool:
    """A router sends nothing to a revision that lacks a role."""
    return extra.ready_since is not None and bool(extra.replacement or not c.awaits_other_roles)


def _unwanted(c: Component, *, is_updating: bool) -> Iterator[Unit]:
    # While the newest template is in doubt, a missing unit comes back outdated.
    missing = sum(not unit.has_its_pods for unit in c.updated) if c.extras and c.is_in_doubt else 0
    wanted = min(c.params.max_surge, c.due + missing) if is_updating else 0
    for extra in sorted(c.extras, key=lambda u: (not u.ready_since, not u.scheduled, u.in_trouble)):
        if extra.replacement or not wanted or _is_in_the_way(c, extra):
            yield extra
        else:
            wanted -= 1


def _is_in_the_way(c: Component, extra: Unit) -> bool:
    """Whether an extra unit waits for the same room as a repair or a drain, or holds their room.

    A sound one does not give way to a drain, since it is going to vacate nodes too.
    """
    waits = bool((c.repairs or c.drain_substitutes) and c.lacks_room_since(extra))
    is_lacking = c.repair_lacks_room or c.drain_lacks_room
    holds = c.repair_may_need_room or (is_lacking and extra.in_trouble)
    return (waits or holds) and not _is_of_use(c, extra)
