"""The profile `kueue`: kube-scheduler places pods for which Kueue has reserved quota.

The quota is the job of `plan.queueing`, which serves the other schedulers too."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Annotated

from pydantic import Field

from grove.api import kueue
from grove.api.config import DEFAULT_SCHEDULER, Section
from grove.api.podgang import PodGang
from grove.backends.default_scheduler import DefaultScheduler
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, DesiredObjects, PodMutation, SyncInput
from grove.plan.model.cluster_info import ClusterInfo

_SUBDOMAIN = r"^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$"


class KueueSettings(Section):
    underlying_scheduler_name: Annotated[str, Field(pattern=_SUBDOMAIN)] = DEFAULT_SCHEDULER
    """The `schedulerName` of the pods. Grove treats that scheduler as kube-scheduler, with the
    `config` of the profile `default-scheduler`."""


class Kueue(Backend):
    name = kueue.PROFILE
    Settings = KueueSettings
    settings: KueueSettings
    places_by_topology = True

    def __init__(self, settings: Section, kube_scheduler: Backend | None = None) -> None:
        super().__init__(settings)
        self._underlying = kube_scheduler or DefaultScheduler(DefaultScheduler.Settings())
        self.writes = self._underlying.writes

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        needed = () if cluster_info.offline else (kueue.WORKLOAD, kueue.FLAVOR)
        cause = next(filter(None, map(cluster_info.why_not_served, needed)), None)
        return cause or self._underlying.why_unavailable(cluster_info)

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterator[FieldError]:
        yield from self._underlying.validate(subset, previous, cluster_info)

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        own = self._underlying.pod_mutations(sync_input)
        name = self.settings.underlying_scheduler_name
        cliques = (member.name for member in sync_input.subgang.members)
        return {c: replace(own.get(c, PodMutation()), scheduler=name) for c in cliques}

    def sync_pod_gang(
        self, sync_input: SyncInput, pod_gang: PodGang, now: datetime
    ) -> DesiredObjects:
        return self._underlying.sync_pod_gang(sync_input, pod_gang, now)
