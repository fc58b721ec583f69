import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.plan.core.indices import Indices, parse_indices

NUMBERS = st.sets(st.integers(0, 12))


@given(NUMBERS, NUMBERS, st.integers(0, 15))
def test_indices_behave_like_a_set_of_numbers(numbers, others, size):
    indices = Indices.of(numbers)
    free = (number for number in itertools.count() if number not in numbers)
    resized = itertools.islice(itertools.chain(sorted(numbers), free), size)

    assert list(indices) == [n for n in range(15) if n in indices] == sorted(numbers)
    assert indices.resized(size) == Indices.of(resized)
    assert indices.first_not_in(Indices.of(others)) == min(numbers - others, default=None)
    assert parse_indices(str(indices)) == indices


def test_runs_are_written_short():
    assert str(Indices.of([0, 1, 2, 5])) == "0-2,5"


@pytest.mark.parametrize("text", ["x", "1,", "-1", "0-999999", "1-2-3", "\N{SUPERSCRIPT TWO}"])
def test_a_damaged_record_is_not_read(text):
    assert parse_indices(text) is None
