import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.api.core import Builtin
from grove.runtime import errors
from grove.runtime.codec import Codec, PageReader

METADATA = {"resourceVersion": "7", "continue": "more"}
SPECS = {
    "plain": {"replicas": 1},
    "an item's opening in a list": {"templates": [{"metadata": {}}, {"metadata": {}}]},
    "an item's opening in text": {"note": '},{"metadata":{"name":"x"}}],"items":['},
    "a list in an item": {"items": [{"metadata": {"name": "inner"}}] * 2},
    "unreadable": "not a mapping",
}


def listing(specs, custom=False):
    """The server sorts the keys of custom resources, so their items come before the metadata."""
    head = {"apiVersion": "v1", "kind": "Thing"} if custom else {}
    items = [head | {"metadata": {"name": f"n{n}"}, "spec": each} for n, each in enumerate(specs)]
    page = {"kind": "ThingList", "metadata": METADATA, "items": items}
    return json.dumps(page, sort_keys=custom, separators=(",", ":")).encode()


def read(data, chunk_bytes, codec):
    reader = PageReader(codec, batch_bytes=150)
    for start in range(0, len(data), chunk_bytes):
        reader.feed(data[start : start + chunk_bytes])
    return reader.finish()


@given(st.lists(st.sampled_from(list(SPECS)), max_size=12), st.booleans(), st.integers(1, 400))
def test_a_page_is_the_same_however_it_is_cut_and_whatever_its_items_hold(kinds, custom, size):
    data, codec = listing([SPECS[each] for each in kinds], custom), Codec(Builtin)

    page = read(data, size, codec)

    assert page == codec.page(data)
    readable = [f"n{n}" for n, kind in enumerate(kinds) if kind != "unreadable"]
    assert [each.metadata.name for each in page.items] == readable


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize("first", SPECS)
def test_items_are_decoded_as_they_arrive(custom, first):
    class Measuring(Codec):
        def page(self, data):
            self.left_for_the_end = len(data)
            return super().page(data)

    data, codec = listing([SPECS[first]] * 3 + [SPECS["plain"]] * 200, custom), Measuring(Builtin)

    assert len(read(data, 100, codec).items) == (200 if first == "unreadable" else 203)
    assert codec.left_for_the_end < len(data) / 20


@pytest.mark.parametrize(
    "data",
    [listing([SPECS["plain"]] * 20)[:-2], b"<html>Log in</html>" * 50, b""],
    ids=["cut short", "a login page", "empty"],
)
def test_what_is_not_a_whole_list_is_a_failed_request(data):
    with pytest.raises(errors.TransportError, match="not one of a Kubernetes API server"):
        read(data, 50, Codec(Builtin))
