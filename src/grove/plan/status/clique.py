"""The status of a PodClique, from its pods."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property

from grove.api import labels
from grove.api.core import Pod, by_index
from grove.api.meta import is_open
from grove.api.podclique import CliqueUpdateProgress, PodClique, PodCliqueStatus
from grove.api.scalars import EPOCH
from grove.plan.core import conditions, incarnations
from grove.plan.core.conditions import Blocker, ConditionUpdate, Failure, Reason, count
from grove.plan.core.keys import set_replica_of
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import earliest
from grove.plan.model import health
from grove.plan.model.location import component_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, excess
from grove.plan.status.pod import blocker_of, crash_loop_blocker
from grove.plan.status.units import most_serving
from grove.plan.status.update import (
    UpdateState,
    held_back,
    of_extra,
    retiring,
    served_hash,
    update_state_of,
    why_outdated,
)


def clique_status(
    resolved: ResolvedSet,
    clique: PodClique,
    pods: Sequence[Pod],
    failures: Sequence[Failure],
    now: datetime,
) -> PodCliqueStatus:
    return CliqueReport(resolved, clique, pods, failures, now).status()


class CliqueReport:
    def __init__(
        self,
        resolved: ResolvedSet,
        clique: PodClique,
        pods: Sequence[Pod],
        failures: Sequence[Failure],
        now: datetime,
    ) -> None:
        self._resolved, self._failures, self._now = resolved, failures, now
        self._past_limit = excess(resolved, clique)
        self._clique = clique = capped_clique(resolved, clique)
        self._quorum, self._name = clique.spec.quorum, f"PodClique {clique.metadata.name}"
        self._member = labels.GROUP in clique.metadata.labels
        self._replica = replica.number if (replica := set_replica_of(clique)) else 0
        self._incarnation = incarnations.of(clique)
        self._old = _without_superseded(clique.status, self._incarnation)

        self._surge = surge_of(clique)
        present, extras = self._surge.split(incarnations.current(pods, self._incarnation))
        self._present, self._extras = by_index(present), by_index(extras)
        self._live = [pod for pod in self._present if pod.live]
        self._template = template = resolved.template_of(clique)
        self._updated = [p for p in present if template and resolved.is_newest(template.name, p)]
        self._on_newest = template is not None and resolved.is_newest(template.name, clique)
        self._outdated = len(self._updated) < len(present) or not self._on_newest
        component = component_of(resolved, clique) if template else None
        self._is_retiring = component is not None and resolved.is_retiring(component)
        self._params = resolved.rolling_update_params(component, clique) if component else None
        self._held = 0
        if template and self._params and self._params.partition and not self._member:
            old = sum(resolved.is_held(template, template.name, pod) for pod in present)
            self._held = min(self._params.partition, old)
        self._is_held = self._on_newest and 0 < len(present) - len(self._updated) <= self._held

    @property
    def requeue_at(self) -> datetime | None:
        """When the status may change without an event."""
        times = [self._update_serves_at, *map(health.loading_until, self._live)]
        times += map(health.crash_loop_until, self._live)
        if self._update.open or self._reached_other_template:
            times += self._update.deadline, *map(self._available_at, (self._quorum, self._awaited))
        return earliest(time for time in times if time and time > self._now)

    def status(self, *, awaited: str | None = None) -> PodCliqueStatus:
        clique, old, now, quorum = self._clique, self._old, self._now, self._quorum
        scheduled, failures = sum(pod.scheduled for pod in self._live), self._failures
        ready, placed = sum(pod.ready for pod in self._live), scheduled >= quorum
        reason = "SufficientScheduledPods" if placed else "InsufficientScheduledPods"
        message = f"{count(scheduled, 'pod')} scheduled, {quorum} needed"
        updates = [
            ConditionUpdate(conditions.CLIQUE_SCHEDULED, placed, reason, message),
            health.breach(clique, self._live, self._being_replaced(), now),
            conditions.progressing([self._past_limit, self._blocker(awaited=awaited)], failures),
            self._update.condition_update,
        ]
        status = {
            "observed_generation": clique.metadata.generation,
            "conditions": conditions.revise(old, clique.metadata, now, updates),
            "last_errors": conditions.last_errors(old.last_errors, failures, now),
            "replicas": len(self._present),
            "ready_replicas": ready,
            "scheduled_replicas": scheduled,
            "schedule_gated_replicas": sum(bool(pod.spec.scheduling_gates) for pod in self._live),
            "updated_replicas": len(self._updated),
            "held_back_replicas": self._held,
            "accepted_replicas": clique.spec.replicas,
            "established": quorum > 0 and (placed or old.established),
            "fitted_at": (old.fitted_at or (now if placed else None)) if quorum else None,
            "most_scheduled_replicas": self._most_scheduled,
            "most_serving_replicas": self._most_serving(ready),
            "was_available": quorum > 0 and (ready >= quorum or self._was_available),
            "incarnation": self._incarnation,
            "served_generation_hash": None if self._member else self._served_hash(ready),
            "hpa_pod_selector": self._selector(),
        }
        # An empty clique has its minimum without ever having been scheduled.
        was_placed = old.says(conditions.CLIQUE_SCHEDULED) and old.scheduled_replicas > 0
        if placed and scheduled and not (was_placed and old.last_scheduled):
            status["last_scheduled"] = now
        return old.model_copy(update=status | self._versions())

    def _most_serving(self, ready: int) -> int:
        if self._member:
            return 0
        starting = sum(not p.ready and health.is_healthy(p, self._now) for p in self._live)
        likely = max(self._quorum, self._most_scheduled - starting) if self._was_available else 0
        return most_serving(self._resolved, self._clique, ready, likely)

    def _served_hash(self, ready: int) -> str | None:
        return served_hash(
            self._resolved,
            self._template.name if self._template else "",
            self._old,
            self._clique.spec.replicas,
            any_serves=ready > 0,
            updated_serves=self._update_serves,
        )

    @property
    def _update_serves(self) -> bool:
        return self._update_serves_at is not None and self._update_serves_at <= self._now

    @cached_property
    def _update_serves_at(self) -> datetime | None:
        """When the first pod on the newest template will have been ready for long enough."""
        template, is_newest = self._template, self._resolved.is_newest
        extras = (pod for pod in self._extras if template and is_newest(template.name, pod))
        since = health.ready_since((pod for pod in (*self._updated, *extras) if pod.live), 1)
        served = self._old.served_generation_hash
        is_trial = served not in (None, self._resolved.revision.generation_hash)
        if since and self._params and is_trial:
            return self._params.available_at(since)
        return since and EPOCH

    def _versions(self) -> dict[str, object]:
        revision, status = self._resolved.revision, dict[str, object]()
        if (newest := self._newest_hash) is None:
            return {}
        if self._update.fields is not None:
            scheduled = sum(pod.live and pod.scheduled for pod in self._updated)
            own = {"pod_template_hash": newest, "updated_scheduled_replicas": scheduled}
            fields = self._update.fields | own
            status["update_progress"] = CliqueUpdateProgress.model_validate(fields)
        if len(self._updated) < len(self._present) or not (self._present or self._on_newest):
            return status
        # A held or recreated clique returns to the template named here, so that template must work.
        if not self._awaits_newest or self._has_served(self._quorum):
            status["current_pod_template_hash"] = newest
        if not (self._update.open or self._still_awaits_newest):
            status["current_pod_clique_set_generation_hash"] = revision.generation_hash
        return status

    @property
    def _was_available(self) -> bool:
        """Whether the clique has had its present minimum ready. Growing or an edit may raise it."""
        old = self._old
        has_fitted = self._member or self._quorum <= old.most_scheduled_replicas
        return old.was_available and has_fitted and self._quorum <= (old.accepted_replicas or 0)

    @cached_property
    def _awaits_newest(self) -> bool:
        """Whether the clique has been available, but not on the newest template."""
        return self._was_available and self._reached_other_template

    @property
    def _still_awaits_newest(self) -> bool:
        """Whether this report, too, leaves the clique waiting to serve on the newest template."""
        return self._awaits_newest and self._settling and not self._has_served(self._quorum)

    @property
    def _reached_other_template(self) -> bool:
        return self._old.current_pod_template_hash not in (None, self._newest_hash)

    @property
    def _newest_hash(self) -> str | None:
        """None for a clique that the newest template lacks."""
        hashes = self._resolved.revision.pod_template_hashes
        return hashes.get(self._template.name) if self._template else None

    @cached_property
    def _update(self) -> UpdateState:
        if self._params is None or self._newest_hash is None:
            return UpdateState(None)
        old, stored = self._old, self._clique.status
        if self._member:  # Until a member's own turn, the update that runs is its group's.
            ordered = stored.incarnation < incarnations.of_last_update([self._clique])
            begun = ordered or (self._awaits_newest and not self._outdated)
            running = (begun or is_open(old.update_progress)) and self._settling
        else:
            is_canary = self._is_held and bool(self._updated)
            begun = (
                is_canary
                or (self._awaits_newest and not self._is_held)
                or is_open(old.update_progress)
            )
            due = (self._outdated and not self._is_held) or bool(self._surge.of_update)
            running = due or (begun and self._settling)
        return update_state_of(
            self._resolved,
            old.update_progress,
            self._params,
            self._now,
            self._clique.spec.replicas,
            failing=self._is_failing(),
            has_served=not self._member and self._update_serves,
            running=running and self._resolved.is_updating(self._replica) and not self._is_retiring,
            advanced=len(self._updated) > old.updated_replicas,
            outdated=self._outdated,
            is_held=self._is_held,
            all_available=self._has_served(self._clique.spec.replicas)
            and sum(pod.ready for pod in self._extras) == len(self._surge.of_update),
        )

    def _is_failing(self) -> bool | None:
        """Whether the pods on the newest template fail. Those that never had nodes do not count."""
        progress = self._old.update_progress
        troubled = list(filter(health.is_in_trouble, self._updated))
        has_lost_nodes = sum(pod.scheduled for pod in self._live) < self._most_scheduled
        if troubled:
            was_failing = progress is not None and progress.failed_at_replicas is not None
            return was_failing or has_lost_nodes or any(pod.scheduled for pod in troubled)
        if self._failures and has_lost_nodes:
            return True
        return False if self._updated else None

    @cached_property
    def _most_scheduled(self) -> int:
        scheduled = sum(pod.scheduled for pod in self._live)
        return min(self._clique.spec.replicas, max(scheduled, self._old.most_scheduled_replicas))

    @property
    def _awaited(self) -> int:
        """How many pods an update waits for. Pods that never had nodes must not hold it up."""
        is_placed = sum(pod.scheduled for pod in self._live) >= self._quorum
        if self._old.fitted_at is None and not (self._is_held and is_placed):
            return 0
        return self._quorum if self._member else self._most_scheduled

    @property
    def _settling(self) -> bool:
        return not self._has_served(self._awaited)

    def _has_served(self, pods: int) -> bool:
        time = self._available_at(pods)
        return time is not None and time <= self._now

    def _available_at(self, pods: int) -> datetime | None:
        """When this many pods will have been ready for long enough."""
        since = health.ready_since(self._live, pods)
        return self._params.available_at(since) if since and self._params else since

    def _being_replaced(self) -> int:
        if self._params is None or not self._update.delays_termination:
            return 0
        size = self._clique.spec.replicas
        underway = (
            size
            - len(self._present)
            + sum(not health.is_healthy(p, self._now) for p in self._updated)
        )
        return size if self._member else max(0, min(underway, self._params.max_unavailable))

    def _selector(self) -> str | None:
        if self._member:
            return None  # A member is scaled through its group.
        own = {labels.CLIQUE: self._clique.metadata.name}
        selector = labels.selector(labels.of_set(self._resolved.name) | own)
        may_surge = self._surge.indices or (
            self._template and self._resolved.may_surge(self._template)
        )
        return f"{selector},!{labels.SURGE}" if may_surge else selector

    def _blocker(self, *, awaited: str | None) -> Blocker | None:
        blocker = conditions.most_pressing(self._blockers(awaited=awaited))
        if self._is_retiring:
            return retiring(self._name, blocker)
        return blocker if self._member else self._update.blocker(self._name, blocker)

    def _blockers(self, *, awaited: str | None) -> Iterator[Blocker]:
        clique, name, present = self._clique, self._name, self._present
        wanted = clique.spec.replicas
        if len(present) < wanted and awaited:
            yield Blocker(Reason.WAITING_FOR_GANG, f"{name} creates no pods until {awaited}")
        elif len(present) != wanted:
            yield Blocker(Reason.RECONCILING, f"{name} is scaling to {count(wanted, 'pod')}")
        yield from (blocker_of(pod, clique) for pod in present if pod.finished or not pod.ready)
        yield from (
            crash_loop_blocker(p) for p in self._live if health.may_crash_again(p, self._now)
        )
        if params := self._params:
            starting = (pod for pod in self._extras if pod.finished or not pod.ready)
            yield from (
                of_extra(f"a pod of {name}", params, blocker_of(p, clique)) for p in starting
            )
        if self._is_held and not self._resolved.paused:
            yield held_back(name, "pod", len(present) - len(self._updated))
        elif self._outdated:
            pods = len(present) - len(self._updated)
            what = f"has {count(pods, 'pod')} from" if pods else "builds its pods from"
            yield why_outdated(self._resolved, self._replica, f"{name} {what} an earlier template")
        elif self._update.open or self._still_awaits_newest:
            message = f"{name} waits until its pods have been ready long enough"
            yield Blocker(Reason.UPDATING, message)


def _without_superseded(status: PodCliqueStatus, incarnation: int) -> PodCliqueStatus:
    """A new incarnation has not been placed, and its `terminationDelay` starts afresh."""
    if status.incarnation >= incarnation:
        return status
    kept = [c for c in status.conditions if c.type != conditions.BREACHED]
    return status.model_copy(update={"conditions": kept, "established": False})
