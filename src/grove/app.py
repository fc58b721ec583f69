"""Wires the configuration, the backends and the reconcilers into one operator."""

import asyncio
from collections.abc import Iterator

import structlog

from grove import __version__, backends
from grove.api.config import OperatorConfiguration
from grove.plan.environment import Environment
from grove.reconcilers.context import Context
from grove.reconcilers.group_replica import GroupReplicaReconciler
from grove.reconcilers.podclique import CliqueReconciler
from grove.reconcilers.podcliqueset import SetReconciler
from grove.reconcilers.podgang import GangReconciler
from grove.reconcilers.preflight import check_cluster, wait_for_other_operators
from grove.reconcilers.scalinggroup import GroupReconciler
from grove.reconcilers.set_replica import SetReplicaReconciler
from grove.runtime.client import Client, Limits
from grove.runtime.credentials import Credentials
from grove.runtime.manager import Manager, unless_stopped

log = structlog.get_logger()


async def run(config: OperatorConfiguration, credentials: Credentials, stop: asyncio.Event) -> None:
    """Run the operator until `stop` is set."""
    environment = Environment(backends.select(config.scheduler), config.network.cluster_domain)
    connection = config.runtime_client_connection
    limits = Limits(qps=connection.qps, burst=connection.burst)
    async with Client(credentials, f"grove-operator/{__version__}", limits) as client:
        if not await unless_stopped(stop, check_cluster(client)):
            return
        log.info("Starting", version=__version__, server=await client.server())
        for setting in _ignored_settings(config, environment):
            log.warning("Ignoring a setting", setting=setting)

        if await unless_stopped(stop, wait_for_other_operators(client, config.leader_election)):
            await _manager(config, Context(client, environment)).run(stop)


def _manager(config: OperatorConfiguration, context: Context) -> Manager:
    workers = config.controllers
    manager = Manager()
    manager.services["the event recorder"] = context.events.run
    manager.informers += context.cache.informers.values()
    manager.controllers += [
        reconciler(context, section.concurrent_syncs).controller
        for reconciler, section in (
            (SetReconciler, workers.pod_clique_set),
            (SetReplicaReconciler, workers.pod_clique_set),
            (GroupReconciler, workers.pod_clique_scaling_group),
            (GroupReplicaReconciler, workers.pod_clique_scaling_group),
            (CliqueReconciler, workers.pod_clique),
            (GangReconciler, workers.pod_gang),
        )
    ]
    return manager


def _ignored_settings(config: OperatorConfiguration, environment: Environment) -> Iterator[str]:
    yield from (f"{key} (unknown)" for key in config.unknown_keys())
    switches = {
        "leaderElection.enabled": config.leader_election.enabled,
        "authorizer.enabled": config.authorizer.enabled,
        "topologyAwareScheduling.enabled": config.topology_aware_scheduling.enabled,
        "network.autoMNNVLEnabled": config.network.auto_mnnvl_enabled,
        "debugging.enableProfiling": config.debugging.enable_profiling,
        **{
            f"scheduler.profiles[{profile.name}]": profile.name
            not in environment.schedulers.backends
            for profile in config.scheduler.profiles
        },
    }
    yield from (f"{key} (not in this release)" for key, on in switches.items() if on)
