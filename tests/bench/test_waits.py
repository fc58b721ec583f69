import pytest

from hack.bench.scale.waits import Span, Wait, divide


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        pytest.param([(16, 19), (11, 13)], Wait(1, 5, 3, 1), id="in a row"),
        pytest.param([(11, 15), (12, 13), (14, 17)], Wait(1, 6, 0, 3), id="overlapping"),
        pytest.param([(8, 12), (14, 15), (21, 22)], Wait(4, 1, 0, 5), id="of other probes"),
        pytest.param([(18, 25), (19, 23)], Wait(8, 2, 0, 0), id="logged after the probe's end"),
        pytest.param([], Wait(10, 0, 0, 0), id="none"),
    ],
)
def test_each_moment_of_a_probe_counts_once(requests, expected):
    assert divide(Span(10, 20), [Span(*each) for each in requests]) == expected
