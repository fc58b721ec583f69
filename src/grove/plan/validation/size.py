"""The limits on a set's size."""

from collections.abc import Iterator

import orjson

from grove.api.base import Model
from grove.api.podcliqueset import SetTemplate
from grove.plan import limits, paths
from grove.plan.problems import Problem


def of_template(template: SetTemplate) -> Iterator[Problem]:
    """Those that keep every other check quick."""
    for path, parts in (
        (paths.CLIQUES, template.cliques),
        (paths.GROUPS, template.pod_clique_scaling_groups),
    ):
        if len(parts) > limits.MAX_CLIQUES:
            message = f"has {len(parts)} entries, and the limit is {limits.MAX_CLIQUES}"
            yield Problem(path, f"{message}; split the set")
    if _is_too_deep(template, limits.MAX_NESTING):
        message = (
            f"is nested more than {limits.MAX_NESTING} levels deep, and no pod spec needs that"
        )
        yield Problem(paths.TEMPLATE, f"{message}; check its indentation and anchors")
    elif (size := len(orjson.dumps(template.manifest()))) > limits.MAX_TEMPLATE_BYTES:
        message = f"takes {size} bytes as JSON, and the limit is {limits.MAX_TEMPLATE_BYTES}"
        yield Problem(paths.TEMPLATE, f"{message}; move scripts and data into ConfigMaps")


def of_pods(replicas: int, template: SetTemplate) -> Iterator[Problem]:
    large = [e for e in paths.cliques(template) if e[1].spec.replicas > limits.MAX_CLIQUE_PODS]
    for path, clique in large:
        message = f"{clique.spec.replicas} is past the limit of {limits.MAX_CLIQUE_PODS} pods"
        yield Problem(f"{path}.spec.replicas", f"{message} in a clique; lower it")
    each, most = limits.pods_per_replica(template), limits.most_set_replicas(template)
    limit = f"past the limit of {limits.MAX_SET_PODS} in a set"
    if most == 0 and not large:
        message = f"one replica has {each} pods, {limit}; lower the replicas of its groups"
        yield Problem(paths.TEMPLATE, message)
    elif replicas > most > 0:
        message = f"{replicas} replicas have {replicas * each} pods, {limit}; use at most {most}"
        yield Problem("spec.replicas", message)


def _is_too_deep(value: object, levels: int) -> bool:
    if isinstance(value, Model):
        value = dict(value)
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_too_deep(child, levels - 1) for child in children)
