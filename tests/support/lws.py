"""Builders of LeaderWorkerSets and DisaggregatedSets, and their conversion in memory."""

from grove.cli.config import offline_environment
from grove.offline.convert import convert
from tests.support.manifests import pod_spec

LWS, DS = "leaderworkerset.sigs.k8s.io/", "disaggregatedset.x-k8s.io/"
_ENVIRONMENT = offline_environment(None)


def pod_template(labels=None, annotations=None, image="model:1", container=None, **spec):
    metadata = {"labels": labels or {}, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": pod_spec(image, container, **spec)}


def group_spec(size=3, *, replicas=2, leader=None, worker=None, spec=None, **template):
    """`template` are fields of the `leaderWorkerTemplate`, and `spec` those beside it."""
    pods = {"leaderTemplate": leader, "workerTemplate": worker or pod_template()}
    fields = {"replicas": replicas, "leaderWorkerTemplate": {"size": size, **pods, **template}}
    return fields | (spec or {})


def lws(*arguments, name="app", metadata=None, **options):
    return {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": name, **(metadata or {})},
        "spec": group_spec(*arguments, **options),
    }


def exclusive(topology, scope=""):
    """The `metadata` for exclusive placement. The `scope` may be `subgroup-`."""
    return {"annotations": {f"{LWS}{scope}exclusive-topology": topology}}


def disaggregated(*, name="app", slices=1, placement=None, **roles):
    """Each role is a `group_spec`."""
    spec = {"roles": [{"name": role, "spec": spec} for role, spec in roles.items()]}
    return {
        "apiVersion": "disaggregatedset.x-k8s.io/v1",
        "kind": "DisaggregatedSet",
        "metadata": {"name": name},
        "spec": spec | {"slices": slices, "placementPolicy": placement},
    }


def results(*objects):
    return list(convert(objects, _ENVIRONMENT))


def remarks(result, level):
    return {remark.path: remark.message for remark in result.remarks if remark.level == level}


def converted(*objects):
    """The new form of each object. None may have an error."""
    found = results(*objects)
    assert [remarks(result, "error") for result in found] == [{}] * len(objects)
    return [result.manifest for result in found]
