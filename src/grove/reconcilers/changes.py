"""Which changes deserve a pass, and how soon."""

from typing import Protocol

from grove.api.core import Builtin, Pod
from grove.api.meta import Object, Status
from grove.plan.core import incarnations

GATHER = 0.1
"""Seconds to let related changes arrive, so that they cost one pass and one status write."""


class Reported(Object, Protocol):
    """An object whose status is Grove's to write."""

    @property
    def status(self) -> Status: ...


def edited(old: Object, new: Object) -> bool:
    """Whether anything but the status of a custom resource changed."""
    a, b = old.metadata, new.metadata
    return (
        a.generation != b.generation
        or a.annotations != b.annotations
        or a.finalizers != b.finalizers
        or relinked(old, new)
    )


def relinked(old: Object, new: Object) -> bool:
    """Whether an object's place in its set, and so that of its children, may have changed."""
    a, b = old.metadata, new.metadata
    return (
        a.labels != b.labels
        or a.owner_references != b.owner_references
        or a.terminating != b.terminating
    )


def reborn(old: Object, new: Object) -> bool:
    return incarnations.of(old) != incarnations.of(new)


def builtin_edited(old: Builtin, new: Builtin) -> bool:
    return old.spec != new.spec or edited(old, new)


def pod_changed(old: Pod, new: Pod) -> bool:
    """The view holds only what decisions read, so any other change costs no pass."""
    return old.status != new.status or old.spec != new.spec or edited(old, new)
