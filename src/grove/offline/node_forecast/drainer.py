"""Stands in for `kubectl drain`: evicts every pod of the nodes at once, and retries refusals."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from grove.api import kinds
from grove.api.core import Pod
from grove.offline.cluster import Cluster
from grove.offline.driver import Driver
from grove.offline.node_forecast.inputs import ClusterState
from grove.offline.node_forecast.other_workloads import belongs_to_its_node
from grove.offline.node_forecast.outcome import Blocker
from grove.offline.node_forecast.pod_budgets import Objection, PodBudgets
from grove.plan.core.conditions import MOVING
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import controlling_clique, group_key_of, set_key_of
from grove.runtime.objects import key_of

_RETRY = timedelta(seconds=5)
_IDLE_RETRY = timedelta(minutes=1)
"""While nothing changes, a retry only has to keep Grove's record of the refusal from expiring."""
_STUCK = Objection(
    "StuckTerminating",
    "these pods never finish terminating: their node does not answer, or they are long overdue",
)


class Drainer:
    def __init__(
        self, driver: Driver, others: Cluster, state: ClusterState, nodes: Collection[str]
    ) -> None:
        """Cordons the nodes."""
        self._driver, self._has_webhook = driver, state.has_webhook
        clusters = driver.cluster, others
        for node in (node for node in driver.view.nodes if node.metadata.name in nodes):
            driver.cluster.patch(kinds.NODE, node, {"spec": {"unschedulable": True}})
        self._pods = [
            (cluster, pod)
            for cluster in clusters
            for pod in sorted(cluster.stores[kinds.POD], key=_by_hostname)
            if pod.spec.node_name in nodes and not belongs_to_its_node(pod)
        ]
        namespaces = {pod.metadata.namespace for _, pod in self._pods}
        self._budgets = PodBudgets(
            (budget for budget in state.pod_budgets if budget.metadata.namespace in namespaces),
            (cluster.stores[kinds.POD] for cluster in clusters),
        )
        self._others, self._objections = others, dict[str, Objection]()
        self._tried_at, self._tried_versions = driver.now - _IDLE_RETRY, (0, 0)

    @property
    def is_done(self) -> bool:
        return next(self._remaining(), None) is None

    @property
    def next_time(self) -> datetime | None:
        if all(pod.metadata.terminating for _, pod in self._remaining()):
            return None
        return self._tried_at + (_IDLE_RETRY if self._versions == self._tried_versions else _RETRY)

    def run(self) -> list[str]:
        """Returns the UIDs of the pods that it has evicted."""
        if (due := self.next_time) is None or self._driver.now < due:
            return []
        evicted = []
        for cluster, pod in self._remaining():
            if pod.metadata.terminating:
                continue
            if objection := self._objection(cluster, pod):
                self._objections[pod.metadata.uid] = objection
            else:
                cluster.evict(pod)
                evicted.append(pod.metadata.uid)
        self._tried_at, self._tried_versions = self._driver.now, self._versions
        return evicted

    def blockers(self) -> list[Blocker]:
        found = grouped(
            (pod for _, pod in self._remaining()),
            lambda pod: (self._why_it_stays(pod), controlling_clique(pod) and set_key_of(pod)),
        )
        return [
            Blocker(*why, set_key, {key_of(pod): pod.spec.node_name for pod in pods})
            for (why, set_key), pods in found.items()
        ]

    @property
    def _versions(self) -> tuple[int, int]:
        return self._driver.cluster.version, self._others.version

    def _remaining(self) -> Iterator[tuple[Cluster, Pod]]:
        for cluster, listed in self._pods:
            pod = cluster.stores[kinds.POD].get(key_of(listed))
            if pod and pod.metadata.uid == listed.metadata.uid:
                yield cluster, pod

    def _objection(self, cluster: Cluster, pod: Pod) -> Objection | None:
        """The API server asks webhooks first, and PodDisruptionBudgets second."""
        is_asked = cluster is self._driver.cluster and self._has_webhook
        if is_asked and (refusal := self._driver.admit_eviction(key_of(pod)).refusal):
            return Objection("DisruptionBudget", refusal)
        return self._budgets.objection(pod)

    def _why_it_stays(self, pod: Pod) -> Objection:
        """A component's condition knows more than a refusal, which only says that it must wait."""
        if pod.metadata.terminating:
            return _STUCK
        objection, view = self._objections[pod.metadata.uid], self._driver.view
        group, clique = group_key_of(pod), controlling_clique(pod)
        component = view.groups.get(group) if group else clique and view.cliques.get(clique)
        moving = component.status.condition(MOVING) if component else None
        if moving and objection.reason == "DisruptionBudget":
            return Objection(moving.reason, moving.message)
        return objection


def _by_hostname(pod: Pod) -> tuple[str, str]:
    """The rest of a pod's name is random, and the same cluster is to give the same forecast."""
    return pod.metadata.namespace, pod.spec.hostname or pod.metadata.name
