"""Whether a ClusterTopologyBinding is sound, and what a change to it does to sets."""

from collections.abc import Iterator, Mapping, Sequence

from grove.api.podcliqueset import SetTemplate
from grove.api.topology import BindingSpec
from grove.plan.environment import Schedulers
from grove.plan.problems import Problem, repeats
from grove.plan.topology.constraints import domains_of

_SETS_NAMED = 5


def check(spec: BindingSpec, schedulers: Schedulers) -> Iterator[Problem]:
    yield from level_problems(spec)
    formats = {n: f for n, f in schedulers.topology_formats.items() if n in schedulers.enabled}
    listed = [
        (f"spec.schedulerTopologyBindings[{i}].schedulerName", each.scheduler_name)
        for i, each in enumerate(spec.scheduler_topology_bindings)
    ]
    yield from repeats(listed)
    for path, name in listed:
        if name not in formats:
            flaw = "has no topology object" if name in schedulers.enabled else "is not enabled"
            yield Problem(path, f"{name!r} {flaw}; remove the entry")
    for name, format_ in formats.items():
        if name not in spec.references and (refusal := format_.flaw_of(spec.keys)):
            yield Problem("spec.levels", f"will not reach {name}: {refusal}", fatal=False)


def level_problems(spec: BindingSpec) -> Iterator[Problem]:
    levels = [(f"spec.levels[{i}]", level) for i, level in enumerate(spec.levels)]
    yield from repeats((f"{path}.domain", level.domain) for path, level in levels)
    yield from repeats((f"{path}.key", level.key) for path, level in levels)


def consequences(
    old: BindingSpec, new: BindingSpec | None, users: Mapping[str, SetTemplate]
) -> Iterator[str]:
    """Warnings about an edit or a deletion. `users` are the sets that refer to it, by name."""
    affected: dict[str, list[str]] = {}
    for name, template in sorted(users.items()):
        if effect := _effect(old, new, domains_of(template)):
            affected.setdefault(effect, []).append(name)
    for effect, names in affected.items():
        more = f" and {len(names) - _SETS_NAMED} more" if len(names) > _SETS_NAMED else ""
        yield f"{effect}, for PodCliqueSet {', '.join(names[:_SETS_NAMED])}{more}"


def _effect(old: BindingSpec, new: BindingSpec | None, used: Sequence[str]) -> str | None:
    before = [level.domain for level in old.levels if level.domain in used]
    if lost := [domain for domain in before if new is None or new.key_of(domain) is None]:
        return f"new pods will no longer be packed by {', '.join(lost)}"
    if new is None:
        return None
    if moved := [domain for domain in before if new.key_of(domain) != old.key_of(domain)]:
        return f"new pods will be packed by another node label for {', '.join(moved)}"
    if before != [level.domain for level in new.levels if level.domain in before]:
        return "the new order may put a broad constraint inside a narrow one"
    return None
