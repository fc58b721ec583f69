"""The runtime's plain values: kinds, objects, keys and the priorities of keys."""

from collections.abc import Mapping
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

Json = dict[str, Any]


class Resource(Protocol):
    """Where the API server serves a kind."""

    @property
    def api_version(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def plural(self) -> str: ...


class ApiResource(NamedTuple):
    api_version: str
    kind: str
    plural: str


class Metadata(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, str]: ...


class Object(Protocol):
    @property
    def metadata(self) -> Metadata: ...


class Key(NamedTuple):
    """Names an object within its kind. Cluster-scoped objects have an empty namespace."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def key_of(obj: Object) -> Key:
    return Key(obj.metadata.namespace, obj.metadata.name)


def is_newer(version: str, than: str) -> bool:
    """Order two resource versions of one kind. Only decimal ones have an order."""
    return version.isdecimal() and than.isdecimal() and (len(version), version) > (len(than), than)


class Priority(IntEnum):
    BULK = -200
    LOW = -100
    NORMAL = 0
    HIGH = 100


current_priority = ContextVar("priority", default=Priority.NORMAL)
"""The priority of the running task's writes. A controller sets it for each reconcile."""
