"""A pod is outdated only if the content of its template changed."""

import pytest

from grove.api import kinds
from grove.plan.model import revisions
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.simulation import Simulation
from tests.support.views import accepted_template_of, created


def hashes(manifest, history=()):
    return revisions.describe(accepted_template_of(manifest), history)


def main(**container):
    return pod_spec(container=container)


def volume(**source):
    return pod_spec(volumes=[{"name": "v", **source}])


def history_after(first, *later):
    """Every revision that the set's reconcile writes, newest first, even if it is pruned again."""
    sim = Simulation(first).run("set")
    for manifest in later:
        sim.apply(manifest).run("set")
    return list(created(sim.writes, kinds.REVISION).values())[::-1]


def image(tag, replicas=1):
    return pcs(clique("w", replicas, podSpec=pod_spec(f"model:{tag}")))


def pruned(history, in_use=()):
    return [write.target.name for write in revisions.prune(history, set(in_use).__contains__)]


X, Y = {"name": "x"}, {"name": "y"}
MEMORY = {"resource": "limits.memory"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (main(resources={"limits": {"cpu": 0.5}}), main(resources={"limits": {"cpu": "500m"}})),
        (volume(emptyDir={"sizeLimit": "1Gi"}), volume(emptyDir={"sizeLimit": "1024Mi"})),
        (main(), main(resources={}, args=[], workingDir="", tty=False, lifecycle=None)),
        (main(), main(resources={"limits": {}})),
        (main(env=[X]), main(env=[X | {"value": ""}])),
        (main(ports=[{"containerPort": 1}]), main(ports=[{"containerPort": 1, "protocol": "TCP"}])),
        (
            main(env=[X | {"valueFrom": {"resourceFieldRef": MEMORY}}]),
            main(env=[X | {"valueFrom": {"resourceFieldRef": MEMORY | {"divisor": "0"}}}]),
        ),
        (pod_spec(), pod_spec(restartPolicy="Always", terminationGracePeriodSeconds=30)),
        (pod_spec(volumes=[X, Y]), pod_spec(volumes=[Y, X])),
    ],
)
def test_spellings_of_one_pod_spec_have_one_hash(one, other):
    a, b = (hashes(pcs(clique("w", podSpec=spec))) for spec in (one, other))

    assert (a.pod_template_hashes, a.generation_hash) == (b.pod_template_hashes, b.generation_hash)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pod_spec("model:1"), pod_spec("model:2")),
        (main(env=[X, Y]), main(env=[Y, X])),
        (main(env=[X | {"value": "1000m"}]), main(env=[X | {"value": "1"}])),
        (main(args=["a"]), main(args=["a", ""])),
        (pod_spec(initContainers=[X, Y]), pod_spec(initContainers=[Y, X])),
        (main(securityContext={}), main(securityContext={"runAsUser": 0})),
        (pod_spec(), pod_spec(automountServiceAccountToken=False)),
        (pod_spec(), pod_spec(terminationGracePeriodSeconds=0)),
        (pod_spec(), pod_spec(nodeSelector={"gpu": ""})),
        (pod_spec(), pod_spec(priorityClassName="high")),
        (volume(), volume(emptyDir={})),
        (main(resources={}), main(resources={"limits": {"nvidia.com/gpu": 0}})),
    ],
)
def test_different_meanings_have_different_hashes(one, other):
    a, b = (hashes(pcs(clique("w", podSpec=spec))) for spec in (one, other))

    assert a.pod_template_hashes != b.pod_template_hashes
    assert a.generation_hash != b.generation_hash


def test_labels_annotations_and_an_inherited_priority_are_part_of_a_pod():
    variants = [
        pcs(clique("w")),
        pcs(clique("w", labels={"a": "b"})),
        pcs(clique("w", annotations={"a": "b"})),
        pcs(clique("w"), priorityClassName="high"),
    ]

    assert len({hashes(variant).generation_hash for variant in variants}) == 4


def test_the_sizes_of_components_order_and_timing_are_not():
    one = pcs(clique("a"), clique("b"), groups=[group("g", "b")])
    other = pcs(
        clique("b"), clique("a", 3), groups=[group("g", "b", replicas=2)], terminationDelay="1s"
    )

    assert hashes(one).generation_hash == hashes(other).generation_hash


def test_known_content_keeps_its_name_however_that_name_was_made():
    stored = hashes(pcs(clique("a"), clique("b"))).model_copy(
        update={"pod_template_hashes": {"a": "old-a", "b": "old-b"}, "generation_hash": "old"}
    )

    resized = hashes(pcs(clique("a", 2, minAvailable=1), clique("b")), [stored])
    edited = hashes(pcs(clique("a"), clique("b", podSpec=pod_spec("model:2"))), [stored])

    assert (resized.pod_template_hashes, resized.generation_hash) == (
        stored.pod_template_hashes,
        "old",
    )
    assert edited.pod_template_hashes["a"] == "old-a"
    assert edited.pod_template_hashes["b"] != "old-b"


def test_only_a_change_is_recorded_and_as_it_was_written():
    history = history_after(image(1), image(1), image(2))

    assert [each.metadata.name for each in history] == ["app-rev-2", "app-rev-1"]
    assert history[0].data.template == accepted_template_of(image(2)).template


def test_a_predecessors_revisions_are_not_history_but_their_names_are_taken():
    sim = Simulation(image(1)).run("set")

    sim.remove(kinds.SET, "app").add(kinds.SET, image(1)).run("set")

    assert sim.names(kinds.REVISION) == ["app-rev-1", "app-rev-2"]
    history = revisions.history_of(sim.pcs.metadata, sim.all(kinds.REVISION))
    assert [each.metadata.name for each in history] == ["app-rev-2"]


def test_resizing_and_reverting_do_not_fill_the_history():
    history = history_after(image(1), image(2), image(2, replicas=5), image(1))

    assert pruned(history) == ["app-rev-2", "app-rev-1"]


def test_old_revisions_go_unless_a_pod_uses_them():
    history = history_after(*map(image, range(revisions.HISTORY_LIMIT + 3)))

    assert pruned(history) == ["app-rev-2", "app-rev-1"]
    assert pruned(history, history[-1].data.pod_template_hashes.values()) == ["app-rev-2"]
