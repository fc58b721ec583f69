"""`spec.restartedAt`, which outdates a clique's pods by way of an annotation in their template.

Users do not write that annotation themselves: `kubectl apply` replaces the list of cliques whole,
so the next one would take it out, and restart the pods a second time.
"""

from collections.abc import Iterator, Mapping

from grove.api import labels
from grove.api.podcliqueset import CliqueTemplate, PodCliqueSetSpec, SetTemplate
from grove.plan.children import without
from grove.plan.defaults import with_defaults
from grove.plan.problems import Problem


def effective_template(
    spec: PodCliqueSetSpec, previous: SetTemplate | None, version: str = "v1alpha1"
) -> SetTemplate:
    """With defaults and restarts. A client that drops the field unawares restarts nothing."""
    template = with_defaults(spec.template, previous, version)
    return _with_marks(template, (marks_of(previous) if previous else {}) | spec.restarted_at)


def marks_of(template: SetTemplate) -> dict[str, str]:
    """By clique."""
    found = ((each.name, each.annotations.get(labels.RESTARTED_AT)) for each in template.cliques)
    return {name: mark for name, mark in found if mark}


def without_marks(template: SetTemplate) -> SetTemplate:
    return _with_marks(template, dict.fromkeys(marks_of(template), ""))


def _with_marks(template: SetTemplate, marks: Mapping[str, str]) -> SetTemplate:
    cliques = [_marked(c, marks[c.name]) if c.name in marks else c for c in template.cliques]
    return template.model_copy(update={"cliques": cliques})


def strays(spec: PodCliqueSetSpec) -> Iterator[Problem]:
    for name in sorted(spec.restarted_at.keys() - {each.name for each in spec.template.cliques}):
        yield Problem(f"spec.restartedAt[{name}]", "is ignored: no clique has this name", False)


def _marked(clique: CliqueTemplate, mark: str) -> CliqueTemplate:
    annotations = without(clique.annotations, [labels.RESTARTED_AT])
    annotations |= {labels.RESTARTED_AT: mark} if mark else {}
    return clique.model_copy(update={"annotations": annotations})
