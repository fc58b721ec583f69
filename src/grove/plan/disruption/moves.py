"""Decides a component's next step towards leaving the nodes that are being drained.

No plan is stored beyond the substitutes themselves, so each step is chosen from what exists."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from grove.api import kinds, labels
from grove.plan.core import incarnations
from grove.plan.core.disruptions import LIFETIME, Disruptions, disruptions_of
from grove.plan.core.keys import group_replica_of, kind_of
from grove.plan.core.layouts import unit_version
from grove.plan.core.pace import fewest_serving, most_substitutes
from grove.plan.core.surge import AvoidedNodes, MoveCause, Substitute, surge_of
from grove.plan.core.writes import Delete, Notice, Update, Write, annotating, earliest
from grove.plan.disruption.admission import units_in_service
from grove.plan.disruption.nodes import NodeSignals
from grove.plan.disruption.requests import URGENCY, MoveRequest, move_requests, stands
from grove.plan.model.replicas import CliqueState, GroupState, SetReplicaState
from grove.plan.model.revisions import routing_revision_of
from grove.plan.rollout.components import Component
from grove.plan.rollout.records import surge_writes
from grove.plan.rollout.steps import Promotion, Step
from grove.plan.rollout.units import Unit

_EVICTION_TIME = timedelta(seconds=10)
"""How long after a grant its unit is expected to go down, and to need the room that is free."""


@dataclass(frozen=True)
class Moves:
    """The moves of one group or standalone clique."""

    set_replica: SetReplicaState
    state: CliqueState | GroupState
    component: Component
    signals: NodeSignals

    def writes(self) -> list[Write]:
        """Each of these causes another reconcile, which takes the next step."""
        if step := next(filter(None, map(self._conclusion, self.substitutes)), None):
            return list(surge_writes(self.set_replica, self.state, step))
        if replacements := list(self._replacements()):
            return replacements
        if step := self._addition():
            return list(surge_writes(self.set_replica, self.state, step))
        live, record = self.state.live, self._still_needed()
        if (
            live.metadata.annotations.get(labels.DISRUPTIONS)
            == record.annotation[labels.DISRUPTIONS]
        ):
            return []
        return [Update(kind_of(live), live.metadata, annotating(record.annotation))]

    @property
    def requeue_at(self) -> datetime | None:
        record, c = self.record, self.component
        times = (
            *(
                entry.at + LIFETIME
                for entry in (*record.granted.values(), *record.refused.values())
            ),
            self._evictions_end_at,
            c.requeue_at if self.requests or c.substitutes else None,
        )
        return earliest(time for time in times if time and time > c.now)

    @cached_property
    def record(self) -> Disruptions:
        return disruptions_of(self.state.live)

    @cached_property
    def requests(self) -> dict[str, MoveRequest]:
        return move_requests(self.set_replica.resolved, self.component, self.record, self.signals)

    @cached_property
    def substitutes(self) -> list[tuple[Unit, Substitute]]:
        moves = surge_of(self.state.live).substitutes
        return [(unit, moves[unit.index or 0]) for unit in self.component.substitutes]

    @cached_property
    def queued(self) -> list[MoveRequest]:
        """The requests that have no substitute yet."""
        begun = {move.unit for _, move in self.substitutes}
        return [request for unit, request in self.requests.items() if unit not in begun]

    def name(self, index: int | None) -> str:
        return f"{self.component.noun} {index} of {self.state.live.metadata.name}"

    # Substitutes.

    def _addition(self) -> Step | None:
        """Substitutes get their nodes one after the other, so that two do not each hold half."""
        c, budget = self.component, self.set_replica.resolved.budget_of(self.component.template)
        is_full = len(c.substitutes) >= most_substitutes(budget, self._in_service)
        is_busy = c.now < (self._evictions_end_at or c.now) or c.repairs_go_first
        if not self.queued or is_full or is_busy or not all(u.scheduled for u in c.substitutes):
            return None
        request = self.queued[0]
        return self._adding(request, request.avoiding_all(self.signals))

    def _adding(self, request: MoveRequest, avoids: AvoidedNodes) -> Step:
        substitute = Substitute(
            unit=request.unit.id,
            unit_index=request.unit.index or 0,
            cause=request.cause,
            generation=self._generation_of(request.unit),
            newest=self.set_replica.resolved.revision.generation_hash,
            avoids=avoids,
            added_at=self.component.now,
        )
        message = f"Starting a substitute for {self.name(request.unit.index)}: {request.why}"
        return Step(self.component, substitute=substitute, notice=Notice("Substitute", message))

    def _generation_of(self, unit: Unit) -> str | None:
        """A move changes no template, except that OnDelete gives every new pod the newest."""
        resolved = self.set_replica.resolved
        history = (resolved.revision, *resolved.earlier) if resolved.rolls else ()
        alike = [r for r in history if unit_version(r, self.component.template) == unit.version]
        routed = {pod.metadata.labels.get(labels.ROUTING_REVISION) for pod in unit.pods}
        alike.sort(key=lambda revision: routing_revision_of(revision) not in routed)
        return alike[0].generation_hash if alike else None

    def _conclusion(self, entry: tuple[Unit, Substitute]) -> Step | None:
        """Promotes a substitute, withdraws it or places it anew. None leaves it to start."""
        (substitute, move), c = entry, self.component
        if (unit := self._by_id.get(move.unit)) is None:
            heir = self._worse_than(substitute, move)
            why = "what it was for has been replaced"
            return (
                self._promoting(substitute, move, heir)
                if heir
                else self._withdrawing(substitute, why)
            )
        is_sound = self._is_sound(substitute)
        if is_sound and (c.is_available(substitute) or self._why_replaced(unit)):
            return self._promoting(substitute, move, unit)
        request = self.requests.get(unit.id)
        if request is None:  # One that is loading its model is worth finishing.
            return None if is_sound else self._withdrawing(substitute, "the move was called off")
        if not is_sound and move.newest != self.set_replica.resolved.revision.generation_hash:
            return self._withdrawing(substitute, "an edit of the set may be its fix")
        return None if substitute.scheduled else self._without_nodes(substitute, move, request)

    def _without_nodes(
        self, substitute: Unit, move: Substitute, request: MoveRequest
    ) -> Step | None:
        c = self.component
        if c.repairs_go_first and c.lacks_room_since(substitute):
            return self._withdrawing(substitute, "a repair needs room first")
        if self.queued and URGENCY[self.queued[0].cause] < URGENCY[request.cause]:
            return self._withdrawing(substitute, "another move is more urgent")
        if not c.is_stuck(substitute):
            return None
        # A pod's affinity cannot be changed, so other nodes take another substitute.
        wanted = request.avoiding_least(self.signals) or request.avoiding_all(self.signals)
        if move.avoids.labelled == wanted.labelled and {*move.avoids.names} <= {*wanted.names}:
            return None
        return self._adding(request, wanted)._replace(withdrawn=[substitute])

    def _is_sound(self, substitute: Unit) -> bool:
        is_evicted = self.record.is_evicting(substitute.id)
        return substitute.scheduled and not (
            is_evicted or (substitute.in_trouble and not substitute.ready_since)
        )

    def _worse_than(self, substitute: Unit, move: Substitute) -> Unit | None:
        """A unit that would serve later than a substitute whose own unit is gone."""
        c = self.component

        def is_worse(unit: Unit) -> bool:
            is_alike = unit.version == substitute.version or not unit.id
            if substitute.ready_since:
                return is_alike or not (c.held and unit.version == c.held_version)
            return is_alike and (unit.index == move.unit_index or not unit.scheduled)

        down = (unit for unit in c.units if not unit.ready_since and unit.index not in c.spared)
        choices = filter(is_worse, down if self._is_sound(substitute) else ())
        return min(choices, key=lambda unit: unit.index != move.unit_index, default=None)

    def _promoting(self, substitute: Unit, move: Substitute, retired: Unit) -> Step:
        request = self.requests.get(move.unit)
        own = f"its substitute, {self.component.noun} {substitute.index},"
        message = f"Moving {self.name(move.unit_index)}: {own} takes its place"
        notice = Notice("Move", message, request.cause if request else move.cause)
        return Step(self.component, promotions=[Promotion(substitute, retired)], notice=notice)

    def _withdrawing(self, substitute: Unit, why: str) -> Step:
        notice = Notice(
            "Substitute", f"Withdrawing substitute {self.name(substitute.index)}: {why}"
        )
        return Step(self.component, withdrawn=[substitute], notice=notice)

    # Units that are replaced without a substitute.

    def _replacements(self) -> Iterator[Write]:
        c = self.component
        for unit in (*c.units, *c.extras, *c.substitutes):
            if not (found := self._why_replaced(unit)):
                continue
            if isinstance(self.state, CliqueState):
                yield Delete(kinds.POD, unit.pods[0].metadata, if_unchanged=True)
                continue
            replica = self.state.replica_cliques(unit.index or 0)
            patch = annotating(incarnations.annotation(replica.next_incarnation))
            notice = Notice("Move", f"Moving {self.name(unit.index)}: {found[1]}", found[0])
            yield Update(kinds.CLIQUE, replica.cliques[0].metadata, patch, notice=notice)

    def _why_replaced(self, unit: Unit) -> tuple[MoveCause, str] | None:
        """A unit with nothing to lose gives up its other nodes, which its successor may need."""
        if evicted := self._evicted_from(unit):
            # An engine's ranks may look ready again, although the new one has not joined them.
            is_spare = not unit.ready_since or self._others_suffice(unit)
            return (MoveCause.EVICTION, f"pod {evicted} was evicted") if is_spare else None
        request = self.requests.get(unit.id)
        if request is None or unit.ready_since or not unit.in_trouble:
            return None
        leaving = (p for p in unit.pods if p.live and p.spec.node_name in request.nodes)
        cannot_return = any(self.signals.keeps_out(pod.spec.node_name, pod) for pod in leaving)
        return (request.cause, request.why) if cannot_return else None

    def _evicted_from(self, unit: Unit) -> str | None:
        """The name of a rank that an instance has lost to an eviction."""
        if grant := self.record.granted.get(unit.id):
            live = {pod.metadata.name for pod in unit.pods if pod.live}
            if isinstance(self.state, GroupState) and (
                lost := [n for n in grant.pods if n not in live]
            ):
                return lost[0]
        return None if unit.ready_since else self._evicted_unasked.get(unit.id)

    @cached_property
    def _evicted_unasked(self) -> dict[str, str]:
        """By unit, a pod that says so itself. It has no grant if no webhook was called."""
        state, found = self.state, dict[str, str]()
        if isinstance(state, GroupState) and self.set_replica.resolved.budget_of(state.template):
            for pod in (pod for pod in self.set_replica.pods_in(state.group) if pod.evicted):
                at = group_replica_of(pod)
                replica = state.replica_cliques(at.number if at else 0)
                is_own = any(pod.metadata.controlled_by(c.metadata) for c in replica.cliques)
                if is_own and incarnations.of(pod) >= replica.incarnation:
                    found[replica.unit_id] = pod.metadata.name
        return found

    def _others_suffice(self, unit: Unit) -> bool:
        c, budget = self.component, self.set_replica.resolved.budget_of(self.component.template)
        others = sum(bool(u.ready_since) and u.id not in self.record.granted for u in c.units)
        is_extra = unit.index in surge_of(self.state.live).indices
        return is_extra or (
            budget is not None and others >= fewest_serving(budget, self._in_service)
        )

    # The record.

    def _still_needed(self) -> Disruptions:
        """A grant outlasts its unit while units are down, for replicas whose caches lag."""
        c, record, known = self.component, self.record, self._by_id
        spent = sorted(
            (u for u in record.granted if u not in known),
            key=lambda u: record.granted[u].at,
            reverse=True,
        )
        kept = set(spent[: self._in_service - min(c.available, self._in_service)])
        if self.set_replica.resolved.budget_of(c.template):  # Their replacement may have to wait.
            kept |= {u for u in record.granted if u in known and self._evicted_from(known[u])}
        return Disruptions(
            granted={
                unit: grant
                for unit, grant in record.granted.items()
                if unit in kept or (unit in known and c.now < grant.at + LIFETIME)
            },
            refused={
                unit: refusal
                for unit, refusal in record.refused.items()
                if unit in known and stands(refusal, self.signals, c.now)
            },
        )

    @cached_property
    def _evictions_end_at(self) -> datetime | None:
        grants = (g for unit, g in self.record.granted.items() if unit in self._by_id)
        return max((grant.at + _EVICTION_TIME for grant in grants), default=None)

    @cached_property
    def _by_id(self) -> dict[str, Unit]:
        c = self.component
        return {unit.id: unit for unit in (*c.units, *c.extras, *c.substitutes) if unit.id}

    @cached_property
    def _in_service(self) -> int:
        return units_in_service(self.state, self.component.available)
