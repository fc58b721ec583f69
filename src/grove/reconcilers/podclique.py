"""The informers and the controller of PodCliques and their pods."""

from collections.abc import Iterator
from typing import Any

from grove.api import kinds
from grove.api.config import Controllers
from grove.api.podclique import PodClique
from grove.plan.model.environment import Environment
from grove.plan.reconcile.podclique import CliqueReconciler
from grove.reconcilers.shared.driver import Driver
from grove.reconcilers.shared.informers import MANAGED, pod_api
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer


def informers(client: Client, environment: Environment) -> Iterator[Informer[Any]]:
    yield Informer(Api(client, kinds.CLIQUE, PodClique))
    yield Informer(pod_api(client), MANAGED)


def controllers(driver: Driver, settings: Controllers) -> Iterator[Controller[Any]]:
    yield driver.controller(CliqueReconciler(driver.context), settings.pod_clique.concurrent_syncs)
