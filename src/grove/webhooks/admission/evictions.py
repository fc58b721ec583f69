"""Admits the eviction of a pod if its component's disruption budget allows it."""

import asyncio
from collections import defaultdict
from contextlib import nullcontext
from weakref import WeakValueDictionary

import structlog

from grove.api.kinds import Kind
from grove.api.podcliqueset import PodCliqueSet
from grove.plan.core.keys import set_key_of
from grove.plan.model.view import View
from grove.plan.reconcile.evictions import Verdict
from grove.plan.validation.naming import is_subdomain
from grove.runtime.errors import ClientError
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change
from grove.webhooks.admission import Budgets
from grove.webhooks.configurations import EVICTION_TIMEOUT_SECONDS
from grove.webhooks.metrics import PANICS, REFUSED_EVICTIONS
from grove.webhooks.protocol import AdmissionRequest, AdmissionResponse, refused

log = structlog.get_logger()

EVICTION = Kind("policy/v1", "Eviction", "evictions")
UNDECIDED = "Undecided"
_DEADLINE_SECONDS = EVICTION_TIMEOUT_SECONDS / 2
"""Under the failure policy Ignore, a late refusal would let the pod go."""


class EvictionAdmission:
    def __init__(self, view: View, budgets: Budgets) -> None:
        self._view, self._budgets = view, budgets
        self._locks = WeakValueDictionary[Key, asyncio.Lock]()
        self._counted_reasons = defaultdict[Key, set[str]](set)  # By set.
        view.sets.subscribe(self._on_set)

    async def validate(self, request: AdmissionRequest) -> AdmissionResponse:
        """Every refusal is a 429, which is the only answer that `kubectl drain` retries."""
        request.expect(EVICTION)
        pod, dry_run = Key(request.namespace, request.name), _is_dry_run(request)
        # The name ends up in the paths of our own requests, and no pod has an invalid one.
        verdict = await self._decide(pod, dry_run=dry_run) if is_subdomain(pod.name) else Verdict()
        if verdict.refusal is None:
            return AdmissionResponse()
        if not dry_run and verdict.set_key and self._view.sets.get(verdict.set_key):
            REFUSED_EVICTIONS.labels(*verdict.set_key, verdict.reason).inc()
            self._counted_reasons[verdict.set_key].add(verdict.reason)
        return refused(429, "TooManyRequests", verdict.refusal)

    async def _decide(self, pod: Key, *, dry_run: bool) -> Verdict:
        component = None
        try:
            component = self._budgets.component_of(pod)
            # Admissions for one component write one record, so side by side they would conflict.
            turn = self._locks.setdefault(component, asyncio.Lock()) if component else nullcontext()
            async with asyncio.timeout(_DEADLINE_SECONDS), turn:
                return await self._budgets.admit(pod, dry_run=dry_run)
        except TimeoutError:
            cause = f"it could not be checked within {_DEADLINE_SECONDS:g} s"
        except ClientError as error:
            cause = f"it cannot be checked now: {error}"
        except Exception:
            log.exception("Admission crashed", kind=EVICTION.kind, object=str(pod))
            PANICS.inc()
            cause = "Grove failed to check it; see the operator's log"
        if component is None:
            return Verdict()
        cached = self._view.pods.get(pod)
        refusal = f"{component.name} has a disruption budget, and {cause}"
        return Verdict(refusal, UNDECIDED, set_key_of(cached) if cached else None)

    def _on_set(self, change: Change[PodCliqueSet]) -> None:
        if change.old and change.new is None:
            key = key_of(change.old)
            for reason in self._counted_reasons.pop(key, ()):
                REFUSED_EVICTIONS.remove(*key, reason)


def _is_dry_run(request: AdmissionRequest) -> bool:
    """kubectl asks for a dry run in the Eviction, which the request's own field does not show."""
    options = (request.object or {}).get("deleteOptions")
    return request.dry_run or (isinstance(options, dict) and bool(options.get("dryRun")))
