from datetime import timedelta
from fractions import Fraction

import pytest

from grove.api.labels import parse_index
from grove.api.scalars import parse_duration, parse_quantity


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("90s", 90),
        ("4h0m0s", 14400),
        ("1h30m", 5400),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("250ms", 0.25),
        ("1500\N{MICRO SIGN}s", 0.0015),
        ("-1m", -60),
        ("1ns", 1e-6),
    ],
)
def test_durations_are_read_as_go_reads_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "5", "1d", "s", "1 h", "1h\n", "1e3s", "٣s", "9999999h"])
def test_what_go_refuses_is_no_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("value", "amount"),
    [
        (2, 2),
        (0.1, Fraction(1, 10)),
        ("100m", Fraction(1, 10)),
        ("1.5Gi", 3 * 2**29),
        ("1k", 1000),
        ("1e3", 1000),
        ("1E", 10**18),
        ("5n", Fraction(5, 10**9)),
    ],
)
def test_quantities_are_exact(value, amount):
    assert parse_quantity(value) == amount


@pytest.mark.parametrize("value", ["", "Gi", "1GB", "1K", "1Gi\n", "1e99999999", True])
def test_what_kubernetes_refuses_is_no_quantity(value):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(value)


@pytest.mark.parametrize("text", [None, "", "-1", "1.0", "x", "²", "9" * 5000])
def test_a_malformed_index_is_none(text):
    assert parse_index(text) is None
