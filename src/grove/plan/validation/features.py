"""Each feature's own rules, and that no two of its objects would get one name."""

from collections.abc import Iterator
from dataclasses import replace

from grove.plan import paths
from grove.plan.environment import Environment
from grove.plan.feature import Feature, Submission
from grove.plan.intent import Intent
from grove.plan.problems import Problem
from grove.plan.sites import Site
from grove.plan.validation.naming import is_subdomain

_ANY_INDEX = 918_273_645
"""Stands for every index. No set is that large."""
_MOST_COMPARED = 500


def check(submission: Submission, environment: Environment) -> Iterator[Problem]:
    intent, is_new = submission.intent, submission.is_new
    for feature in environment.features:
        problems = list(feature.validate(submission))
        yield from problems
        if is_new and feature.is_used_by(intent) and not any(each.fatal for each in problems):
            yield from _clashes(feature, intent)
            facts = environment.facts
            known = not facts.offline and feature.kind not in facts.unanswered
            if known and (cause := feature.why_unavailable(facts)):
                message = f"pods that need a {feature.kind.kind} will not be created: {cause}"
                yield Problem(paths.CLIQUES, message, fatal=False, external=True)


def _clashes(feature: Feature, intent: Intent) -> Iterator[Problem]:
    seen: dict[tuple[str, ...], list[tuple[str, list[str]]]] = {}
    for path, site in _sites(intent):
        for companion in feature.companions(site):
            words, kind = companion.name.split("-"), feature.kind.kind
            if not is_subdomain(name := companion.name.replace(str(_ANY_INDEX), "0")):
                yield Problem(path, f"the name of its {kind} {name} is too long; shorten it")
            alike = seen.setdefault(tuple("" if w.isdigit() else w for w in words), [])
            for other_path, other in alike[:_MOST_COMPARED]:
                if common := _common_name(words, other):
                    # One that takes a higher index may never come about.
                    firsts = {
                        "-".join(each).replace(str(_ANY_INDEX), "0") for each in (words, other)
                    }
                    message = f"its {kind} {common} is also one of {other_path}; rename either"
                    yield Problem(path, message, fatal=len(firsts) == 1)
                    break
            alike.append((path, words))


def _common_name(one: list[str], other: list[str]) -> str | None:
    words = []
    for pair in zip(one, other, strict=True):
        fixed = set(pair) - {str(_ANY_INDEX)}
        if len(fixed) > 1:
            return None
        words.append(fixed.pop() if fixed else "0")
    return "-".join(words)


def _sites(intent: Intent) -> Iterator[tuple[str, Site]]:
    replica, group_of = Site(intent, replica=_ANY_INDEX), intent.template.groups_by_member()
    wholes = [(paths.TEMPLATE, Site(intent))]
    wholes += ((path, replace(replica, group=each)) for path, each in paths.groups(intent.template))
    for path, clique in paths.cliques(intent.template):
        group = group_of.get(clique.name)
        index = _ANY_INDEX if group else None
        wholes.append((path, replace(replica, group=group, group_replica=index, clique=clique)))
    return ((path, each) for path, whole in wholes for each in (whole, whole.at(_ANY_INDEX)))
