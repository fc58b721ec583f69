"""Sets that ask for far more than they get, each kind in a namespace of its own."""

from contextlib import suppress

from grove.api import kinds
from grove.api.base import Manifest
from grove.runtime.errors import Invalid
from grove.sandbox.cluster import Sandbox
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.namespace import Namespace
from tests.support.waiting import eventually

_TERMINATING = 25


def heavy() -> Manifest:
    """A template of 470 KB."""
    env = [{"name": f"V{n}", "value": "v"} for n in range(16_000)]
    return pcs(clique("w", podSpec=pod_spec(container={"env": env})), replicas=300)


def wide(replicas: int, minimum: int) -> Manifest:
    return pcs(clique("w"), groups=[group("g", "w", replicas=replicas, minAvailable=minimum)])


def four_cliques(pods: int) -> Manifest:
    return pcs(*(clique(name, pods, minAvailable=1) for name in "abcd"))


def bloated(number: int) -> Manifest:
    """300,000 values. Each set has its own, so that no two can share memory."""
    args = [str(number), *[[]] * 300_000]
    return pcs(clique("w", podSpec=pod_spec(container={"args": args})))


class Tenants:
    """Submits the sets to whichever operator runs, and counts those that it admits."""

    def __init__(self, sandbox: Sandbox, prefix: str) -> None:
        self._sandbox, self._prefix = sandbox, prefix
        self.namespaces: dict[str, Namespace] = {}
        self.stored = self.refused = 0

    async def submit_all(self, *, heavy_cliques: int, most_heavy_cliques: int = 300) -> None:
        """The ones that stall the last release come last, or it would admit no others."""
        await self._terminating()
        await self._growing()
        counted = f"count/{kinds.CLIQUE.resource}"
        ns = await self._namespace("heavy", pods="0", **{counted: str(most_heavy_cliques)})
        await self._submit(ns, heavy())
        await eventually(lambda: self._has(ns, f"app-{heavy_cliques - 1}-w"), timeout=900)
        quota = {"pods": "10", "services": "10", counted: "10"}
        ns = await self._namespace("many", **quota)
        for number in range(3):
            await self._submit(ns, pcs(clique("w"), name=f"many-{number}", replicas=150_000))
        await self._submit(await self._namespace("wide"), wide(150_000, 150_000))

    async def _terminating(self) -> None:
        ns = await self._namespace("terminating")
        for number in range(_TERMINATING):
            held = {"finalizers": ["example.com/hold"]}
            await ns.apply(pcs(clique("w"), name=f"app-{number}", replicas=0, metadata=held))
            await ns.delete(kinds.SET, f"app-{number}")
            patch = {"spec": bloated(number)["spec"]}
            await self._count(ns.patch(kinds.SET, f"app-{number}", patch))

    async def _growing(self) -> None:
        """These run a few pods before they ask for more than a gang may have."""
        ns = await self._namespace("pods", pods="20")
        await ns.deploy(four_cliques(5))
        await self._submit(ns, four_cliques(10_000))
        ns = await self._namespace("cliques", **{f"count/{kinds.CLIQUE.resource}": "3"})
        if await self._submit(ns, wide(0, 5000)):
            await ns.progress("app", "Complete")
            await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=3")
            await ns.ready_pods([f"app-0-g-{index}-w-0" for index in range(3)])

    async def _namespace(self, name: str, **quota: str) -> Namespace:
        ns = await Namespace.create(self._sandbox, f"{self._prefix}-{name}")
        self.namespaces[name] = ns
        if quota:
            await ns.limit(**quota)
        return ns

    async def _submit(self, ns: Namespace, manifest: Manifest) -> bool:
        """If it is admitted, wait until the operator has accepted it too."""
        before = await ns.list(kinds.REVISION)
        if admitted := await self._count(ns.apply(manifest)):

            async def is_recorded() -> bool:
                return bool((await ns.list(kinds.REVISION)).keys() - before.keys())

            await eventually(is_recorded, timeout=300)
        return admitted

    async def _count(self, request: object) -> bool:
        with suppress(Invalid):
            await request
            self.stored += 1
            return True
        self.refused += 1
        return False

    @staticmethod
    async def _has(ns: Namespace, name: str) -> None:
        await ns.get(kinds.CLIQUE, name)
