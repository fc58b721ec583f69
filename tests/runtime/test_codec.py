import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.api.core import Pod
from grove.runtime import errors
from grove.runtime.codec import Bookmark, Codec, LineFramer, decode, encode
from grove.runtime.objects import Key, is_newer


@given(st.lists(st.binary(max_size=8).map(lambda b: b.replace(b"x", b"\n") + b"\n"[: len(b) % 2])))
def test_lines_are_the_same_however_the_stream_is_cut(chunks):
    framer = LineFramer()

    lines = [line for chunk in chunks for line in framer.feed(chunk)]

    *complete, _unterminated = b"".join(chunks).split(b"\n")
    assert lines == [line for line in complete if line]


def test_json_is_spelt_as_go_spells_it():
    assert encode({"b": "a&b<é>", "a": 0.5}) == '{"a":0.5,"b":"a\\u0026b\\u003cé\\u003e"}'.encode()


def test_values_too_deep_to_parse_become_null_and_their_neighbours_survive():
    deep = b"[" * 5000 + b'"]\\"["' + b"]" * 5000

    decoded = decode(b'{"before":"[[","deep":' + deep + b',"after":[1]}')

    assert (decoded["before"], decoded["after"]) == ("[[", [1])
    assert json.dumps(decoded["deep"]).strip("[]") == "null"


@pytest.mark.parametrize(
    ("version", "than", "newer"),
    [
        ("10", "9", True),
        ("9", "10", False),
        ("7", "7", False),
        ("1" + "0" * 30, "9" * 30, True),
        ("b", "a", False),
        ("1", "", False),
    ],
)
def test_versions_order_as_integers_or_not_at_all(version, than, newer):
    assert is_newer(version, than) == newer


def event(type_, **obj):
    return json.dumps({"type": type_, "object": obj}).encode()


def test_an_object_that_does_not_fit_is_skipped_and_named():
    good = {"metadata": {"name": "good"}}
    bad = {"metadata": {"name": "bad", "resourceVersion": "5"}, "spec": {"hostname": []}}
    page = json.dumps({"metadata": {"resourceVersion": "9"}, "items": [bad, good]}).encode()

    assert [pod.metadata.name for pod in Codec(Pod).page(page).items] == ["good"]
    assert Codec(Pod).event(event("MODIFIED", **bad)) == Bookmark("5", unreadable=Key("", "bad"))


def test_an_object_that_is_too_deep_stops_neither_a_list_nor_a_watch():
    deep = {"metadata": {"name": "deep", "resourceVersion": "5"}, "spec": {"affinity": "DEEP"}}
    items = [{"metadata": {"name": "before"}}, deep, {"metadata": {"name": "after"}}]
    page = json.dumps({"metadata": {"resourceVersion": "9"}, "items": items}).encode()
    value = b'{"a":' * 9000 + b"1" + b"}" * 9000

    listed = Codec(Pod).page(page.replace(b'"DEEP"', value)).items
    watched = Codec(Pod).event(event("ADDED", **deep).replace(b'"DEEP"', value)).object

    assert [pod.metadata.name for pod in listed] == ["before", "deep", "after"]
    assert watched.metadata == listed[1].metadata


def test_a_pod_is_read_without_the_fields_that_do_not_fit():
    spec, status = {"hostname": "w-3", "tolerations": 1}, {"phase": "Running", "conditions": [{}]}
    codec = Codec(Pod, optional_fields=("spec", "status"))

    pod = codec.event(
        event("ADDED", metadata={"name": "p", "resourceVersion": "5"}, spec=spec, status=status)
    ).object

    assert (pod.index, pod.status.phase, pod.status.conditions) == (3, "Running", ())


def test_an_answer_that_does_not_fit_names_the_object_and_the_field():
    with pytest.raises(errors.Unreadable, match=r"bad cannot be read: spec\.hostname"):
        Codec(Pod).object(b'{"metadata": {"name": "bad"}, "spec": {"hostname": []}}')


def test_a_bookmark_only_advances_and_an_error_event_is_raised():
    assert Codec(Pod).event(event("BOOKMARK", metadata={"resourceVersion": "7"})) == Bookmark("7")
    with pytest.raises(errors.Expired, match="too old"):
        Codec(Pod).event(event("ERROR", kind="Status", code=410, message="too old"))


@pytest.mark.parametrize("answer", [b"<html>", b"[]", b"{}", b'{"type":"ADDED"}', b'{"items":3}'])
def test_an_answer_that_is_not_from_kubernetes_is_a_failed_request(answer):
    for read in (Codec(Pod).event, Codec(Pod).page, Codec(Pod).object):
        with pytest.raises(errors.TransportError):
            read(answer)


@pytest.mark.parametrize(
    ("code", "status", "kind", "uncertain"),
    [
        (404, {}, errors.NotFound, False),
        (409, {"reason": "AlreadyExists"}, errors.AlreadyExists, False),
        (409, {"reason": "Conflict"}, errors.Conflict, False),
        (
            504,
            {"details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}},
            errors.Expired,
            True,
        ),
        (500, {}, errors.ApiError, True),
        (503, {}, errors.ApiError, True),
        (503, {"message": "apiserver is shutting down"}, errors.NotProcessed, False),
    ],
)
def test_failures_are_told_apart(code, status, kind, uncertain):
    error = errors.from_response(code, json.dumps({"kind": "Status", **status}).encode())

    assert (type(error), error.may_have_committed) == (kind, uncertain)


def test_a_failure_need_not_be_json():
    assert str(errors.from_response(429, b"Too many\nrequests")) == "HTTP 429: Too many requests"
