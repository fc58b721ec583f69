"""A PodCliqueSet as the cache holds it."""

from typing import Any

from pydantic import model_validator

from grove.api.base import Manifest
from grove.api.podcliqueset import PodCliqueSet
from grove.plan.core.fields import FieldError
from grove.plan.validation import size


class StoredSet(PodCliqueSet):
    """A spec that is past the limits on size is not kept, so that it costs no memory or time."""

    excesses: list[FieldError] = []  # noqa: RUF012 (pydantic copies it.)
    """The limits that it is past. Its template is then empty."""

    @model_validator(mode="before")
    @classmethod
    def _without_excess(cls, raw: Any) -> Any:
        spec = raw.get("spec") if isinstance(raw, dict) else None
        if not isinstance(spec, dict) or not (excesses := list(size.of_spec(spec))):
            return raw
        emptied: Manifest = {"template": {"cliques": []}, "restartedAt": {}}
        return raw | {"spec": spec | emptied, "excesses": excesses}
