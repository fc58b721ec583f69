"""Go durations and Kubernetes quantities."""

import re
from datetime import timedelta
from fractions import Fraction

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
