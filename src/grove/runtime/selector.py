"""Label and field selectors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self


class _Requirement(NamedTuple):
    text: str
    key: str
    values: frozenset[str | None]
    """None stands for a missing key."""
    negated: bool = False


@dataclass(frozen=True)
class Selector:
    """Selects objects that have all of `equalities`. Each method returns a narrower selector.

    The API server allows only `equal` and `not_equal` in a field selector.
    """

    equalities: Mapping[str, str] = field(default_factory=dict)
    _requirements: tuple[_Requirement, ...] = ()

    def equal(self, pairs: Mapping[str, str]) -> Self:
        return replace(self, equalities={**self.equalities, **pairs})

    def not_equal(self, key: str, value: str) -> Self:
        return self._add(_Requirement(f"{key}!={value}", key, frozenset([value]), negated=True))

    def one_of(self, key: str, values: Iterable[object]) -> Self:
        texts = [str(value) for value in values]
        return self._add(_Requirement(f"{key} in ({','.join(texts)})", key, frozenset(texts)))

    def exists(self, key: str) -> Self:
        return self._add(_Requirement(key, key, frozenset([None]), negated=True))

    def does_not_exist(self, key: str) -> Self:
        return self._add(_Requirement(f"!{key}", key, frozenset([None])))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.equalities.items() <= labels.items() and all(
            (labels.get(term.key) in term.values) != term.negated for term in self._requirements
        )

    def __str__(self) -> str:
        equalities = [f"{key}={value}" for key, value in self.equalities.items()]
        return ",".join(equalities + [term.text for term in self._requirements])

    def _add(self, requirement: _Requirement) -> Self:
        return replace(self, _requirements=(*self._requirements, requirement))


MATCH_ALL = Selector()


def named(name: str) -> Selector:
    """Return the field selector for the object with this name."""
    return Selector({"metadata.name": name})
