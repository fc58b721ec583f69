"""Wires the configuration, the backends, the reconcilers and the webhooks into one operator."""

import asyncio
from collections.abc import Iterator

import structlog

from grove import __version__
from grove.api.config import OperatorConfiguration
from grove.plan.environment import Environment
from grove.reconcilers.binding import BindingReconciler
from grove.reconcilers.companions import CompanionReconciler
from grove.reconcilers.context import Context
from grove.reconcilers.group_replica import GroupReplicaReconciler
from grove.reconcilers.podclique import CliqueReconciler
from grove.reconcilers.podcliqueset import SetReconciler
from grove.reconcilers.podgang import GangReconciler
from grove.reconcilers.preflight import check_cluster, check_prerequisites, wait_for_other_operators
from grove.reconcilers.rollout import RolloutReconciler
from grove.reconcilers.scalinggroup import GroupReconciler
from grove.reconcilers.set_replica import SetReplicaReconciler
from grove.reconcilers.termination import TerminationReconciler
from grove.runtime.client import Client, Limits
from grove.runtime.credentials import Credentials
from grove.runtime.manager import Manager, unless_stopped
from grove.webhooks import service
from grove.webhooks.registration import Endpoint

log = structlog.get_logger()

_USER_AGENT = f"grove-operator/{__version__}"


async def run(
    config: OperatorConfiguration,
    environment: Environment,
    credentials: Credentials,
    stop: asyncio.Event,
    webhook_endpoint: Endpoint | None = None,
) -> None:
    """Run the operator until `stop` is set."""
    connection = config.runtime_client_connection
    limits = Limits(qps=connection.qps, burst=connection.burst)
    admitting = service.is_wanted(config, webhook_endpoint)
    async with (
        Client(credentials, _USER_AGENT, limits) as client,
        # Someone is waiting for each of its requests, so they must not queue behind bulk writes.
        Client(credentials, _USER_AGENT) as admission_client,
    ):
        if not await unless_stopped(stop, check_cluster(client)):
            return
        if not await unless_stopped(stop, check_prerequisites(client, environment.features)):
            return
        log.info("Starting", version=__version__, server=await client.server())
        for setting in _ignored_settings(config, environment, admitting=admitting):
            log.warning("Ignoring a setting", setting=setting)
        if not await unless_stopped(stop, wait_for_other_operators(client, config.leader_election)):
            return

        context = Context(client, environment)
        manager = _manager(config, context)

        async def admission() -> None:
            await manager.started.wait()  # Verdicts rest on the caches.
            await service.serve_admission(config, webhook_endpoint, admission_client, context)

        if admitting:
            manager.services["the admission server"] = admission
        await manager.run(stop)


def _manager(config: OperatorConfiguration, context: Context) -> Manager:
    workers = config.controllers
    manager = Manager()
    manager.services["the event recorder"] = context.events.run
    for informer in (*context.surroundings.on_demand, *context.survey.informers):
        manager.services[f"the {informer.api.resource.kind} informer"] = informer.run_on_demand
    manager.informers += *context.cache.informers.values(), *context.surroundings.informers
    manager.controllers += [
        reconciler(context, section.concurrent_syncs).controller
        for reconciler, section in (
            (SetReconciler, workers.pod_clique_set),
            (SetReplicaReconciler, workers.pod_clique_set),
            (RolloutReconciler, workers.pod_clique_set),
            (TerminationReconciler, workers.pod_clique_set),
            (CompanionReconciler, workers.pod_clique_set),
            (GroupReconciler, workers.pod_clique_scaling_group),
            (GroupReplicaReconciler, workers.pod_clique_scaling_group),
            (CliqueReconciler, workers.pod_clique),
        )
    ]
    gangs = GangReconciler(context, workers.pod_gang.concurrent_syncs)
    manager.controllers += (
        gangs.controller,
        gangs.placer.controller,
        BindingReconciler(context).controller,
    )
    return manager


def _ignored_settings(
    config: OperatorConfiguration, environment: Environment, *, admitting: bool
) -> Iterator[str]:
    yield from (f"{key} (unknown)" for key in config.unknown_keys())
    for name, backend in environment.schedulers.backends.items():
        for key in backend.settings.unknown_keys():
            yield f"scheduler.profiles[{name}].config.{key} (unknown)"
    if config.authorizer.enabled and not admitting:
        yield "authorizer.enabled (no webhooks are served)"
    switches = {
        "leaderElection.enabled": config.leader_election.enabled,
        "debugging.enableProfiling": config.debugging.enable_profiling,
    }
    yield from (f"{key} (not in this release)" for key, on in switches.items() if on)
