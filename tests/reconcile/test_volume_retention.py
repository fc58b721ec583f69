"""`persistentVolumeClaimRetentionPolicy`: which claims go, and above all which do not."""

import random

import pytest

from grove.api import kinds, labels
from grove.plan.reconcile.effects import Get, List
from tests.support.manifests import cached, clique, pcs, volume_claim
from tests.support.simulation import Simulation
from tests.support.views import environment
from tests.support.volumes import CLAIM, DELETE, claims, model, mounted, rest, web

SCALED = {"whenScaled": "Delete"}


def marked(sim):
    found = (claim.metadata for claim in sim.all(CLAIM))
    return sorted(each.name for each in found if labels.DELETE_WITH_SET in each.annotations)


def recreate(sim, manifest):
    return Simulation(manifest, harness=sim.harness)


@pytest.mark.parametrize("policy", [{}, SCALED])
def test_no_claim_goes_with_its_set_and_a_smaller_successor_deletes_none(policy):
    sim = Simulation(web(**policy)).settle()
    before, first = claims(sim), mounted(sim)["app-0-web-0"]

    sim.delete(kinds.SET, "app").settle()
    assert sim.pods() == {}
    sim = rest(recreate(sim, web(1, **policy)))

    assert claims(sim) == before
    assert mounted(sim) == {"app-0-web-0": first}


def test_when_deleted_takes_all_claims_and_also_those_that_a_scale_in_left():
    sim = Simulation(web()).settle()
    rest(sim.scale(kinds.CLIQUE, "app-0-web", 1))
    rest(sim.apply(web(whenDeleted="Delete")))
    assert len(claims(sim)) == 3

    assert claims(sim.delete(kinds.SET, "app").settle()) == {}


def test_going_back_to_retain_saves_the_claims():
    sim = Simulation(web(**DELETE)).settle()
    pods, before = sim.uids(), claims(sim)
    assert marked(sim) == sorted(before)

    sim.apply(web()).settle()
    assert sim.replaced_since(pods) == []
    rest(sim.scale(kinds.CLIQUE, "app-0-web", 1))

    assert claims(sim.delete(kinds.SET, "app").settle()) == before


def test_going_back_to_retain_counts_even_if_the_set_is_deleted_at_once():
    def roles(policy):
        return pcs(clique("a", **cached(**policy)), clique("b", **cached(**DELETE)))

    sim = Simulation(roles(DELETE)).settle()

    sim.apply(roles({})).delete(kinds.SET, "app").restart().settle()

    assert (sim.names(kinds.SET), sim.names(CLAIM)) == ([], ["cache-app-0-a-0"])


def test_only_a_set_that_deletes_claims_needs_the_operator_to_go():
    sim = Simulation(web(**SCALED)).settle()
    assert not sim.pcs.metadata.finalizers
    assert sim.apply(web(**DELETE)).settle().pcs.metadata.finalizers
    assert not sim.apply(web()).settle().pcs.metadata.finalizers


def test_a_deleted_set_takes_more_claims_than_one_reconcile_may_write():
    sim = Simulation(web(70, **DELETE)).settle()
    assert claims(sim.delete(kinds.SET, "app").settle()) == {}


def test_a_deleted_set_waits_for_the_list_of_claims():
    sim = Simulation(web(**DELETE)).settle()
    sim.environment = environment(unanswered={CLAIM})
    assert sim.delete(kinds.SET, "app").settle().names(kinds.SET) == ["app"]

    sim.environment = environment()
    assert (sim.settle().names(kinds.SET), claims(sim)) == ([], {})


@pytest.mark.parametrize("is_over", [False, True])
def test_a_deletion_that_orphans_takes_no_claim_even_if_it_was_not_seen(is_over):
    sim = Simulation(web(**DELETE)).settle()
    before = claims(sim)
    if is_over:
        for name in sim.names(kinds.REVISION):
            sim.patch(kinds.REVISION, name, {"metadata": {"ownerReferences": None}})
    else:
        finalizers = [labels.CLAIMS_FINALIZER, "orphan"]
        sim.patch(kinds.SET, "app", {"metadata": {"finalizers": finalizers}})

    sim.delete(kinds.SET, "app").settle()

    assert claims(sim) == before
    assert all(labels.CLAIMS_FINALIZER not in s.metadata.finalizers for s in sim.all(kinds.SET))


@pytest.mark.parametrize(
    ("manifest", "kind", "name"),
    [(web(2, **SCALED), kinds.CLIQUE, "app-0-web"), (model(policy=SCALED), kinds.GROUP, "app-0-g")],
)
def test_a_component_that_is_made_again_deletes_no_claim_of_its_predecessor(manifest, kind, name):
    sim = rest(Simulation(manifest).settle().scale(kind, name, 3))
    before = claims(sim)

    rest(sim.delete(kind, name))

    assert len(mounted(sim)) < len(before)
    assert claims(sim) == before


def test_a_role_that_returns_at_its_first_size_deletes_no_claim():
    both = pcs(clique("a"), clique("b", **cached(**SCALED)))
    sim = rest(Simulation(both).settle().scale(kinds.CLIQUE, "app-0-b", 3))
    before = claims(sim)

    rest(rest(sim.apply(pcs(clique("a")))).apply(both))

    assert claims(sim) == before


def test_an_edit_may_both_choose_delete_and_scale_in():
    sim = Simulation(web()).settle()
    sim.stops = lambda pod: False
    sim.apply(web(1, **SCALED)).settle().stops = lambda pod: True
    assert rest(sim).names(CLAIM) == ["cache-app-0-web-0"]


@pytest.mark.parametrize(
    ("manifest", "kind", "name", "left"),
    [
        (web(**SCALED), kinds.CLIQUE, "app-0-web", 1),
        (model(policy=SCALED), kinds.CLIQUE, "app-0-g-1-w", 5),
        (model(policy=SCALED), kinds.GROUP, "app-0-g", 3),
        (model(policy=SCALED, replicas=2), kinds.SET, "app", 6),
    ],
)
def test_when_scaled_takes_a_claim_once_its_pod_has_stopped(manifest, kind, name, left):
    sim = Simulation(manifest).settle()
    before = claims(sim)

    sim.stops = lambda pod: False
    assert claims(sim.scale(kind, name, 1).settle()) == before
    sim.stops = lambda pod: True
    rest(sim)

    assert len(claims(sim)) == len(mounted(sim)) == left
    assert claims(sim).items() < before.items()


def test_when_scaled_spares_what_an_earlier_scale_in_retained():
    sim = Simulation(web()).settle()
    rest(sim.scale(kinds.CLIQUE, "app-0-web", 2))
    rest(sim.apply(web(**SCALED)))

    rest(sim.scale(kinds.CLIQUE, "app-0-web", 1))

    assert sim.names(CLAIM) == ["cache-app-0-web-0", "cache-app-0-web-2"]


def test_an_edit_to_retain_counts_before_it_is_accepted():
    sim = Simulation(web(**SCALED)).settle()
    invalid = web()
    invalid["spec"]["template"]["cliques"] *= 2

    sim.apply(invalid).settle().scale(kinds.CLIQUE, "app-0-web", 1).settle()
    assert (len(sim.pods()), len(claims(sim))) == (1, 3)

    assert len(claims(sim.apply(web(**SCALED)).settle())) == 1


def test_the_claims_of_a_removed_role_stay_for_its_return_and_go_with_the_set():
    both = pcs(clique("a"), clique("b", 2, **cached(**DELETE)))
    sim = Simulation(both).settle()
    before = mounted(sim)

    assert list(rest(sim.apply(pcs(clique("a")))).pods()) == ["app-0-a-0"]
    assert mounted(rest(sim.apply(both))) == before

    rest(sim.apply(pcs(clique("a"))))
    assert claims(sim.delete(kinds.SET, "app").settle()) == {}


def test_a_claim_that_its_user_made_is_used_and_never_changed():
    sim = Simulation(web(2, **DELETE)).add(CLAIM, volume_claim("cache-app-0-web-1")).settle()
    copied = {"labels": sim.get(CLAIM, "cache-app-0-web-0").metadata.labels}
    sim.add(CLAIM, volume_claim("backup-cache-app-0-web-0", metadata=copied))
    theirs = {name: m for name, m in sim.manifests(CLAIM).items() if name != "cache-app-0-web-0"}
    assert len(mounted(rest(sim))) == 2

    rest(sim.scale(kinds.CLIQUE, "app-0-web", 0)).delete(kinds.SET, "app").settle()

    assert sim.manifests(CLAIM) == theirs


def test_a_claim_that_something_else_controls_is_left_alone():
    sim = Simulation(web(1, **SCALED)).settle()
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "a", "controller": True}
    sim.patch(CLAIM, "cache-app-0-web-0", {"metadata": {"ownerReferences": [owner]}})
    before = sim.manifests(CLAIM)

    rest(sim.apply(web(0, **DELETE)))

    assert sim.manifests(CLAIM) == before


def test_a_set_neither_uses_nor_deletes_the_claim_of_another_whose_name_collides():
    first = Simulation(pcs(clique("w", **cached(volume_claim("a"))), name="b-c")).settle()
    before = first.manifests(CLAIM)

    manifest = pcs(clique("w", **cached(volume_claim("a-b"), **DELETE)), name="c")
    second = recreate(first, manifest).settle()

    assert second.gated() == ["c-0-w-0"]
    assert "a-b-c-0-w-0 is no longer that of PodClique b-c-0-w of set b-c" in second.progress()
    second.scale(kinds.SET, "c", 0).settle().delete(kinds.SET, "c").settle()
    assert first.manifests(CLAIM) == before


def test_a_new_set_does_not_use_a_claim_that_is_going_with_its_namesake():
    sim, name = Simulation(web(1, **DELETE)).settle(), "cache-app-0-web-0"
    before = claims(sim)
    sim.patch(CLAIM, name, {"metadata": {"finalizers": ["kubernetes.io/pvc-protection"]}})

    sim = recreate(sim.delete(kinds.SET, "app").settle(), web(1, **DELETE)).settle()
    assert sim.progress().endswith(f"{name}, which is being deleted, is gone and made again")

    assert claims(rest(sim.remove(CLAIM, name)))[name] != before[name]


def test_a_restored_set_takes_its_claims_back_and_deletes_none():
    source = Simulation(web(**DELETE)).settle()
    sim = Simulation(web(2, **DELETE))
    for claim in source.manifests(CLAIM).values():
        kept = {key: claim["metadata"][key] for key in ("name", "labels", "annotations")}
        kept["annotations"] = {labels.DELETE_WHEN_SCALED: "the UID before the restore"}
        sim.add(CLAIM, claim | {"metadata": kept})
    before = claims(sim)

    assert claims(rest(sim)) == before
    assert marked(sim) == sorted(before)


@pytest.mark.parametrize("seed", range(6))
def test_any_order_and_crashes_release_no_pod_early_and_delete_no_claim_in_use(seed):
    chance, sim = random.Random(seed), Simulation(model(policy=DELETE, replicas=2))

    def check(_):
        running = [pod for pod in sim.all(kinds.POD) if not pod.gated]
        names = [pod.spec.volumes[0].claim_name for pod in running]
        assert len(set(names)) == len(names)
        assert set(names) <= set(sim.names(CLAIM))

    def shuffle():
        while sim.round(chance=chance):
            if chance.random() < 0.2:
                sim.restart()
        rest(sim)

    sim.after_write = check
    shuffle()
    before = mounted(sim)
    sim.apply(model("2", policy=DELETE, replicas=2)).scale(kinds.GROUP, "app-1-g", 1)
    shuffle()

    assert mounted(sim).items() < before.items()
    assert len(claims(sim)) == len(mounted(sim)) == 9


def seen_only_by(effect_type, kind, sim, change):
    """The view lacks `change` until a reconcile reads that kind from the API server."""
    perform, pending = sim.harness._perform, [change]

    def reading(effect, *rest, **options):
        if isinstance(effect, effect_type) and effect.kind == kind and pending:
            pending.pop()()
        return perform(effect, *rest, **options)

    sim.harness._perform = reading


def test_going_back_to_retain_counts_even_if_the_scale_in_after_it_is_seen_first():
    sim = Simulation(web(**DELETE)).settle()
    before = claims(sim)
    seen_only_by(Get, kinds.SET, sim, lambda: sim.apply(web()))

    rest(sim.scale(kinds.CLIQUE, "app-0-web", 1))

    assert claims(sim) == before


def test_a_claim_whose_creation_went_unanswered_goes_with_its_set():
    sim = Simulation(web(**DELETE)).settle()
    unseen = sim.manifest(CLAIM, "cache-app-0-web-2")
    sim.remove(CLAIM, "cache-app-0-web-2")
    seen_only_by(List, CLAIM, sim, lambda: sim.add(CLAIM, unseen))
    sim.harness.writes.clear()

    sim.delete(kinds.SET, "app").settle()

    deleted = [write.target.name for write in sim.writes if write.kind == CLAIM]
    assert (deleted, claims(sim)) == ([f"cache-app-0-web-{index}" for index in range(3)], {})
