"""The informers and the controller of ClusterTopologyBindings."""

from collections.abc import Iterator
from typing import Any

from grove.api import kinds
from grove.api.config import Controllers
from grove.api.core import Stateful
from grove.api.topology import ClusterTopologyBinding
from grove.plan.model.environment import Environment
from grove.plan.reconcile.binding import BindingReconciler
from grove.reconcilers.shared.driver import Driver
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer
from grove.runtime.optional import OptionalInformer


def informers(client: Client, environment: Environment) -> Iterator[Informer[Any]]:
    """Also of the cluster-scoped kinds that backends read, such as topologies and queues."""
    yield Informer(Api(client, kinds.BINDING, ClusterTopologyBinding))
    for backend in environment.schedulers.backends.values():
        yield from (OptionalInformer(Api(client, kind, Stateful)) for kind in backend.reads)


def controllers(driver: Driver, settings: Controllers) -> Iterator[Controller[Any]]:
    yield driver.controller(BindingReconciler(driver.context), workers=1)
