"""A simulated set whose features' objects are looked after too."""

from dataclasses import replace
from functools import partial

from grove.api import kinds
from grove.plan.core.keys import ScopeKey, scope_key_of
from grove.plan.core.writes import Delete
from grove.plan.resources.sync import ResourceSync, ScopeState
from tests.support.simulation import Simulation
from tests.support.views import ENVIRONMENT


class Equipped(Simulation):
    def __init__(self, manifest, environment=ENVIRONMENT):
        cluster_info = replace(environment.cluster_info, has_resource=self._has_resource)
        super().__init__(manifest, replace(environment, cluster_info=cluster_info))
        self.templates = {}
        self.before_write = self._check_that_no_pod_loses_a_companion

    def names(self, kind):
        return sorted(each.metadata.name for each in self.all(kind))

    def pod_spec(self, hostname):
        return self.manifest(kinds.POD, self.pods()[hostname].metadata.name)["spec"]

    def passes(self):
        yield from super().passes()
        if self.resolved is None:
            return
        home = partial(ScopeKey, "demo", self.name)
        homes = [home(kinds.SET, self.name, n) for n in (None, *range(self.resolved.replicas))]
        homes += [home(kinds.CLIQUE, each.metadata.name) for each in self.all(kinds.CLIQUE)]
        for group in self.all(kinds.GROUP):
            numbers = None, *range(group.spec.replicas)
            homes += [home(kinds.GROUP, group.metadata.name, number) for number in numbers]
        homes += [
            scope_key_of(each) for f in self.environment.features for each in self.all(f.kind)
        ]
        for each in dict.fromkeys(homes):
            yield f"companions {each}", partial(self.companion_pass, each)

    def stock(self, kind, home):
        (feature,) = (each for each in self.environment.features if each.kind == kind)
        holders = [each for each in self.all(home.kind) if each.metadata.name == home.name]
        holder = holders[0] if holders and home.kind != kinds.SET else None
        scope_state = ScopeState(home.kind, home.number, self.pcs.metadata, self.resolved, holder)
        wanted = scope_state.wanted(feature)
        names = {each.name for each in wanted}
        found = (
            o for o in self.all(feature.kind) if scope_key_of(o) == home or o.metadata.name in names
        )
        live = {each.metadata.name: each.metadata for each in found}
        return ResourceSync(
            feature, scope_state.owner(feature), wanted, live, partial(self._users, feature)
        )

    def companion_pass(self, home, limit=None):
        for feature in self.environment.features:
            resource_sync = self.stock(feature.kind, home)
            writes = [
                *resource_sync.removals(self.now),
                *resource_sync.repairs(),
                *resource_sync.creations(self.templates),
            ]
            self._write(writes, limit)

    def _users(self, feature, name):
        pods = self.all(kinds.POD)
        return [pod for pod in pods if name in map(feature.reference, pod.spec.resource_claims)]

    def _has_resource(self, kind, namespace, name, owners):
        found = (each.metadata for each in self.all(kind) if each.metadata.name == name)
        return any(m.controller and m.controller.uid in owners and not m.terminating for m in found)

    def _check_that_no_pod_loses_a_companion(self, write):
        for feature in self.environment.features:
            if write.kind == feature.kind and isinstance(write, Delete):
                assert all(pod.finished for pod in self._users(feature, write.target.name))
