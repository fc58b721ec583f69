"""A simulated set that checks, at each write, that no pod loses a resource that it refers to."""

from grove.api import kinds
from grove.plan.core.writes import Delete
from tests.support.simulation import Simulation
from tests.support.views import ENVIRONMENT


class Equipped(Simulation):
    def __init__(self, manifest, environment=ENVIRONMENT):
        super().__init__(manifest, environment)
        self.before_write = self._check_that_no_pod_loses_a_resource

    def _check_that_no_pod_loses_a_resource(self, write):
        for feature in self.environment.features:
            if write.kind == feature.kind and isinstance(write, Delete):
                for pod in self.all(kinds.POD):
                    names = map(feature.reference, pod.spec.resource_claims)
                    assert pod.finished or write.target.name not in names
