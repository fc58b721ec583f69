"""Builders of what decisions observe, made by the decisions themselves where possible."""

import itertools
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from grove.api import kinds, labels
from grove.api.config import Disruption, Scheduler, TopologyAwareScheduling
from grove.api.core import Stateful
from grove.api.podcliqueset import PodCliqueSet
from grove.api.topology import BindingSpec
from grove.backends import kai, select, volcano
from grove.features.mnnvl import COMPUTE_DOMAIN, Mnnvl
from grove.features.sharing import ClaimSharing
from grove.offline.cluster import MODELS
from grove.plan.core.defaults import with_defaults
from grove.plan.core.writes import Create
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.backend import PodMutation
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.environment import Environment
from grove.plan.model.resolved import ResolvedSet
from grove.plan.validation import validate_set
from grove.plan.workload.cliques import member_writes
from grove.plan.workload.pod_manifest import build_pod
from grove.plan.workload.set_replica import ReplicaObjects, replica_writes
from grove.runtime.codec import Codec, encode
from tests.support.manifests import EVERY_SCHEDULER, binding

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def environment(
    config=None, *, bindings=None, topology=None, disruption=None, mnnvl=True, **cluster_info
):
    """`config`, `topology` and `disruption` are sections of the operator's configuration."""
    schedulers = select(Scheduler.model_validate(config or {}))
    specs = {
        each["metadata"]["name"]: BindingSpec.model_validate(each["spec"])
        for each in ([binding()] if bindings is None else bindings)
    }
    switch = TopologyAwareScheduling.model_validate({"enabled": True} | (topology or {}))
    cluster_info["served"] = frozenset(
        {*cluster_info.get("served", ()), COMPUTE_DOMAIN, kinds.CLAIM}
    )
    return Environment(
        schedulers,
        "cluster.local",
        ClusterInfo(bindings=specs, **cluster_info),
        topology=switch,
        features=[Mnnvl(enabled=mnnvl), ClaimSharing()],
        disruption=Disruption.model_validate(disruption or {}),
    )


ENVIRONMENT = environment()
WITH_SCHEDULERS = environment(EVERY_SCHEDULER, served=(kai.POD_GROUP, volcano.POD_GROUP))

# A set keeps a spec that is past the limits, since validation is tested on those too.
_CODECS = {kind.kind: Codec(model) for kind, model in (MODELS | {kinds.SET: PodCliqueSet}).items()}
_OTHER = Codec(Stateful)
_serial = itertools.count()


def seconds(count):
    return timedelta(seconds=count)


def view(manifest, **metadata):
    """The manifest as an informer would hold it. Its UID follows from its name."""
    given = manifest["metadata"] | metadata
    name = given.get("name") or f"{given['generateName']}{next(_serial):05}"
    defaults = {
        "namespace": "demo",
        "uid": f"uid-{name}",
        "generation": 1,
        "creationTimestamp": NOW,
    }
    return _CODECS.get(manifest["kind"], _OTHER).object(
        encode(manifest | {"metadata": defaults | given | {"name": name}})
    )


def changed(obj, *, spec=None, status=None, **metadata):
    """A copy of a custom resource with other fields."""
    parts = {"metadata": replace(obj.metadata, **metadata)}
    parts["spec"] = obj.spec.model_copy(update=spec)
    parts["status"] = obj.status.model_copy(update=status) if isinstance(status, dict) else status
    return obj.model_copy(update={name: part for name, part in parts.items() if part})


def created(writes, kind):
    """By name, the objects of one kind that the writes create."""
    objects = [view(w.manifest) for w in writes if isinstance(w, Create) and w.kind == kind]
    return {obj.metadata.name: obj for obj in objects}


def accepted_template_of(manifest, default_scheduler="default-scheduler"):
    pcs = view(manifest)
    return AcceptedTemplate(pcs.metadata, with_defaults(pcs.spec.template), default_scheduler)


def resolved_set_of(manifest):
    return ResolvedSet.of(
        view(manifest),
        revisions.describe(accepted_template_of(manifest), []),
        features=ENVIRONMENT.features,
    )


def verdict(manifest, previous=None, environment=ENVIRONMENT):
    return validate_set(
        view(manifest), accepted_template_of(previous) if previous else None, environment
    )


def lines(problems):
    return [str(problem).removeprefix("spec.template.") for problem in problems]


class Built:
    """The first replica of a set, just after its cliques were created."""

    def __init__(self, manifest):
        self.resolved = resolved_set_of(manifest)
        writes = list(replica_writes(self.resolved, 0, ReplicaObjects()))
        self.services = created(writes, kinds.SERVICE)
        self.autoscalers = created(writes, kinds.HPA)
        self.groups = created(writes, kinds.GROUP)
        self.standalone = created(writes, kinds.CLIQUE)
        self.cliques = dict(self.standalone)
        for group in self.groups.values():
            for index in range(group.spec.replicas):
                self.cliques |= created(
                    member_writes(self.resolved, group, index, [], lambda: None), kinds.CLIQUE
                )

    def live(self, **overrides):
        objects = {
            "services": self.services,
            "autoscalers": self.autoscalers,
            "cliques": self.standalone,
            "groups": self.groups,
        }
        return ReplicaObjects(**{k: list(v.values()) for k, v in objects.items()} | overrides)

    def pod(self, clique, index, state="ready", *, age=0, streak=0, status=None, **metadata):
        """`state` is gated, released, scheduled, ready, failed or terminating."""
        manifest = build_pod(
            self.resolved,
            self.cliques[clique],
            index,
            PodMutation(parents_ready=True),
            ENVIRONMENT,
            failure_streak=streak,
        )
        if state != "gated":
            gates = manifest["spec"]["schedulingGates"]
            gates.remove({"name": labels.GATE})
        if state not in ("gated", "released"):
            manifest["spec"]["nodeName"] = "node"
        if state in ("ready", "terminating"):
            manifest["status"] = {"conditions": [{"type": "Ready", "status": "True"}]}
        if state == "failed":
            manifest["status"] = {"phase": "Failed"}
        if state == "terminating":
            metadata["deletionTimestamp"] = NOW
        if status:
            manifest["status"] = status
        return view(manifest, creationTimestamp=NOW - seconds(age), **metadata)

    def pods(self, clique, state="ready"):
        return [self.pod(clique, i, state) for i in range(self.cliques[clique].spec.replicas)]


class NothingStored:
    """What admission sees of a cluster that has no sets."""

    def __init__(self, environment):
        self._environment = environment

    def accepted(self, metadata):
        return None

    def environment(self):
        return self._environment

    def environment_of(self, pcs):
        return self._environment

    def sets_bound_to(self, name):
        return {}

    async def look_for_binding(self, name):
        pass
