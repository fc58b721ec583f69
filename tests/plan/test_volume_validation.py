"""What admission and `grove validate` say about `volumeClaimTemplates`."""

import pytest

from grove.offline.validation import validate_set
from tests.support.manifests import cached, clique, pcs, pod_spec, volume_claim
from tests.support.views import ENVIRONMENT

FIELD = "spec.template.cliques[0].spec.volumeClaimTemplates"


def problems(*claims, **fields):
    found = validate_set(pcs(clique("w", **cached(*claims), **fields)), ENVIRONMENT).problems
    return [(p.path.removeprefix(FIELD), p.message, p.fatal) for p in found]


def test_a_claim_as_kubectl_prints_it_in_a_stateful_set_is_valid():
    saved = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Pending"}}
    assert problems(volume_claim(metadata={"creationTimestamp": None}) | saved) == []


@pytest.mark.parametrize(
    ("claims", "path", "words"),
    [
        ([volume_claim() | {"metadata": {}}], "[0].metadata.name", "is required"),
        ([volume_claim("a.b")], "[0].metadata.name", "cannot name a volume"),
        ([volume_claim("a" * 64)], "[0].metadata.name", "at most 63"),
        ([volume_claim(), volume_claim()], "[1].metadata.name", "listed twice"),
        ([volume_claim(mode="RWO")], "[0].spec.accessModes", "ReadWriteOnce, ReadWriteOncePod"),
        ([volume_claim(resources={})], "[0].spec.resources.requests[storage]", "is required"),
        ([volume_claim(storageClass="a")], "[0].spec.storageClass", "'storageClassName'?"),
        (
            [volume_claim(metadata={"labels": {"a": "b c"}})],
            "[0].metadata.labels[a]",
            "label value",
        ),
        ([volume_claim(metadata={"labels": ["a"]})], "[0].metadata.labels", "must map keys"),
        ([volume_claim(f"c{n}") for n in range(33)], "", "the limit is 32"),
    ],
)
def test_a_template_from_which_no_claim_could_be_made_is_refused(claims, path, words):
    ((found, message, fatal),) = problems(*claims)
    assert (found, fatal) == (path, True)
    assert words in message


def test_a_template_that_hides_a_volume_gets_a_warning():
    ((_, message, fatal),) = problems(podSpec=pod_spec(volumes=[{"name": "cache", "emptyDir": {}}]))
    assert "takes the place of the volume 'cache'" in message
    assert not fatal
