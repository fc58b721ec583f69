"""Which cliques share a ComputeDomain, and at which level it exists."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.base import Manifest, entries_of
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalars import parse_quantity
from grove.features.pod_claims import containers_of, part_of
from grove.plan import paths
from grove.plan.intent import Intent
from grove.plan.sites import Site

GPU = "nvidia.com/gpu"
NONE = "none"
SWITCH = "network.autoMNNVLEnabled"


class Scope(StrEnum):
    SET_REPLICA = "set-replica"
    GROUP_REPLICA = "group-replica"
    CLIQUE = "clique"


class Enrolment(NamedTuple):
    name: str
    """The value of grove.io/mnnvl-group."""
    scope: str

    def home(self, clique: Site) -> Site:
        """Under group-replica, the standalone cliques of a set replica count as one group."""
        if self.scope == Scope.CLIQUE:
            return clique.at(None)
        if self.scope == Scope.GROUP_REPLICA and clique.group:
            return replace(clique, clique=None, pod=None)
        return Site(clique.intent, clique.earlier, clique.replica)

    def domain(self, clique: Site) -> str:
        home = self.home(clique)
        index = "" if home.kind == kinds.CLIQUE else f"-{home.index}"
        return f"{home.name}{index}-{self.name}"


def enrolment_of(
    intent: Intent, group: GroupTemplate | None, clique: CliqueTemplate
) -> Enrolment | None:
    """For each annotation, the innermost place that has it decides."""
    found = {
        **intent.fixed_annotations,
        **(group.annotations if group else {}),
        **clique.annotations,
    }
    name = found.get(labels.MNNVL_GROUP, NONE)
    return (
        None if name == NONE else Enrolment(name, found.get(labels.MNNVL_SCOPE, Scope.SET_REPLICA))
    )


def annotated(intent: Intent) -> Iterator[tuple[str, Mapping[str, str]]]:
    """The annotations of each place that may enrol, with their path."""
    yield "metadata.annotations", intent.fixed_annotations
    for path, component in paths.components(intent.template):
        yield f"{path}.annotations", component.annotations


def has_gpu(container: Manifest) -> bool:
    for bound in ("limits", "requests"):
        with suppress(ValueError):
            if parse_quantity(part_of(container, "resources", bound).get(GPU, 0)):
                return True
    return False


def uses_gpus(pod_spec: Manifest) -> bool:
    return any(map(has_gpu, containers_of(pod_spec)))


def channel_claim(pod_spec: Manifest) -> Manifest | None:
    claims = entries_of(pod_spec, "resourceClaims")
    return next((each for each in claims if each.get("name") == labels.MNNVL_CLAIM), None)
