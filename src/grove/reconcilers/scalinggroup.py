"""The informer and the controllers of PodCliqueScalingGroups."""

from collections.abc import Iterator
from typing import Any

from grove.api import kinds
from grove.api.config import Controllers
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.model.environment import Environment
from grove.plan.reconcile.scalinggroup import GroupReconciler, GroupReplicaReconciler
from grove.reconcilers.shared.driver import Driver
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer


def informers(client: Client, environment: Environment) -> Iterator[Informer[Any]]:
    yield Informer(Api(client, kinds.GROUP, PodCliqueScalingGroup))


def controllers(driver: Driver, settings: Controllers) -> Iterator[Controller[Any]]:
    workers = settings.pod_clique_scaling_group.concurrent_syncs
    yield driver.controller(GroupReconciler(driver.context), workers)
    yield driver.controller(GroupReplicaReconciler(driver.context), workers)
