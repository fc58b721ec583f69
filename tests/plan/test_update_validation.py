"""Budgets, partitions and the update scope, and the warning about an edit that stops a service."""

import pytest

from grove.offline.validation import validate_set
from grove.plan.core.layouts import Role
from tests.support.manifests import EACH, budget, clique, gpus, group, nvlink, pack, pcs, sharing
from tests.support.views import ENVIRONMENT, accepted_template_of, environment, lines, verdict

PACE, GROUP_PACE = "cliques[0].rollingUpdate", "podCliqueScalingGroups[0].rollingUpdate"
EVERY = {"type": "Coherent", "updateScope": "AllComponents"}


def problems(manifest, previous=None, sizes=None):
    """The errors, and the warnings."""
    before = accepted_template_of(previous) if previous else None
    found = validate_set(manifest, ENVIRONMENT, before, sizes or {}).problems
    return lines(p for p in found if p.fatal), lines(p for p in found if not p.fatal)


def paced(strategy=None, **pace):
    return pcs(clique("a", 4, minAvailable=3, pace=pace), strategy=strategy)


@pytest.mark.parametrize(
    ("own", "complaint"),
    [
        (budget(-1), ".maxUnavailable: must be at least 0, not -1"),
        (budget("1"), ".maxUnavailable: '1' is text; remove the quotes"),
        (budget("101%"), ".maxUnavailable: 101% is more than all"),
        (budget(0.25), ".maxUnavailable: must be a whole number or a percentage such as 25%"),
        ({"disruptionBudget": {}}, ".maxUnavailable: "),
    ],
)
def test_a_malformed_disruption_budget_is_refused(own, complaint):
    (error,), _ = problems(pcs(clique("a") | own))

    assert error.startswith(f"cliques[0].disruptionBudget{complaint}")


def test_a_members_disruption_budget_belongs_on_its_group():
    (error,), _ = problems(pcs(clique("a") | budget(1), groups=[group("g", "a")]))

    assert error.endswith("a member is evicted with its whole instance; move it to group 'g'")


def test_a_disruption_budget_needs_room_in_hostnames_for_a_substitutes_index():
    longest = clique("a" * 55, 10)

    assert problems(pcs(longest))[0] == []
    assert "is longer than 63 characters" in problems(pcs(longest | budget(0)))[0][0]


def test_with_the_operators_default_budget_that_is_a_warning():
    default = environment(disruption={"defaultBudget": {"maxUnavailable": 0}})

    (problem,) = validate_set(pcs(clique("a" * 55, 10)), default, None, {}).problems

    assert not problem.fatal
    assert problem.message.startswith("a drain may need a substitute, but the hostname ")


@pytest.mark.parametrize("field", ["maxUnavailable", "maxSurge"])
@pytest.mark.parametrize(
    ("amount", "complaint"),
    [
        (-1, "must be at least 0, not -1"),
        (2**31, "must be at most 2147483647"),
        ("1", "'1' is text; remove the quotes for a number, or add %"),
        ("1.5%", "'1.5%' is not a percentage; write one such as 25%"),
        ("-5%", "'-5%' is not a percentage"),
        ("abc", "'abc' is not a percentage"),
        ("", "'' is not a percentage"),
        ("101%", "101% is more than all; use at most 100%"),
        (True, "must be a whole number or a percentage such as 25%, not true"),
        (False, "must be a whole number or a percentage such as 25%, not false"),
        (0.25, "must be a whole number or a percentage such as 25%, not 0.25"),
    ],
)
def test_a_malformed_budget_is_refused_with_the_fix(field, amount, complaint):
    (error,), _ = problems(paced(**{field: amount}))

    assert error.startswith(f"{PACE}.{field}: {complaint}")


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        (paced(maxUnavailable="0%"), f"{PACE}.maxUnavailable: cannot be 0 while maxSurge is 0"),
        (paced(maxUnavailable=0, maxSurge="0%"), f"{PACE}.maxUnavailable: cannot be 0 while"),
        (paced(partition=-1), f"{PACE}.partition: must be at least 0"),
        (paced(partition=2**31), f"{PACE}.partition: must be at most 2147483647"),
        (paced(partition="25%"), f"{PACE}.partition: must be a whole number"),
        (paced("OnDelete", maxSurge=1), f"{PACE}: has no meaning under the strategy OnDelete"),
        (
            paced("Coherent", maxUnavailable=1, maxSurge=1),
            f"{PACE}.maxUnavailable: must be at least minAvailable (3), which Coherent replaces at "
            "once, together with maxSurge (1); raise either by 1",
        ),
        (
            paced({"updateScope": "AllComponents"}),
            "spec.updateStrategy.updateScope: AllComponents needs the strategy Coherent",
        ),
        (
            pcs(
                clique("a", 2, pace={"partition": 1}),
                clique("b"),
                groups=[group("g", "b")],
                strategy=EVERY,
            ),
            f"{GROUP_PACE}.partition: 'a' has a partition, so under AllComponents the old revision",
        ),
    ],
)
def test_parameters_that_no_update_could_follow_are_refused(manifest, complaint):
    (error,), _ = problems(manifest)

    assert error.startswith(complaint)


@pytest.mark.parametrize(
    "manifest",
    [
        paced(maxUnavailable=0, maxSurge=1),
        paced(maxUnavailable="0%", maxSurge="1%"),
        paced(maxUnavailable="1%"),
        paced(maxUnavailable="100%", maxSurge=2**31 - 1, partition=9),
        paced({"updateScope": "ChangedComponents"}, maxSurge=0),
        paced("Coherent", maxUnavailable=1, maxSurge=2),
        paced("Coherent", maxUnavailable=0, maxSurge="51%"),
        paced(EVERY, maxSurge=1, partition=3),
    ],
)
def test_sound_parameters_are_accepted_without_a_word(manifest):
    assert problems(manifest) == ([], [])


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (paced("Coherent", maxUnavailable="50%"), "maxUnavailable: with maxSurge it comes to 2 of"),
        (paced(EVERY, partition=4), "partition: keeps all replicas (4) on the old template"),
    ],
)
def test_parameters_that_may_surprise_are_warned_about(manifest, warning):
    errors, (line,) = problems(manifest)

    assert errors == []
    assert line.startswith(f"{PACE}.{warning}")


def long_pod(pace):
    return pcs(clique("c" * 55, 10, pace=pace))


def instances(member, pace, **fields):
    instance = group("g", member["name"], replicas=5, minAvailable=5, rollingUpdate=pace, **fields)
    return pcs(member, groups=[instance], **pack("rack"))


def long_instance(pace):
    return instances(clique("c" * 51), pace)


def long_domain(pace):
    annotations = nvlink("d" * 53, "group-replica")
    return instances(clique("w", podSpec=gpus(1)), pace, annotations=annotations)


def long_claim(pace):
    return pcs(clique("w", 10, pace=pace) | sharing(("t" * 243, EACH)))


@pytest.mark.parametrize("surge", [1, "10%"])
@pytest.mark.parametrize("build", [long_pod, long_instance, long_domain, long_claim])
def test_names_need_room_for_the_indices_that_surge_reaches(build, surge):
    plain, surging = build({"maxSurge": 0}), build({"maxSurge": surge})

    assert verdict(plain).errors == []
    for previous in None, plain:
        (error,) = lines(verdict(surging, previous).errors)
        assert "-10" in error
        assert "shorten" in error


def served(image="m:1", pods=1, pace=None, *, members=("b",), more=(), instance=None, **fields):
    cliques = clique("a", pods, image=image, pace=pace), *map(clique, members), *more
    return pcs(*cliques, groups=[group("g", *members, **(instance or {}))], **fields)


@pytest.mark.parametrize(
    ("before", "after", "paths"),
    [
        (served(), served("m:2"), [PACE]),
        (served(pods=3), served("m:2"), [PACE]),
        (served(pods=3), served("m:2", 3, strategy="Coherent"), [PACE]),
        (served(pods=3), served("m:2", 3, {"maxUnavailable": "100%", "maxSurge": 2}), [PACE]),
        (served(), served(members=("b", "c")), [GROUP_PACE]),
        (served(), served(members=("c",)), [GROUP_PACE]),
        (served(), served(priorityClassName="high"), [PACE, GROUP_PACE]),
        (served(), served("m:2", strategy=EVERY), [PACE, GROUP_PACE]),
        (served(), served(more=[clique("c")], strategy=EVERY), [PACE, GROUP_PACE]),
        (served(more=[clique("c")]), served(strategy=EVERY), [PACE, GROUP_PACE]),
        (None, served(), []),
        (served(), served(terminationDelay="1h", strategy=EVERY), []),
        (served(), served(instance={"replicas": 2}, strategy=EVERY), []),
        (served(), served(more=[clique("c")]), []),
        (served(), served("m:2", pace={"maxSurge": 1}), []),
        (served(), served("m:2", pace={"partition": 1}), []),
        (served(), served("m:2", strategy={"partition": 1}), []),
        (served(), served("m:2", strategy="OnDelete"), []),
        (served(), served("m:2", replicas=2), []),
        (served(pods=2), served("m:2", 2), []),
        (served(pods=0), served("m:2"), []),
    ],
)
def test_an_edit_that_takes_the_last_unit_down_is_warned_about(before, after, paths):
    errors, warnings = problems(after, before)

    assert errors == []
    assert [line.partition(":")[0] for line in warnings if "maxSurge" in line] == paths


@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
def test_following_the_warnings_advice_ends_it(strategy):
    before, surge = served(pods=2), 2 if strategy == "Coherent" else 1

    _, (warning,) = problems(served("m:2", 2, {"maxUnavailable": 2}, strategy=strategy), before)
    advised = served("m:2", 2, {"maxSurge": surge, "maxUnavailable": 0}, strategy=strategy)

    assert warning == (
        f"{PACE}: this edit takes all 2 pods of 'a' down before a new one is ready; "
        f"to keep serving, set maxSurge: {surge} and maxUnavailable: 0"
    )
    assert problems(advised, before) == ([], [])


def test_the_size_that_a_component_was_scaled_to_decides():
    key = Role(is_group=False, name="a")

    assert problems(served("m:2"), served(), {key: 3}) == ([], [])
    assert "the only pod" in problems(served("m:2", 3), served(pods=3), {key: 1})[1][0]
