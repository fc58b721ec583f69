"""Which Leases an operator must hold, so that no two in a cluster ever act at once."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from grove.api.config import LEASE_NAME, LeaderElection
from grove.api.core import Builtin
from grove.reconcilers.preflight import UnfitCluster
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.election import LEASES, Elector, ForeignLeases, Timing
from grove.runtime.objects import Key


class Leadership:
    def __init__(self, client: Client, election: LeaderElection, home: str) -> None:
        """`home` is the namespace that the operator is installed in, if any."""
        self._client, self._election = client, election
        namespace, names = election.resource_namespace or home, {LEASE_NAME, election.resource_name}
        self._own = [Key(namespace or "default", name) for name in names]
        self._foreign: list[Key] = []
        leases = Api(client, LEASES, Builtin)
        self._elsewhere = {} if namespace else {n: ForeignLeases(leases, n) for n in names}

    async def find_leases(self) -> None:
        """Call it before the other methods."""
        try:
            for each in self._elsewhere.values():
                self._foreign += await each.find()
        except errors.ClientError as error:
            raise UnfitCluster(
                f"cannot tell whether another operator is running: {error}; allow it, or set "
                "leaderElection.resourceNamespace to the namespace of their Lease"
            ) from error

    def elector(self) -> Elector:
        election = LeaderElection() if self._election.timing_flaw else self._election
        periods = election.lease_duration, election.renew_deadline, election.retry_period
        timing = Timing(*(each.total_seconds() for each in periods))
        return Elector(self._client, self._own, timing, self._foreign)

    def services(self) -> dict[str, Callable[[], Coroutine[Any, Any, None]]]:
        """Tasks that end the operator when one that is newly installed starts."""
        watches = self._elsewhere.items()
        return {f"the watch of {name}": partial(each.watch, self._own) for name, each in watches}
