"""Wires the configuration, the backends, the reconcilers and the webhooks into one operator."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager

import structlog
from prometheus_client import Info

from grove import __version__
from grove.api.config import OperatorConfiguration, Servers
from grove.plan.model.environment import Environment
from grove.preflight import Leadership, check_cluster
from grove.reconcilers import binding, podclique, podcliqueset, podgang, scalinggroup
from grove.reconcilers.shared.admission import EvictionDriver
from grove.reconcilers.shared.driver import Driver
from grove.reconcilers.shared.informers import Informers
from grove.runtime import listeners
from grove.runtime.client import Client, Limits
from grove.runtime.credentials import Credentials
from grove.runtime.election import Elector
from grove.runtime.manager import Manager, unless_stopped
from grove.webhooks.registration import Endpoint
from grove.webhooks.server import WebhookServer

log = structlog.get_logger()

USER_AGENT = f"grove-operator/{__version__}"
_GRACE_SECONDS = 2
"""How long running reconciles get at a stop. Cancelling one is safe, and a successor waits."""
KINDS = podcliqueset, scalinggroup, podclique, podgang, binding

Info("grove_build", "The operator's version.").info({"version": __version__})


async def run(
    config: OperatorConfiguration,
    environment: Environment,
    credentials: Credentials,
    stop: asyncio.Event,
    webhook_endpoint: Endpoint | None = None,
) -> None:
    """Run the operator until `stop` is set."""
    connection = config.runtime_client_connection
    # The namespace that it is installed in. On a laptop there is none.
    home = config.server.webhooks.service_namespace or credentials.pod_namespace()
    async with AsyncExitStack() as stack:
        # Someone waits for each request of these two, so they must not queue behind bulk writes.
        lease_client = await stack.enter_async_context(Client(credentials, USER_AGENT))
        admission_client = await stack.enter_async_context(Client(credentials, USER_AGENT))
        leadership = Leadership(lease_client, config.leader_election, home)
        if not await unless_stopped(stop, check_cluster(lease_client)):
            return
        if not await unless_stopped(stop, leadership.find_leases()):
            return
        elector = leadership.elector()
        limits = Limits(qps=connection.qps, burst=connection.burst)
        client = Client(credentials, USER_AGENT, limits, elector.check)
        await stack.enter_async_context(client)
        log.info("Starting", version=__version__, server=await client.server())

        of_kinds = (i for kind in KINDS for i in kind.informers(client, environment))
        informers = Informers(client, environment, of_kinds)
        driver = Driver(client, informers)
        manager = _manager(informers, driver, elector)
        manager.runnables |= leadership.services()
        budgets = EvictionDriver(admission_client, informers, driver.context)
        admission = WebhookServer(config, webhook_endpoint, home, admission_client, driver, budgets)
        admission.join(manager, stop)
        for setting in _ignored_settings(config, environment, admitting=admission.is_wanted):
            log.warning("Ignoring a setting", setting=setting)

        def why_unready() -> str | None:
            if stop.is_set():
                return "stopping"
            return admission.why_unready if manager.synced.is_set() else "the caches are not filled"

        await stack.enter_async_context(_probes_and_metrics(config.server, why_unready, bool(home)))
        # The generator is lazy, so only the leader builds controllers.
        controllers = (c for kind in KINDS for c in kind.controllers(driver, config.controllers))
        await manager.run(stop, controllers)


def _manager(informers: Informers, driver: Driver, elector: Elector) -> Manager:
    manager = Manager(elector, grace_period=_GRACE_SECONDS)
    manager.runnables["the event recorder"] = driver.events.run
    manager.informers += informers.all
    return manager


@asynccontextmanager
async def _probes_and_metrics(
    servers: Servers, why_unready: Callable[[], str | None], installed: bool
) -> AsyncIterator[None]:
    """Serve probes and metrics. On a laptop they stay on loopback, and may fail to listen."""
    async with AsyncExitStack() as stack:
        for name, server, application in (
            ("healthProbes", servers.health_probes, listeners.probes(why_unready)),
            ("metrics", servers.metrics, listeners.metrics_app()),
        ):
            address = server.bind_address or ("" if installed else "127.0.0.1")
            listening = listeners.listening(application, address, server.port)
            try:
                await stack.enter_async_context(listening)
            except listeners.ListenError as error:
                message = f"cannot listen on {error}; choose another server.{name}.port"
                if installed:
                    raise listeners.ListenError(message) from error
                log.warning(f"Not serving {name}", error=message)
        yield


def _ignored_settings(
    config: OperatorConfiguration, environment: Environment, *, admitting: bool
) -> Iterator[str]:
    yield from (f"{key} (unknown)" for key in config.unknown_keys())
    for name, backend in environment.schedulers.backends.items():
        for key in backend.settings.unknown_keys():
            yield f"scheduler.profiles[{name}].config.{key} (unknown)"
    if flaw := config.leader_election.timing_flaw:
        yield f"the durations of leaderElection ({flaw})"
    if config.authorizer.enabled and not admitting:
        yield "authorizer.enabled (no webhooks are served)"
    if config.debugging.enable_profiling:
        yield "debugging.enableProfiling (Go's profiles have no counterpart here)"
