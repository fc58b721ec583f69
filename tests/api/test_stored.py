"""What the cache holds of an object, however large or odd it is."""

import tracemalloc
from datetime import UTC, datetime

import pytest

from grove.api import labels
from grove.api.base import Compact
from grove.api.scalars import EPOCH, LATEST
from grove.plan.core.incarnations import last_recovery
from grove.plan.validation.size import StoredSet
from grove.runtime.codec import Codec, encode
from tests.support.manifests import clique, pcs, pod_spec
from tests.support.views import view

VARIABLES = [{"name": f"V{n}", "value": "v"} for n in range(16_000)]


def memory_of(build):
    """The bytes that stay allocated while its result is kept."""
    tracemalloc.start()
    try:
        kept = build()
        return tracemalloc.get_traced_memory()[0] if kept else 0
    finally:
        tracemalloc.stop()


def test_cliques_of_one_template_share_it_although_their_claims_differ():
    def stored(number):
        container = {"env": VARIABLES, "resources": {"claims": [{"name": f"c{number}"}]}}
        spec = pod_spec(container=container, resourceClaims=[{"name": f"c{number}"}])
        metadata = {"name": f"w{number}", "annotations": {"script": "x" * 200_000}}
        return view({"kind": "PodClique", "metadata": metadata, "spec": {"podSpec": spec}})

    first = stored(0)

    assert memory_of(lambda: [stored(number) for number in (1, 2, 3)]) < 100_000
    assert first.spec.pod_spec["containers"][0]["env"] == VARIABLES


def test_a_compact_object_is_what_it_was_made_from_whatever_its_text_looks_like():
    odd = {"b": '"claims":["x"]', "claims": [{"name": "]"}], "a": [2**70, 0.5, None, "é"]}

    assert list(Compact(odd).manifest().items()) == list(odd.items())
    assert Compact(odd) == Compact(dict(sorted(odd.items())))
    assert Compact(odd) != Compact(odd | {"b": ""})


def test_a_set_past_the_limits_on_size_is_held_without_its_template():
    bulky = pcs(clique("w", labels={f"l{n}": "" for n in range(50_001)}), replicas=3)

    stored = Codec(StoredSet).object(encode(bulky))

    assert (stored.spec.replicas, stored.spec.template.cliques) == (3, [])
    assert "more than 50000 fields" in str(stored.excesses[0])


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("2030-01-02T03:04:05Z", datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)),
        ("0000-01-01T00:00:00Z", EPOCH),
        ("0001-01-01T00:00:00+14:00", EPOCH),
        ("9999-12-31T23:59:59-12:00", LATEST),
        ("33715-01-01T00:00:00Z", LATEST),
    ],
)
def test_every_time_that_the_server_stores_can_be_calculated_with(text, time):
    conditions = [{"type": "Ready", "status": "True", "lastTransitionTime": text}]
    metadata = {"name": "p", "deletionTimestamp": text}

    pod = view({"kind": "Pod", "metadata": metadata, "status": {"conditions": conditions}})

    assert pod.ready_since == pod.metadata.deletion_timestamp == time


def test_a_recovery_with_an_absurd_time_is_ignored():
    record = {labels.LAST_RECOVERY: '{"incarnation": 1, "at": "9999-12-31T23:59:59Z"}'}

    assert last_recovery([view(pcs(), annotations=record)]) is None
