"""Whatever comes from the API server's address is understood, or is a failed request."""

import json
from collections import Counter

from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.runtime import errors
from grove.runtime.codec import Bookmark, Codec, LineFramer, PageReader
from grove.runtime.objects import is_newer
from grove.runtime.store import Store
from tests.support.fuzzing import attempts, cut_anywhere, mutated
from tests.support.manifests import pod_spec

METADATA = {"name": "a", "namespace": "b", "uid": "c", "resourceVersion": "7", "labels": {"d": "e"}}
POD = {"metadata": METADATA, "spec": pod_spec(), "status": {"phase": "Running"}}
CLIQUE = {"metadata": METADATA, "spec": {"podSpec": pod_spec()}, "status": {"replicas": 1}}
STATUS = {
    "kind": "Status",
    "code": 422,
    "reason": "Invalid",
    "message": "no",
    "details": {"causes": [{"reason": "FieldValueInvalid", "field": "spec", "message": "no"}]},
}
OBJECTS = [(Codec(Pod), POD), (Codec(PodClique), CLIQUE)]


def is_usable(error):
    texts = (cause.get(key, "") for cause in error.causes for key in ("field", "message"))
    return isinstance(error.may_have_committed, bool) and all(isinstance(t, str) for t in texts)


def test_a_damaged_event_harms_neither_the_watch_nor_the_events_around_it():
    outcomes = Counter()
    for chance in attempts(1500):
        (codec, obj), store = chance.choice(OBJECTS), Store()
        type_, content = chance.choice([("ADDED", obj), ("BOOKMARK", obj), ("ERROR", STATUS)])
        sound = json.dumps({"type": "MODIFIED", "object": obj}).encode()
        damaged = json.dumps(mutated({"type": type_, "object": content}, chance)).encode()
        if chance.random() < 0.2:
            at = chance.randrange(len(damaged))
            damaged = damaged[:at] + chance.randbytes(2).replace(b"\n", b"?") + damaged[at + 1 :]
        framer, stream = LineFramer(), b"\n".join([sound, damaged, sound, sound[:-1]])

        lines = [line for chunk in cut_anywhere(stream, chance) for line in framer.feed(chunk)]
        assert lines == [sound, damaged, sound]
        try:
            event = codec.event(damaged)
        except errors.ClientError as error:
            event = error
        outcomes[type(event)] += 1
        if isinstance(event, errors.ClientError):
            assert not isinstance(event, errors.ApiError) or is_usable(event), damaged
        elif isinstance(event, Bookmark):
            assert not is_newer(event.resource_version, event.resource_version), damaged
            store.evict(event.unreadable)
        else:
            store.watched(event.object)
            assert list(store) == [event.object]
    assert len(outcomes) >= 4, outcomes


def test_a_damaged_list_is_read_the_same_in_pieces_as_whole():
    def outcome(read):
        try:
            return read()
        except errors.TransportError as error:
            return str(error)

    for chance in attempts(500):
        codec, obj = chance.choice(OBJECTS)
        page = {"metadata": {"resourceVersion": "9"}, "items": json.loads(json.dumps([obj] * 4))}
        data = json.dumps(mutated(page, chance), separators=(",", ":")).encode()
        reader = PageReader(codec, batch_bytes=100)
        for chunk in cut_anywhere(data, chance):
            reader.feed(chunk)

        assert outcome(reader.finish) == outcome(lambda: codec.page(data)), data  # noqa: B023


def test_a_damaged_refusal_is_still_a_refusal():
    for chance in attempts(1000):
        body, code = json.dumps(mutated(STATUS, chance)).encode(), chance.choice([409, 422, 503])

        error = errors.from_response(code, body)

        assert (error.code, is_usable(error)) == (code, True), body
        assert str(error)
