"""How `grove logs` splits, resumes and merges logs, without a server."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.cli.logs.lines import LONGEST_LINE, SECOND, Cursor, LogLine, Splitter, format_time
from grove.cli.logs.sources import Source
from grove.cli.logs.spool import Spool

T, NOON = b"2026-01-01T12:00:00.000000001Z ", 1767268800 * SECOND


def split(body, size):
    splitter = Splitter()
    chunks = (body[start : start + size] for start in range(0, len(body), size))
    return [line for chunk in chunks for line in splitter.feed(chunk)], splitter.unfinished()


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_lines_do_not_depend_on_where_chunks_end(size):
    body = T + b"a\r\n" + T + b"\n" + T + b"\r1%\r" + T + b"\r\r2%\n" + T + b"\xff\n" + T + b"end"

    lines, last = split(body, size)

    assert [line.text for line in lines] == [b"a", b"", b"1%", T, b"2%", b"\xff"]
    assert ({line.time for line in lines}, last) == ({NOON + 1}, (NOON + 1, b"end"))


def test_a_time_is_read_in_the_nodes_zone_and_with_any_precision():
    lines, _ = split(b"2026-01-01T20:00:00.5+08:00 a\n2026-01-01T12:00:01Z b\nno time\n", 99)

    assert lines == [(NOON + SECOND // 2, b"a"), (NOON + SECOND, b"b"), (0, b"no time")]
    assert format_time(lines[0].time) == "2026-01-01T12:00:00.500000000Z"


def test_a_very_long_line_is_split_between_characters():
    text = "€" * LONGEST_LINE

    lines, _ = split(T + text.encode() + b"\n", 100_000)

    assert "".join(line.text.decode() for line in lines) == text
    assert max(len(line.text) for line in lines) <= LONGEST_LINE


@given(
    steps=st.lists(
        st.tuples(
            st.sampled_from([0, 0, 1, -1, SECOND // 2, 3 * SECOND]),
            st.sampled_from([b"", b"a", b"ab", b"a\ra\rab"]),
        ),
        max_size=20,
    ),
    cuts=st.lists(st.integers(0, 400), max_size=6),
)
def test_however_responses_are_cut_each_line_is_passed_on_once(steps, cuts):
    log, time = [], NOON + 100
    for step, text in steps:
        log.append((time := time + step, f"{format_time(time)} ".encode() + text + b"\n"))
    cursor, passed = Cursor(), []

    for cut in [*cuts, None]:
        body = b"".join(line for at, line in log if at >= (cursor.since or 0))[:cut]
        cursor.rewind()
        lines, last = split(body, 50)
        passed += cursor.unseen(lines)
        passed += cursor.hold(last) if last and last.time else ()

    assert [*passed, *cursor.release()] == split(b"".join(line for _, line in log), 50)[0]


def test_a_merge_takes_less_memory_than_the_logs():
    sources = [Source("demo", f"p{n}", "c", f"h{n}", None, None, f"h{n}") for n in range(8)]
    spool = Spool()

    tracemalloc.start()
    try:
        for n, source in enumerate(sources):
            for time in range(n, 8000, 8):
                spool.add(source, [LogLine(time, b"x" * 10_000)])
        times = [line.time for _, line in spool.merged()]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert times == list(range(8000))
    assert peak < spool.size / 4
