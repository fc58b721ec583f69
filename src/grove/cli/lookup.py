"""Finds the set for a name that a user types, suggests a near name, or completes the name."""

import asyncio
import difflib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import typer

from grove.api import kinds, labels
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import PodCliqueSet
from grove.api.topology import BindingSpec, ClusterTopologyBinding
from grove.cli import CommandError
from grove.cli.cluster import ALL_OBJECTS, Forbidden, ListOptions, Session, SetInformers, run
from grove.cli.flags import Completable, Target
from grove.insight.history import components_of
from grove.plan.core.conditions import abridged
from grove.plan.core.pod_specs import containers_of
from grove.runtime.api import MATCH_ALL, Selector, named
from grove.runtime.credentials import Credentials
from grove.runtime.errors import CredentialsError

_SHORT_NAMES = {
    kinds.SET: "pcs",
    kinds.GANG: "pg",
    kinds.GROUP: "pcsg",
    kinds.CLIQUE: "pclq",
    kinds.POD: "po",
}
_CHILD_KINDS = [kind for kind in _SHORT_NAMES if kind != kinds.SET]
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")

_COMPLETION_SECONDS = 3


class Child(NamedTuple):
    """A gang, group, clique or pod of a set."""

    kind: Kind
    metadata: ObjectMeta

    @property
    def set_name(self) -> str:
        return self.metadata.labels[labels.PART_OF]


def parse(typed: str) -> tuple[Kind | None, str]:
    """Splits NAME or KIND/NAME, in any of kubectl's spellings, into a kind and a name."""
    prefix, slash, name = typed.rpartition("/")
    for kind, short in _SHORT_NAMES.items():
        if prefix.partition(".")[0].lower() in (short, kind.plural, kind.kind.lower()):
            return kind, name
    if slash:
        advice = "write NAME or pcs/NAME, and give a namespace with -n"
        raise CommandError(f"{prefix!r} is not a kind that Grove makes; {advice}")
    return None, name


async def list_sets(
    session: Session, name: str | None, options: ListOptions = ALL_OBJECTS
) -> SetInformers:
    """Lists the objects of the named set, or of all. It finds none if there is no such set."""
    if session.namespace and not _NAME.fullmatch(session.namespace):
        raise CommandError(await no_namespace(session) or f"{session.where} cannot exist")
    informers = SetInformers(session, name, options)
    if name is None or (_NAME.fullmatch(name) and len(name) <= 63):
        try:
            await informers.fill()
        except Forbidden as error:
            near = did_you_mean(
                session.namespace, {session.context_namespace} - {session.namespace}
            )
            advice = near or "ask for that right" + ("" if session.namespace else ", or use -n")
            raise CommandError(await no_namespace(session) or f"{error}; {advice}") from error
    return informers


async def find_set(
    session: Session, typed: str, options: ListOptions = ALL_OBJECTS
) -> SetInformers:
    """Returns the informers of a set that must exist. With -A, several may have that name."""
    kind, name = parse(typed)
    if kind in (None, kinds.SET):
        informers = await list_sets(session, name, options)
        if any(informers.sets):
            return informers
    if child := await _find_child(session, kind, name):
        whose = f"part of a set; did you mean {child.set_name!r}?"
        raise CommandError(f"{name!r} is a {child.kind.kind}, and {whose}")
    raise await _not_found(session, kinds.SET.kind, name, [])


async def find_one_set(
    session: Session, typed: str, options: ListOptions = ALL_OBJECTS
) -> SetInformers:
    return _narrow_namespace(session, await find_set(session, typed, options))


async def find_set_or_child(
    session: Session, typed: str, options: ListOptions = ALL_OBJECTS
) -> tuple[SetInformers, Child | None]:
    """Returns the informers of the named set, or of the named child's set with that child.

    A pod is also found by its hostname.
    """
    kind, name = parse(typed)
    if kind in (None, kinds.SET):
        informers = await list_sets(session, name, options)
        if any(informers.sets):
            return _narrow_namespace(session, informers), None
    if child := await _find_child(session, kind, name):
        session.namespace = child.metadata.namespace
        return await find_set(session, child.set_name, options), child
    await list_sets(session, "none", options)  # Report a missing permission, not a wrong name.
    among = _CHILD_KINDS if kind is None else [known for known in _CHILD_KINDS if known == kind]
    raise await _not_found(session, (kind or kinds.SET).kind, name, among)


def _narrow_namespace(session: Session, informers: SetInformers) -> SetInformers:
    """Narrows the session to the set's namespace, or fails if several namespaces have the name."""
    (first, *others) = sorted(pcs.metadata.namespace for pcs in informers.sets)
    if others:
        places = abridged([first, *others])
        raise CommandError(f"there are sets of this name in {places}; choose one with -n")
    session.namespace = first
    return informers


async def _find_child(session: Session, kind: Kind | None, name: str) -> Child | None:
    wanted = [k for k in _CHILD_KINDS if kind in (None, k)] if _NAME.fullmatch(name) else []
    found = await _list_children(session, wanted, Selector(labels.MANAGED), named(name))
    clique, _, index = name.rpartition("-")
    if not found and kinds.POD in wanted and labels.parse_index(index) is not None:
        own = Selector(labels.MANAGED).equal({labels.CLIQUE: clique, labels.POD_INDEX: index})
        found = await _list_children(session, [kinds.POD], own, MATCH_ALL)
        found.sort(key=lambda pod: pod.metadata.creation_timestamp, reverse=True)
    if len({child.metadata.namespace for child in found}) > 1:
        raise CommandError(f"several namespaces have {name!r}; choose one with -n")
    return next((child for child in found if labels.PART_OF in child.metadata.labels), None)


async def _list_children(
    session: Session, among: list[Kind], selector: Selector, fields: Selector
) -> list[Child]:
    lists = await asyncio.gather(
        *(session.try_list(k, Builtin, None, session.namespace, selector, fields) for k in among)
    )
    pairs = zip(among, lists, strict=True)
    return [Child(kind, obj.metadata) for kind, found in pairs for obj in found or ()]


async def bindings(session: Session) -> dict[str, BindingSpec] | None:
    """The ClusterTopologyBindings by name, or None if the user may not list them."""
    found = await session.try_list(kinds.BINDING, ClusterTopologyBinding, None)
    return None if found is None else {binding.metadata.name: binding.spec for binding in found}


async def sets_elsewhere(session: Session) -> list[ObjectMeta]:
    everywhere = await session.try_list(kinds.SET, Builtin, None) or ()
    return [pcs.metadata for pcs in everywhere if pcs.metadata.namespace != session.namespace]


async def no_namespace(session: Session) -> str | None:
    """Says that the namespace is missing. Returns None if it exists or the user may not know."""
    found = await session.try_list(kinds.NAMESPACE, Builtin, None) if session.namespace else None
    names = {namespace.metadata.name for namespace in found or ()}
    if found is None or session.namespace in names:
        return None
    near = did_you_mean(session.namespace, names)
    return f"there is no {session.where}" + (f"; {near}" if near else "")


async def _not_found(session: Session, noun: str, name: str, among: list[Kind]) -> CommandError:
    if absent := await no_namespace(session):
        return CommandError(absent)
    sets = await session.try_list(kinds.SET, Builtin, None, session.namespace) or ()
    here, elsewhere = sorted(pcs.metadata.name for pcs in sets), await sets_elsewhere(session)
    candidates = list(here)
    for owner in (owner for owner in here if name.startswith(f"{owner}-")):
        candidates += (
            p.metadata.name
            for p in await _list_children(session, among, Selector(labels.of_set(owner)), MATCH_ALL)
        )
    advice = did_you_mean(name, candidates)
    namespaces = sorted({other.namespace for other in elsewhere if other.name == name})
    namespace_of = {other.name: other.namespace for other in elsewhere}
    if namespaces and noun == kinds.SET.kind:
        advice = f"did you mean -n {abridged(namespaces, separator=' or -n ')}?"
    elif not advice and (near := difflib.get_close_matches(name[:253], namespace_of, n=1)):
        advice = f"did you mean {near[0]!r}, with -n {namespace_of[near[0]]}?"
    elif not advice and here:
        advice = f"its sets are {abridged(here)}"
    missing = f"there is no {noun} {name!r} in {session.where}"
    return CommandError(f"{missing}; {advice}" if advice else missing)


def did_you_mean(typed: str, candidates: Iterable[str]) -> str:
    near = difflib.get_close_matches(typed.lower()[:253], sorted(candidates), n=1)
    return f"did you mean {near[0]!r}?" if near else ""


def suggest(typed: str, candidates: list[str]) -> str:
    return did_you_mean(typed, candidates) or f"it has {abridged(candidates)}"


def _containers_of(pcs: PodCliqueSet) -> list[str]:
    specs = (clique.spec.pod_spec for clique in pcs.spec.template.cliques)
    return [container.get("name", "") for spec in specs for container in containers_of(spec)]


def completions(what: Completable, context: typer.Context) -> list[str]:
    """Returns the names of one sort for a shell. After any error, none."""
    given = context.params
    kubeconfig = Path(given["kubeconfig"]) if given.get("kubeconfig") else None
    everywhere = bool(given.get("all_namespaces"))
    target = Target(kubeconfig, given.get("context"), given.get("namespace"), everywhere)

    async def read(session: Session) -> list[str]:
        if what in ("components", "containers"):
            # While a flag lacks its value, the arguments are left unparsed.
            typed = given.get("name") or next(iter(context.args), "")
            fields, namespace = named(parse(typed)[1]), session.namespace
            sets = await session.try_list(kinds.SET, PodCliqueSet, None, namespace, fields=fields)
            names_in = components_of if what == "components" else _containers_of
            return [name for pcs in sets or () for name in names_in(pcs)]
        kind, namespace = (
            (kinds.SET, session.namespace) if what == "sets" else (kinds.NAMESPACE, "")
        )
        found = await session.try_list(kind, Builtin, None, namespace)
        return [obj.metadata.name for obj in found or ()]

    with suppress(CommandError, CredentialsError, TimeoutError):
        if what == "contexts":
            return Credentials.find(kubeconfig).contexts()
        return run(target, read, timeout=_COMPLETION_SECONDS)
    return []
