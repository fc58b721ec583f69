"""Scalar values of the Kubernetes API: timestamps, durations, quantities and text for users."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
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


_MAX_INT32 = 2**31 - 1
_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_DURATION_TERM = re.compile(f"({_NUMBER})({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(f"[-+]?(?:0|(?:{_DURATION_TERM.pattern}){{1,16}})")

_MULTIPLIERS = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(f"([-+]?{_NUMBER})(?:[eE]([-+]?[0-9]{{1,3}})|({'|'.join(_MULTIPLIERS)}))")


def parse_duration(text: str) -> timedelta:
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{text!r} is not a duration; write one such as 90s, 15m or 1h30m")
    total = sum(Fraction(n) * _NANOSECONDS[unit] for n, unit in _DURATION_TERM.findall(text))
    if total >= 2**63:
        raise ValueError(f"{text!r} is longer than the longest duration, about 292 years")
    # Round up, so that a positive duration stays positive.
    duration = timedelta(microseconds=-(-total // 1000))
    return -duration if text.startswith("-") else duration


def parse_quantity(value: str | float) -> Fraction:
    match = _QUANTITY.fullmatch(str(value).strip(" "))
    if match is None:
        raise ValueError(f"{value!r} is not a quantity; write one such as 2, 500m or 16Gi")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _MULTIPLIERS[suffix])


def share_of(amount: int | str, total: int) -> Fraction:
    """A number itself, or the part of `total` that a percentage such as `25%` stands for."""
    if isinstance(amount, int):
        return Fraction(amount)
    if not re.fullmatch("[0-9]{1,10}%", amount):
        raise ValueError(f"{amount!r} is not a percentage; write one such as 25%, or a bare number")
    return Fraction(int(amount[:-1]) * total, 100)


def why_no_share(amount: int | str) -> str | None:
    """What keeps a value from being a count or a percentage of at most 100."""
    if isinstance(amount, int):
        if amount < 0:
            return f"must be at least 0, not {amount}"
        return f"must be at most {_MAX_INT32}" if amount > _MAX_INT32 else None
    if amount.isascii() and amount.isdigit():
        return f"{amount!r} is text; remove the quotes for a number, or add % for a percentage"
    try:
        return f"{amount} is more than all; use at most 100%" if share_of(amount, 1) > 1 else None
    except ValueError as error:
        return str(error)


def printable(text: str) -> str:
    """Replace control characters, which could steer a terminal or break an HTTP header."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " for char in text)
