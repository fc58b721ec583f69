"""The informers and the controllers of PodCliques, their pods and their volume claims."""

from collections.abc import Iterator
from typing import Any

from grove.api import kinds, volumes
from grove.api.config import Controllers
from grove.api.podclique import PodClique
from grove.plan.model.environment import Environment
from grove.plan.reconcile.claim_deletion import ClaimDeletionReconciler
from grove.plan.reconcile.podclique import CliqueReconciler
from grove.plan.reconcile.retention import RetentionReconciler
from grove.reconcilers.shared.driver import Driver
from grove.reconcilers.shared.informers import MANAGED, pod_api
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer
from grove.runtime.optional import OptionalInformer


def informers(client: Client, environment: Environment) -> Iterator[Informer[Any]]:
    yield Informer(Api(client, kinds.CLIQUE, PodClique))
    yield Informer(pod_api(client), MANAGED)
    # A pod may have a claim that its user made, so these have no selector.
    yield from (OptionalInformer[Any](Api(client, *entry)) for entry in volumes.MODELS.items())


def controllers(driver: Driver, settings: Controllers) -> Iterator[Controller[Any]]:
    context, workers = driver.context, settings.pod_clique.concurrent_syncs
    yield driver.controller(CliqueReconciler(context), workers)
    yield driver.controller(RetentionReconciler(context), workers)
    yield driver.controller(ClaimDeletionReconciler(context), workers)
