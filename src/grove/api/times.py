"""Timestamps that are safe to calculate with, whatever was stored."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema

EPOCH = datetime.fromtimestamp(0, UTC)
LATEST = datetime(3000, 1, 1, tzinfo=UTC)
"""Adding the longest delay that a set can cause to it does not overflow a `datetime`."""


def _clamp(value: object) -> datetime:
    year = str(value).partition("-")[0]
    return LATEST if year.isdecimal() and int(year[:20]) >= LATEST.year else EPOCH


_IN_RANGE = core_schema.datetime_schema(ge=EPOCH, le=LATEST, tz_constraint="aware")
_CLAMPED = core_schema.union_schema(
    [_IN_RANGE, core_schema.no_info_plain_validator_function(_clamp)],
    mode="left_to_right",
    serialization=core_schema.simple_ser_schema("datetime"),
)

Time = Annotated[
    datetime,
    GetPydanticSchema(lambda *_: _CLAMPED),
    WithJsonSchema({"format": "date-time", "type": "string"}),
]
"""A time from `EPOCH` to `LATEST`. The API server also stores years such as 0000 and 9999, and
those are read as the nearer of the two."""

StrictTime = Annotated[datetime, GetPydanticSchema(lambda *_: _IN_RANGE)]
"""A time in the same range, for a record that is better ignored than read with another time."""
