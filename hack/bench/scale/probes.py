"""Two users who carry on while the large sets are created. One loses pods, one applies sets."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from grove.api import kinds
from grove.api.config import LeaderElection
from grove.api.core import Builtin, Pod
from grove.runtime.api import Api, named
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.runtime.election import LEASES
from grove.runtime.errors import ClientError
from grove.runtime.informer import Informer
from grove.sandbox.cluster import Sandbox
from hack.bench.scale.waits import Span, Wait, divide
from tests.support.audit import Audit, times_of
from tests.support.manifests import clique, pcs
from tests.support.namespace import CONFIG_MAP, Namespace
from tests.support.waiting import eventually, running

_NAMESPACE = "bystander"
_PAUSE, _POLL_SECONDS = 1, 0.01


@dataclass
class Probed:
    replacements: list[Span] = field(default_factory=list)
    """From sending a pod's deletion to seeing its successor released."""
    admissions: list[Span] = field(default_factory=list)
    """The dry run of a new set, with both webhooks and the server's own part."""
    failed_admissions: int = 0
    plain_requests: list[Span] = field(default_factory=list)
    """The dry run of a ConfigMap, in which Grove has no part."""
    longest_unrenewed: float = 0
    """Seconds between two renewals of the operator's Lease."""


class Probes:
    def __init__(
        self, client: Client, pods: Informer[Pod], lease: Informer[Builtin], audit: Audit
    ) -> None:
        self._sets, self._maps = (Api(client, kind, dict) for kind in (kinds.SET, CONFIG_MAP))
        self._pods, self._lease, self._audit = pods, lease, audit

    async def run(self, is_over: Callable[[], bool]) -> Probed:
        probed = Probed()
        renewals = []
        self._lease.subscribe(lambda _: renewals.append(time.monotonic()))

        async def repeat(probe: Callable) -> None:
            for number in itertools.takewhile(lambda _: not is_over(), itertools.count()):
                await probe(number, probed)
                await asyncio.sleep(_PAUSE)

        await asyncio.gather(repeat(self._lose_a_pod), repeat(self._apply_a_set))
        times = itertools.pairwise([*renewals, time.monotonic()])
        probed.longest_unrenewed = max(later - earlier for earlier, later in times)
        return probed

    def profile(self, probed: Probed) -> dict[str, list[Wait]]:
        """It reads a long log, so call it once the stopwatch has stopped."""
        writes = self._audit.new_writes_in(_NAMESPACE)

        def waits(probes: list[Span], *resources: str) -> list[Wait]:
            requests = [
                Span(*times_of(entry))
                for entry in writes
                if entry["objectRef"]["resource"] in resources
                and "subresource" not in entry["objectRef"]
            ]
            return [divide(probe, requests) for probe in probes]

        return {
            "Replacement": waits(probed.replacements, kinds.POD.plural, kinds.GANG.plural),
            "Admission": waits(probed.admissions, "podtemplates"),
        }

    async def _lose_a_pod(self, _: int, probed: Probed) -> None:
        started = time.time()
        await replace_pod(self._pods)
        probed.replacements.append(Span(started, time.time()))

    async def _apply_a_set(self, number: int, probed: Probed) -> None:
        worker = clique("worker", 2, image=f"model:{number}")
        manifest = pcs(worker, name="new", metadata={"namespace": _NAMESPACE})
        started = time.time()
        try:
            await self._sets.create(manifest, dry_run=True)
        except ClientError:
            probed.failed_admissions += 1
        probed.admissions.append(Span(started, time.time()))
        started = time.time()
        await self._maps.create({"metadata": manifest["metadata"]}, dry_run=True)
        probed.plain_requests.append(Span(started, time.time()))


async def replace_pod(pods: Informer[Pod]) -> None:
    """Deletes the oldest of these pods, and waits until its successor has been released."""
    victim = min((pod for pod in pods if pod.live), key=lambda p: p.metadata.creation_timestamp)
    await pods.delete(victim.metadata)
    while not any(p.live and not p.gated for p in pods if p.spec.hostname == victim.spec.hostname):
        await asyncio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def open_probes(sandbox: Sandbox) -> AsyncIterator[Probes]:
    """With a client of their own, so that they wait behind no write of the kubelet."""
    namespace = await Namespace.create(sandbox, _NAMESPACE)
    await namespace.deploy(pcs(clique("worker", 2), replicas=10))
    async with Client(Credentials(sandbox.kubeconfig), "probes") as client:
        pods = Informer(Api(client, kinds.POD, Pod), namespace=_NAMESPACE)
        lease = Informer(Api(client, LEASES, Builtin), fields=named(LeaderElection().resource_name))
        async with running(pods.run()), running(lease.run()):
            await eventually(lambda: any(pods) and any(lease))
            yield Probes(client, pods, lease, Audit(sandbox))
