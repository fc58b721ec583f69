"""What an edit adds is checked as in a new set, and what it leaves alone is not."""

import pytest

from grove.plan.validation import check_changes
from tests.support.manifests import (
    ALL,
    DISJOINT,
    EACH,
    EVERY_SCHEDULER,
    IN_ORDER,
    LPX,
    ZONE,
    binding,
    claim_template,
    clique,
    gpus,
    group,
    nvlink,
    on,
    on_lpx,
    pack,
    pcs,
    sharing,
)
from tests.support.views import ENVIRONMENT, accepted_template_of, environment, lines, verdict

A, B, C = map(clique, "abc")
C0, C1, G0 = "cliques[0]", "cliques[1]", "podCliqueScalingGroups[0]"
SCALING = {"maxReplicas": 3}
SCALED, SCALED_GROUP = clique("g", autoScalingConfig=SCALING), group("g", "a", scaleConfig=SCALING)
T, U, USER = claim_template("t"), claim_template("u"), B | sharing(("t", ALL))
CROWDED = sharing(*((f"t{n}", ALL) for n in range(33)))
RACKED = group("g", "a") | pack("rack")


def linked(name, domain, scope=None):
    return clique(name, annotations=nvlink(domain, scope), podSpec=gpus(1))


def only(*cliques, groups=()):
    names = {"childCliqueNames": list(cliques)}
    names |= {"childScalingGroupNames": list(groups)} if groups else {}
    return sharing(("t", ALL, {"filter": names}))


def inline(*templates):
    return {"resourceClaimTemplates": list(templates)}


REFUSED = [
    (pcs(A), pcs(A, clique("b", minAvailable=2)), f"{C1}.spec.minAvailable: 2 is more than"),
    (pcs(A), pcs(clique("a", minAvailable=2)), f"{C0}.spec.minAvailable: 2 is more than"),
    (pcs(A), pcs(A, groups=[group("g", "a", minAvailable=2)]), f"{G0}.minAvailable: 2 is more"),
    (pcs(A), pcs(A, linked("b", "X")), f"{C1}.annotations[grove.io/mnnvl-group]: 'X' cannot"),
    (pcs(A), pcs(A, linked("b", "x", "all")), f"{C1}.annotations[grove.io/mnnvl-scope]: 'all'"),
    (pcs(A), pcs(A, linked("b", "x" * 60)), f"{C1}.name: ComputeDomain app-0-xxx"),
    (
        pcs(linked("a", "b-x")),
        pcs(linked("b", "x", "clique"), linked("a", "b-x")),
        f"{C0}: its ComputeDomain app-0-b-x is also one of spec.template",
    ),
    (pcs(A), pcs(A, B | CROWDED), f"{C1}.resourceSharing: has 33 entries"),
    (pcs(A), pcs(A, B | sharing(("t" * 250, EACH))), f"{C1}: the name of its ResourceClaim"),
    (
        pcs(A, USER),
        pcs(A, groups=[group("b", "a") | sharing(("t", ALL))]),
        f"{G0}: its ResourceClaim app-0-b-all-t is also one that this edit removes",
    ),
    (
        pcs(A | pack("rack")),
        pcs(A | pack("rack"), B | pack("row")),
        f"{C1}.topologyConstraint.pack.required: binding 'grove-topology' has no level 'row'",
    ),
    (
        pcs(A, **pack("rack")),
        pcs(A, B | pack("zone"), **pack("rack")),
        "topologyConstraint: 'rack' is narrower than 'zone' at spec.template.cliques[1]",
    ),
    (
        pcs(A, B | pack("zone"), groups=[RACKED]),
        pcs(A, B | pack("zone"), groups=[RACKED | {"cliqueNames": ["a", "b"]}]),
        f"{G0}.topologyConstraint: 'rack' is narrower than 'zone'",
    ),
    (pcs(A, B | pack("rack")), pcs(A), "spec.template: its binding cannot be changed from grove-"),
    (
        pcs(A, clique("g-0-a")),
        pcs(A, groups=[group("g", "a")]),
        f"{C0}.name: 'g-0-a' would also name a PodClique of clique 'g-0-a', which this edit",
    ),
    (
        pcs(A, groups=[group("g", "a")]),
        pcs(A, clique("g-7-a")),
        f"{C1}.name: 'g-7-a' would also name a PodClique of clique 'a'",
    ),
    (
        pcs(clique("b-0-c"), groups=[group("a", "b-0-c")]),
        pcs(C, groups=[group("a-1-b", "c")]),
        f"{C0}.name: 'a-1-b-0-c' would also name a PodClique of clique 'b-0-c'",
    ),
    (pcs(SCALED), pcs(A, groups=[SCALED_GROUP]), f"{G0}.name: its autoscaler would share a name"),
    (pcs(A, groups=[SCALED_GROUP]), pcs(SCALED), f"{C0}.name: its autoscaler would share a name"),
    (pcs(A, USER, **inline(T)), pcs(A), "resourceClaimTemplates: 't' is still in use"),
    (pcs(A, **inline(T)), pcs(A, USER), "resourceClaimTemplates: 't' is still in use"),
    (pcs(USER), pcs(USER, **inline(T)), "resourceClaimTemplates[0].name: would take the place"),
    (
        pcs(A, B, **only("a")),
        pcs(A, B, **only("a", "b")),
        "resourceSharing[0].filter: cannot be changed for 'b'",
    ),
    (
        pcs(A, B, groups=[group("g", "a", "b") | only("a", "b")]),
        pcs(A, B, groups=[group("g", "a", "b") | only("b")]),
        f"{G0}.resourceSharing[0].filter: cannot be changed for 'a'",
    ),
    (pcs(A, B, **only("a")), pcs(B, **sharing(("t", ALL))), "resourceSharing: cannot be changed"),
]


@pytest.mark.parametrize(
    ("before", "after", "complaint"), REFUSED, ids=[c[:70] for *_, c in REFUSED]
)
def test_a_mistake_in_an_edit_is_named_at_its_path(before, after, complaint):
    (error,) = lines(verdict(after, before).errors)

    assert error.startswith(complaint)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (pcs(clique("a", minAvailable=4)), pcs(clique("a", minAvailable=3))),
        (pcs(A), pcs(A, linked("b", "x") | pack("rack"))),
        (pcs(A | pack("rack")), pcs(B | pack("host"))),
        (pcs(SCALED), pcs(A, groups=[group("g", "a")])),
        (pcs(A, **inline(U)), pcs(A, USER, **inline(T, U))),
        (pcs(A, USER, **inline(T)), pcs(A, **inline(T))),
        (pcs(A, **inline(T)), pcs(A)),
        (pcs(A, B, **only("a", "b")), pcs(A, C, **only("c", "a"))),
        (pcs(A, groups=[group("g", "a")], **only(groups="g")), pcs(A, **only("a"))),
        (
            pcs(A, B, groups=[group("g", "a") | only("a")]),
            pcs(A, B, groups=[group("g", "b") | only("b")]),
        ),
    ],
)
def test_a_sound_edit_is_accepted(before, after):
    assert verdict(after, before).errors == []


@pytest.mark.parametrize(
    ("stored", "cluster"),
    [
        (clique("a", minAvailable=2), ENVIRONMENT),
        (A | CROWDED, ENVIRONMENT),
        (A | sharing(("t" * 250, EACH)), ENVIRONMENT),
        (linked("a", "x" * 60), ENVIRONMENT),
        (linked("a", "x"), environment(mnnvl=False)),
        (A | pack("rack"), environment(topology={"enabled": False})),
        (A | pack("rack"), environment(bindings=[])),
    ],
)
def test_a_stored_clique_that_could_not_be_added_now_blocks_no_other(stored, cluster):
    assert verdict(pcs(stored, B), pcs(B), cluster).errors
    assert verdict(pcs(stored, B), pcs(stored), cluster).errors == []


def test_a_level_that_the_binding_has_lost_blocks_no_new_constraint():
    cluster = environment(bindings=[binding(levels={"zone": ZONE})])
    edited = pcs(A, B | pack("zone"), **pack("rack"))

    assert verdict(edited, pcs(A, **pack("rack")), cluster).errors == []


def test_while_nvlink_is_off_an_added_clique_may_inherit_only_a_domain_that_exists():
    def errors(scope):
        fields = {"metadata": {"annotations": nvlink("x", scope)}}
        a, b = (clique(name, podSpec=gpus(1)) for name in "ab")
        return lines(
            verdict(pcs(a, b, **fields), pcs(a, **fields), environment(mnnvl=False)).errors
        )

    assert errors("set-replica") == []
    (error,) = errors("clique")
    assert error.startswith(f"{C1}: its ComputeDomain needs network.autoMNNVLEnabled")


def test_the_schedulers_of_a_set_stay_the_same():
    one, both, cluster = pcs(A), pcs(A, on(LPX, B)), environment(DISJOINT)

    for before, after in (one, both), (both, one), (one, on_lpx(B)):
        (error,) = lines(verdict(after, before, cluster).errors)
        assert error.startswith("cliques: their schedulers cannot be changed from [default-sch")
    assert verdict(pcs(A, on(LPX, C)), both, cluster).errors == []


def test_no_clique_can_be_added_on_a_scheduler_that_is_no_longer_enabled():
    (error,) = lines(verdict(on_lpx(A, B), on_lpx(A)).errors)

    assert error.startswith(f"{C1}.spec.podSpec.schedulerName: 'lpx-scheduler' is not enabled")
    assert verdict(on_lpx(A), on_lpx(A, B)).errors == []
    assert verdict(on_lpx(A, B), on_lpx(A), environment(EVERY_SCHEDULER)).errors == []


@pytest.mark.parametrize(
    ("before", "after", "reachable"),
    [
        (pcs(A), pcs(B, groups=[group("g", "b")]), True),
        (pcs(A | pack("rack")), pcs(A | pack("host")), True),
        (pcs(A, on(LPX, B)), pcs(on(LPX, A), B), True),
        (pcs(clique("g-0-a")), pcs(A, groups=[group("g", "a")]), True),
        (pcs(A), pcs(A, cliqueStartupType=IN_ORDER), False),
        (pcs(A), on_lpx(B), False),
        (pcs(A), pcs(A, **pack("rack")), False),
        (pcs(A | pack("rack", name="one")), pcs(B | pack("rack", name="other")), True),
        (pcs(A | pack(None, "rack", "one")), pcs(B | pack(None, "rack", "other")), False),
    ],
)
def test_what_a_series_of_edits_can_reach(before, after, reachable):
    problems = list(check_changes(accepted_template_of(before), accepted_template_of(after)))

    assert (problems == []) == reachable
