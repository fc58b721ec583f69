"""Building blocks of the models.

Models check types only. Limits and patterns go into the generated CRDs, where the API server
enforces them, so that an object stored under a laxer schema can still be read.
"""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

Manifest = dict[str, Any]
"""An object, or a part of one, as it travels in JSON."""


class Model(BaseModel):
    """An immutable part of a Grove kind. Field docstrings become `kubectl explain` text."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        use_attribute_docstrings=True,
    )

    def manifest(self) -> Manifest:
        return self.model_dump(mode="json", exclude_none=True)


class View:
    """Base of slotted dataclasses that keep only the fields Grove reads, so caches stay small."""

    __slots__ = ()
    __pydantic_config__ = ConfigDict(alias_generator=to_camel)


def entries_of(holder: Manifest, key: str) -> list[Manifest]:
    """The mappings in a list that no schema has checked."""
    found = holder.get(key)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def schema(**keywords: Any) -> Any:
    """Annotate a field with OpenAPI keywords; `x_kubernetes_foo` means `x-kubernetes-foo`."""
    return Field(json_schema_extra={key.replace("_", "-"): val for key, val in keywords.items()})


_T = TypeVar("_T")
_OMIT_EMPTY = Field(exclude_if=lambda value: not value)

Items = Annotated[list[_T], _OMIT_EMPTY]
Strings = Annotated[dict[str, str], _OMIT_EMPTY]
Count = Annotated[int, WithJsonSchema({"type": "integer", "format": "int32", "minimum": 0})]
Generation = Annotated[int, WithJsonSchema({"type": "integer", "format": "int64"})]
Opaque = Annotated[
    Manifest, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]
"""An embedded Kubernetes type, carried whole so that no field of any version is lost."""
