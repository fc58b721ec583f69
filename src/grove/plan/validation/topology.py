"""Topology constraints: their binding, their domains, how they nest, and that they stay."""

from collections.abc import Iterator

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate
from grove.api.topology import DEFAULT_BINDING, BindingSpec, Pack
from grove.plan import paths
from grove.plan.environment import Environment
from grove.plan.intent import Intent
from grove.plan.paths import Level
from grove.plan.problems import Problem, unchanged, unchecked
from grove.plan.topology.constraints import binding_of, constraints_of, named_binding

_FIELD = "topologyConstraint"


def check(intent: Intent, previous: Intent | None, environment: Environment) -> Iterator[Problem]:
    """An edit is judged by the binding only if it gives the set one."""
    template = intent.template
    yield from _shapes(template)
    yield from _across_schedulers(intent)
    if previous is not None:
        yield from _changes(previous.template, template)
    if name := binding_of(template):
        conflicts = list(_name_conflicts(template))
        yield from conflicts
        if not conflicts and (previous is None or binding_of(previous.template) != name):
            problems = _in_this_cluster(template, name, environment)
            yield from (problem._replace(external=True) for problem in problems)


def old_spellings(written: SetTemplate) -> Iterator[Problem]:
    for path, constraint in constraints_of(written):
        if domain := constraint.pack_domain:
            message = f"is deprecated; write pack: {{required: {domain}}}"
            yield Problem(f"{path}.packDomain", message, fatal=False)


def _shapes(template: SetTemplate) -> Iterator[Problem]:
    """The CRD has these rules too, but only an API server can run them there."""
    for path, constraint in constraints_of(template):
        if constraint.pack in (None, Pack()):
            yield Problem(f"{path}.pack", "say where to pack the pods, with required or preferred")
        if constraint.pack_domain:  # Defaulting has taken any that stood alone.
            yield Problem(f"{path}.packDomain", "is the old name of pack.required; remove it")


def _across_schedulers(intent: Intent) -> Iterator[Problem]:
    own = {path for share in intent.shares.values() for path in share.topology_constraints()}
    cause = "covers cliques of several schedulers, each of which chooses a domain of its own"
    for path, constraint in constraints_of(intent.template) if len(intent.shares) > 1 else ():
        if path in own:
            continue
        if constraint.domains.required:
            yield Problem(path, f"{cause}; put it on the cliques, or make it preferred")
        else:
            yield Problem(path, f"{cause}, if it can place by topology at all", fatal=False)


def _changes(old: SetTemplate, new: SetTemplate) -> Iterator[Problem]:
    """Placed pods cannot follow a change. A set that never named a binding may still do so."""
    for path, before, after in paths.counterparts(old, new):
        yield from unchanged(f"{path}.{_FIELD}", _describe(before), _describe(after))
    if (name := named_binding(old)) and binding_of(new):
        yield from unchanged(_name_path(new), name, binding_of(new))


def _describe(part: Level) -> str:
    pack = _pack(part).manifest()
    return " and ".join(f"{strength} {domain}" for strength, domain in pack.items()) or "none"


def _pack(part: Level) -> Pack:
    return part.topology_constraint.domains if part.topology_constraint else Pack()


def _name_path(template: SetTemplate) -> str:
    path, _ = min(constraints_of(template), key=lambda entry: not entry[1].topology_name)
    return f"{path}.topologyName"


def _name_conflicts(template: SetTemplate) -> Iterator[Problem]:
    """A name passes from a set to its groups and cliques, and from a group to its members."""
    first, group_of = named_binding(template), template.groups_by_member()
    for path, part in paths.levels(template):
        if first is None or part.topology_constraint is None:
            continue
        group = group_of.get(part.name) if isinstance(part, CliqueTemplate) else None
        chain = (each.topology_constraint for each in (part, group, template) if each)
        name = next(filter(None, (each.topology_name for each in chain if each)), None)
        field = f"{path}.{_FIELD}.topologyName"
        if name is None and first != DEFAULT_BINDING:
            yield Problem(field, f"is not inherited from a sibling or a child; add {first!r}")
        elif part.topology_constraint.topology_name not in (None, "", first):
            advice = "a set has one binding, so use the same"
            yield Problem(
                field, f"{name!r} differs from {first!r} at {_name_path(template)}; {advice}"
            )


def _in_this_cluster(
    template: SetTemplate, name: str, environment: Environment
) -> Iterator[Problem]:
    binding = environment.bindings.get(name)
    if not environment.topology.enabled:
        message = "needs topologyAwareScheduling.enabled in the operator's configuration"
        yield from (Problem(path, message) for path, _ in constraints_of(template))
    elif binding is not None:
        problems = list(_unknown_domains(template, name, binding))
        yield from problems or _nesting(template, [level.domain for level in binding.levels])
    elif environment.facts.offline:
        yield unchecked(_name_path(template), f"whether binding {name!r} has these domains")
    else:
        others = ", ".join(sorted(environment.bindings))
        advice = f"create it, or name one of: {others}" if others else "create it"
        default = "" if named_binding(template) else ", which is the default"
        yield Problem(
            _name_path(template), f"there is no ClusterTopologyBinding {name!r}{default}; {advice}"
        )


def _unknown_domains(template: SetTemplate, name: str, binding: BindingSpec) -> Iterator[Problem]:
    known = ", ".join(level.domain for level in binding.levels)
    for path, constraint in constraints_of(template):
        for strength, domain in constraint.domains.manifest().items():
            if binding.key_of(domain) is None:
                message = f"binding {name!r} has no level {domain!r}; it has: {known}"
                yield Problem(f"{path}.pack.{strength}", message)


def _nesting(template: SetTemplate, order: list[str]) -> Iterator[Problem]:
    def narrower(one: str | None, other: str | None) -> bool:
        return bool(one and other and order.index(one) > order.index(other))

    for path, part in paths.levels(template):
        pack = _pack(part)
        if narrower(pack.required, pack.preferred):
            message = f"{pack.preferred!r} is broader than required {pack.required!r}, and ignored"
            yield Problem(f"{path}.{_FIELD}.pack.preferred", message, fatal=False)
        for child_path, child in _children(template, part):
            inner = _pack(child)
            for field, mine, theirs in (
                (_FIELD, pack.required, inner.required),
                (f"{_FIELD}.pack.preferred", pack.preferred, inner.preferred),
            ):
                if narrower(mine, theirs):
                    message = f"{mine!r} is narrower than {theirs!r} at {child_path}, inside it"
                    yield Problem(f"{path}.{field}", f"{message}; swap them, or remove one")


def _children(template: SetTemplate, part: Level) -> list[tuple[str, Level]]:
    if isinstance(part, GroupTemplate):
        return [(p, each) for p, each in paths.cliques(template) if each.name in part.clique_names]
    return paths.levels(template)[1:] if part is template else []
