"""From the name that a user typed to a set, or else to what they may have meant."""

import asyncio
import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta
from grove.cli import CommandError
from grove.cli.cluster import EVERYTHING, Feed, Forbidden, Needs, Session
from grove.runtime.selector import MATCH_ALL, Selector, named

_SHORT_NAMES = {
    kinds.SET: "pcs",
    kinds.GANG: "pg",
    kinds.GROUP: "pcsg",
    kinds.CLIQUE: "pclq",
    kinds.POD: "po",
}
_PARTS = [kind for kind in _SHORT_NAMES if kind != kinds.SET]
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_MOST_LISTED = 5


class Part(NamedTuple):
    """An object that was made from a set."""

    kind: Kind
    metadata: ObjectMeta

    @property
    def set_name(self) -> str:
        return self.metadata.labels[labels.PART_OF]


def parse(typed: str) -> tuple[Kind | None, str]:
    """NAME, or KIND/NAME in any of kubectl's spellings."""
    prefix, slash, name = typed.rpartition("/")
    for kind, short in _SHORT_NAMES.items():
        if prefix.partition(".")[0].lower() in (short, kind.plural, kind.kind.lower()):
            return kind, name
    if slash:
        advice = "write NAME or pcs/NAME, and give a namespace with -n"
        raise CommandError(f"{prefix!r} is not a kind that Grove makes; {advice}")
    return None, name


async def open_feed(session: Session, name: str | None, needs: Needs = EVERYTHING) -> Feed:
    """It is empty if there is no such set."""
    if session.namespace and not _NAME.fullmatch(session.namespace):
        raise CommandError(await no_namespace(session) or f"{session.where} cannot exist")
    feed = Feed(session, name, needs)
    if name is None or (_NAME.fullmatch(name) and len(name) <= 63):
        try:
            await feed.fill()
        except Forbidden as error:
            near = _nearest(session.namespace, {session.usual_namespace} - {session.namespace})
            advice = near or "ask for that right" + ("" if session.namespace else ", or use -n")
            raise CommandError(await no_namespace(session) or f"{error}; {advice}") from error
    return feed


async def find_set(session: Session, typed: str, needs: Needs = EVERYTHING) -> Feed:
    """With -A, it may hold several of the name."""
    kind, name = parse(typed)
    if kind in (None, kinds.SET):
        feed = await open_feed(session, name, needs)
        if any(feed.sets):
            return feed
    if part := await _find_part(session, kind, name):
        whose = f"part of a set; did you mean {part.set_name!r}?"
        raise CommandError(f"{name!r} is a {part.kind.kind}, and {whose}")
    raise await _not_found(session, kinds.SET.kind, name, [])


async def find_one_set(session: Session, typed: str) -> Feed:
    return _settle(session, await find_set(session, typed))


async def find_anything(session: Session, typed: str) -> tuple[Feed, Part | None]:
    """A set, or a part with its set."""
    kind, name = parse(typed)
    if kind in (None, kinds.SET) and any((feed := await open_feed(session, name)).sets):
        return _settle(session, feed), None
    if part := await _find_part(session, kind, name):
        session.namespace = part.metadata.namespace
        return await find_set(session, part.set_name), part
    await open_feed(session, "none")  # A right that is missing must not pass for a wrong name.
    among = _PARTS if kind is None else [each for each in _PARTS if each == kind]
    raise await _not_found(session, (kind or kinds.SET).kind, name, among)


def _settle(session: Session, feed: Feed) -> Feed:
    (first, *others) = sorted(pcs.metadata.namespace for pcs in feed.sets)
    if others:
        places = listed([first, *others])
        raise CommandError(f"there are sets of this name in {places}; choose one with -n")
    session.namespace = first
    return feed


async def _find_part(session: Session, kind: Kind | None, name: str) -> Part | None:
    wanted = [each for each in _PARTS if kind in (None, each)] if _NAME.fullmatch(name) else []
    found = await _parts(session, wanted, Selector(labels.MANAGED), named(name))
    if len({each.metadata.namespace for each in found}) > 1:
        raise CommandError(f"several namespaces have {name!r}; choose one with -n")
    return next((each for each in found if labels.PART_OF in each.metadata.labels), None)


async def _parts(
    session: Session, among: list[Kind], selector: Selector, fields: Selector
) -> list[Part]:
    lists = await asyncio.gather(
        *(session.glance(k, Builtin, None, session.namespace, selector, fields) for k in among)
    )
    pairs = zip(among, lists, strict=True)
    return [Part(kind, each.metadata) for kind, found in pairs for each in found or ()]


async def sets_elsewhere(session: Session) -> list[ObjectMeta]:
    everywhere = await session.glance(kinds.SET, Builtin, None) or ()
    return [each.metadata for each in everywhere if each.metadata.namespace != session.namespace]


async def no_namespace(session: Session) -> str | None:
    """None if it exists, or if the user may not know."""
    found = await session.glance(kinds.NAMESPACE, Builtin, None) if session.namespace else None
    names = {each.metadata.name for each in found or ()}
    if found is None or session.namespace in names:
        return None
    near = _nearest(session.namespace, names)
    return f"there is no {session.where}" + (f"; {near}" if near else "")


async def _not_found(session: Session, noun: str, name: str, among: list[Kind]) -> CommandError:
    if absent := await no_namespace(session):
        return CommandError(absent)
    sets = await session.glance(kinds.SET, Builtin, None, session.namespace) or ()
    here, elsewhere = sorted(each.metadata.name for each in sets), await sets_elsewhere(session)
    candidates = list(here)
    for each in (each for each in here if name.startswith(f"{each}-")):
        candidates += (
            p.metadata.name
            for p in await _parts(session, among, Selector(labels.of_set(each)), MATCH_ALL)
        )
    advice = _nearest(name, candidates)
    homes = sorted({each.namespace for each in elsewhere if each.name == name})
    far = {each.name: each.namespace for each in elsewhere}
    if homes and noun == kinds.SET.kind:
        advice = f"did you mean -n {listed(homes, ' or -n ')}?"
    elif not advice and (near := difflib.get_close_matches(name[:253], far, n=1)):
        advice = f"did you mean {near[0]!r}, with -n {far[near[0]]}?"
    elif not advice and here:
        advice = f"its sets are {listed(here)}"
    missing = f"there is no {noun} {name!r} in {session.where}"
    return CommandError(f"{missing}; {advice}" if advice else missing)


def _nearest(typed: str, candidates: Iterable[str]) -> str:
    near = difflib.get_close_matches(typed.lower()[:253], sorted(candidates), n=1)
    return f"did you mean {near[0]!r}?" if near else ""


def choose_from(typed: str, candidates: list[str]) -> str:
    return _nearest(typed, candidates) or f"it has {listed(candidates)}"


def listed(names: list[str], joint: str = ", ") -> str:
    more = len(names) - _MOST_LISTED
    return joint.join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
