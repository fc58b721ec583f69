"""Validates topology constraints, and the ClusterTopologyBindings that they refer to."""

from collections.abc import Container, Iterator, Mapping

from grove.api import labels
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate
from grove.api.topology import DEFAULT_BINDING, BindingSpec, Pack, TopologyConstraint
from grove.plan.core import fields
from grove.plan.core.conditions import abridged
from grove.plan.core.fields import FieldError, TemplateLevel, repeats, unchanged, unchecked
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment, Schedulers
from grove.plan.model.lost_levels import required_anywhere
from grove.plan.model.topology import binding_of, constraints_of, domains_of, named_binding

_FIELD = "topologyConstraint"


def check_constraints(
    accepted: AcceptedTemplate, previous: AcceptedTemplate | None, environment: Environment
) -> Iterator[FieldError]:
    """Checks a set's constraints. The binding is consulted only for what is new to the set."""
    template = accepted.template
    yield from _shapes(template)
    yield from _across_schedulers(accepted)
    if name := binding_of(template):
        conflicts = list(_name_conflicts(template))
        yield from conflicts
        bound = previous.template if previous and binding_of(previous.template) == name else None
        pairs = fields.counterparts(bound, template) if bound else ()
        changed = {path for path, old, new in pairs if _replaces_required(old, new)}
        paths = {f"{path}.{_FIELD}" for path in fields.added_or_moved(bound, template) | changed}
        fresh = {path: c for path, c in constraints_of(template) if path in paths}
        if fresh and not conflicts:
            problems = _in_this_cluster(template, fresh, name, environment)
            yield from (problem._replace(external=True) for problem in problems)


def old_spellings(written: SetTemplate) -> Iterator[FieldError]:
    for path, constraint in constraints_of(written):
        if domain := constraint.pack_domain:
            message = f"is deprecated; write pack: {{required: {domain}}}"
            yield FieldError(f"{path}.packDomain", message, fatal=False)


def _shapes(template: SetTemplate) -> Iterator[FieldError]:
    """Repeats the CRD's rules, which only an API server can run."""
    for path, constraint in constraints_of(template):
        if constraint.pack in (None, Pack()):
            message = "say where to pack the pods, with required or preferred"
            yield FieldError(f"{path}.pack", message)
        if constraint.pack_domain:  # Defaulting has rewritten it, unless both were given.
            yield FieldError(f"{path}.packDomain", "is the old name of pack.required; remove it")


def _across_schedulers(accepted: AcceptedTemplate) -> Iterator[FieldError]:
    subsets = accepted.by_scheduler.values()
    own = {path for subset in subsets for path in subset.topology_constraints()}
    cause = "covers cliques of several schedulers, each of which chooses a domain of its own"
    for path, constraint in constraints_of(accepted.template) if len(subsets) > 1 else ():
        if path in own:
            continue
        if constraint.domains.required:
            yield FieldError(path, f"{cause}; put it on the cliques, or make it preferred")
        else:
            yield FieldError(path, f"{cause}, if it can place by topology at all", fatal=False)


def constraint_change(
    path: str, old: TemplateLevel, new: TemplateLevel, lost: Container[str]
) -> Iterator[FieldError]:
    """A constraint is immutable, since placed pods cannot move, unless it requires a lost level."""
    if (_pack(old).required or "") not in lost:
        yield from unchanged(f"{path}.{_FIELD}", _describe(old), _describe(new))


def _replaces_required(old: TemplateLevel, new: TemplateLevel) -> bool:
    """Whether a constraint names another level in place of one that it required."""
    before, after = _pack(old), _pack(new)
    added = {after.required, after.preferred} - {before.required, before.preferred, None}
    return bool(before.required and added)


def binding_change(old: SetTemplate, new: SetTemplate) -> Iterator[FieldError]:
    """A set keeps its binding. One that has used the default without naming it may name another."""
    if (name := binding_of(old)) and not binding_of(new):
        message = f"its binding cannot be changed from {name} to none"
        advice = f"keep a {_FIELD} on some clique or group, or create a new set"
        yield FieldError(fields.TEMPLATE, f"{message}; {advice}")
    elif named_binding(old):
        yield from unchanged(_name_path(new), name, binding_of(new))


def _describe(part: TemplateLevel) -> str:
    pack = _pack(part).manifest()
    return " and ".join(f"{strength} {domain}" for strength, domain in pack.items()) or "none"


def _pack(part: TemplateLevel) -> Pack:
    return part.topology_constraint.domains if part.topology_constraint else Pack()


def _name_path(template: SetTemplate) -> str:
    path, _ = min(constraints_of(template), key=lambda entry: not entry[1].topology_name)
    return f"{path}.topologyName"


def _name_conflicts(template: SetTemplate) -> Iterator[FieldError]:
    """A name passes from a set to its groups and cliques, and from a group to its members."""
    first, group_of = named_binding(template), template.groups_by_member()
    for path, part in fields.levels(template):
        if first is None or part.topology_constraint is None:
            continue
        group = group_of.get(part.name) if isinstance(part, CliqueTemplate) else None
        chain = (level.topology_constraint for level in (part, group, template) if level)
        name = next(filter(None, (c.topology_name for c in chain if c)), None)
        field = f"{path}.{_FIELD}.topologyName"
        if name is None and first != DEFAULT_BINDING:
            yield FieldError(field, f"is not inherited from a sibling or a child; add {first!r}")
        elif part.topology_constraint.topology_name not in (None, "", first):
            message = f"{name!r} differs from {first!r} at {_name_path(template)}"
            yield FieldError(field, f"{message}; a set has one binding, so use the same")


def _in_this_cluster(
    template: SetTemplate,
    fresh: Mapping[str, TopologyConstraint],
    name: str,
    environment: Environment,
) -> Iterator[FieldError]:
    """`fresh` are the constraints to check, by path."""
    binding = environment.bindings.get(name)
    if not environment.topology.enabled:
        message = "needs topologyAwareScheduling.enabled in the operator's configuration"
        yield from (FieldError(path, message) for path in fresh)
    elif binding is not None:
        problems = list(_unknown_domains(fresh, name, binding))
        yield from problems or _nesting(template, fresh, [level.domain for level in binding.levels])
    elif environment.cluster_info.offline:
        yield unchecked(_name_path(template), f"whether binding {name!r} has these domains")
    else:
        others = ", ".join(sorted(environment.bindings))
        advice = f"create it, or name one of: {others}" if others else "create it"
        default = "" if named_binding(template) else ", which is the default"
        message = f"there is no ClusterTopologyBinding {name!r}{default}; {advice}"
        yield FieldError(_name_path(template), message)


def _unknown_domains(
    constraints: Mapping[str, TopologyConstraint], name: str, binding: BindingSpec
) -> Iterator[FieldError]:
    known = ", ".join(level.domain for level in binding.levels)
    for path, constraint in constraints.items():
        for strength, domain in constraint.domains.manifest().items():
            if binding.key_of(domain) is None:
                message = f"binding {name!r} has no level {domain!r}; it has: {known}"
                yield FieldError(f"{path}.pack.{strength}", message)


def _nesting(
    template: SetTemplate, fresh: Container[str], order: list[str]
) -> Iterator[FieldError]:
    def narrower(one: str | None, other: str | None) -> bool:
        # The binding may have lost a level that an older constraint uses.
        return one in order and other in order and order.index(one) > order.index(other)

    for path, part in fields.levels(template):
        pack, is_fresh = _pack(part), f"{path}.{_FIELD}" in fresh
        if is_fresh and narrower(pack.required, pack.preferred):
            message = f"{pack.preferred!r} is broader than required {pack.required!r}, and ignored"
            yield FieldError(f"{path}.{_FIELD}.pack.preferred", message, fatal=False)
        for child_path, child in _children(template, part):
            if not (is_fresh or f"{child_path}.{_FIELD}" in fresh):
                continue
            inner = _pack(child)
            for field, mine, theirs in (
                (_FIELD, pack.required, inner.required),
                (f"{_FIELD}.pack.preferred", pack.preferred, inner.preferred),
            ):
                if narrower(mine, theirs):
                    message = f"{mine!r} is narrower than {theirs!r} at {child_path}, inside it"
                    yield FieldError(f"{path}.{field}", f"{message}; swap them, or remove one")


def _children(template: SetTemplate, part: TemplateLevel) -> list[tuple[str, TemplateLevel]]:
    if isinstance(part, GroupTemplate):
        return [(p, c) for p, c in fields.cliques(template) if c.name in part.clique_names]
    return fields.levels(template)[1:] if part is template else []


def check_binding(spec: BindingSpec, schedulers: Schedulers) -> Iterator[FieldError]:
    yield from level_problems(spec)
    formats = {n: f for n, f in schedulers.topology_formats.items() if n in schedulers.enabled}
    listed = [
        (f"spec.schedulerTopologyBindings[{i}].schedulerName", entry.scheduler_name)
        for i, entry in enumerate(spec.scheduler_topology_bindings)
    ]
    yield from repeats(listed)
    for path, name in listed:
        if name not in formats:
            flaw = "has no topology object" if name in schedulers.enabled else "is not enabled"
            yield FieldError(path, f"{name!r} {flaw}; remove the entry")
    for name, format_ in formats.items():
        if name not in spec.references and (refusal := format_.flaw_of(spec.keys)):
            yield FieldError("spec.levels", f"will not reach {name}: {refusal}", fatal=False)


def level_problems(spec: BindingSpec) -> Iterator[FieldError]:
    levels = [(f"spec.levels[{i}]", level) for i, level in enumerate(spec.levels)]
    yield from repeats((f"{path}.domain", level.domain) for path, level in levels)
    yield from repeats((f"{path}.key", level.key) for path, level in levels)


def refusals(old: BindingSpec, new: BindingSpec | None, users: Mapping[str, SetTemplate]) -> str:
    """Why an edit or deletion of a binding must be refused, or nothing. See `consequences`."""
    lost = {level.domain for level in old.levels if not (new and new.key_of(level.domain))}
    needs = {name: lost & required_anywhere(template) for name, template in users.items()}
    if not (names := sorted(name for name, levels in needs.items() if levels)):
        return ""
    levels = ", ".join(sorted(set[str]().union(*needs.values())))
    return (
        f"level {levels} is required by PodCliqueSet {abridged(names)}, whose new pods would stay "
        "gated; delete those sets first, or annotate the binding with "
        f"{labels.ALLOW_LEVEL_REMOVAL}=true"
    )


def consequences(
    old: BindingSpec, new: BindingSpec | None, users: Mapping[str, SetTemplate]
) -> Iterator[str]:
    """Warns about an edit or deletion of a binding. `users` are the sets that use it, by name."""
    affected: dict[str, list[str]] = {}
    for name, template in sorted(users.items()):
        if effect := _effect(old, new, template):
            affected.setdefault(effect, []).append(name)
    yield from (
        f"{effect}, for PodCliqueSet {abridged(names)}" for effect, names in affected.items()
    )


def _effect(old: BindingSpec, new: BindingSpec | None, template: SetTemplate) -> str | None:
    used, required = domains_of(template), required_anywhere(template)
    before = [level.domain for level in old.levels if level.domain in used]
    if lost := [domain for domain in before if new is None or new.key_of(domain) is None]:
        if needed := [domain for domain in lost if domain in required]:
            return f"new pods that require {', '.join(needed)} will stay gated"
        return f"new pods will no longer be packed by {', '.join(lost)}"
    if new is None:
        return None
    if moved := [domain for domain in before if new.key_of(domain) != old.key_of(domain)]:
        return f"new pods will be packed by another node label for {', '.join(moved)}"
    if before != [level.domain for level in new.levels if level.domain in before]:
        return "the new order may put a broad constraint inside a narrow one"
    return None
