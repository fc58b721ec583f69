"""ClusterTopologyBindings: what is admitted, and how KAI's Topology follows them."""

import pytest

from grove.backends.kai.objects import TOPOLOGY
from grove.plan.core.conditions import Failure
from grove.plan.core.writes import Create, Delete
from grove.plan.status.binding import binding_status, compare, missing_default
from grove.plan.validation.topology import check_binding, consequences
from tests.support.manifests import (
    EVERY_SCHEDULER,
    HOST,
    KAI,
    LEVELS,
    RACK,
    ZONE,
    binding,
    clique,
    pack,
    pcs,
)
from tests.support.views import NOW, accepted_template_of, changed, environment, lines, view

DC = binding("dc")
OWNER = {"apiVersion": "grove.io/v1alpha1", "kind": DC["kind"], "name": "dc", "uid": "uid-dc"}
BELOW_HOST = binding("dc", LEVELS | {"numa": "example.com/numa"})


def topology(name="dc", keys=(ZONE, RACK, HOST), *, owned=True):
    metadata = {"name": name, "ownerReferences": [OWNER | {"controller": True}] if owned else []}
    levels = [{"nodeLabel": key, "alias": f"level-{i}"} for i, key in enumerate(keys)]
    return view({"kind": "Topology", "metadata": metadata, "spec": {"levels": levels}})


def cluster(*topologies, served=(TOPOLOGY,)):
    objects = {TOPOLOGY: {each.metadata.name: each for each in topologies}}
    return environment(EVERY_SCHEDULER, served=frozenset(served), objects=objects)


def reconciled(manifest, where, failures=None):
    """The writes and the status."""
    stored = view(manifest, namespace="")
    comparisons = compare(stored, where)
    status = binding_status(stored, comparisons, failures or {}, where, NOW)
    return [write for each in comparisons for write in each.writes], status


def drift(status):
    condition = status.condition("SchedulerTopologyDrift")
    return condition and (condition.status, condition.reason)


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (binding(levels=[("a", "x"), ("a", "y")]), "spec.levels[1].domain: 'a' is listed twice"),
        (binding(levels=[("a", "x"), ("b", "x")]), "spec.levels[1].key: 'x' is listed twice"),
        (
            binding(kai="a", **{KAI: "b"}),
            "spec.schedulerTopologyBindings[1].schedulerName: 'kai-scheduler' is listed twice",
        ),
        (binding(volcano="a"), "spec.schedulerTopologyBindings[0].schedulerName: 'volcano' has no"),
        (binding(other="a"), "spec.schedulerTopologyBindings[0].schedulerName: 'other' is not en"),
    ],
)
def test_a_mistake_is_named_at_its_path(manifest, expected):
    (error,) = lines(p for p in check_binding(view(manifest).spec, cluster().schedulers) if p.fatal)

    assert error.startswith(expected)


@pytest.mark.parametrize(
    ("levels", "flaw"),
    [
        (LEVELS | {"numa": "numa"}, "only as the last level"),
        ({f"l{n}": f"k{n}" for n in range(17)}, "at most 16 levels"),
        ({"rack": "Example.com/rack"}, "lower-case DNS name"),
    ],
)
def test_levels_that_kai_refuses_earn_a_warning_if_grove_would_write_them(levels, flaw):
    schedulers = cluster().schedulers

    (warning,) = check_binding(view(binding(levels=levels)).spec, schedulers)

    assert not warning.fatal
    assert flaw in warning.message
    assert list(check_binding(view(binding(levels=levels, kai="theirs")).spec, schedulers)) == []
    assert list(check_binding(view(binding(levels=levels)).spec, environment().schedulers)) == []


def test_a_topology_is_created_under_the_bindings_name_and_control():
    (write,), status = reconciled(DC, cluster())

    assert write.manifest["metadata"] == {
        "name": "dc",
        "ownerReferences": [OWNER | {"controller": True, "blockOwnerDeletion": True}],
    }
    assert write.manifest["spec"] == {"levels": [{"nodeLabel": k} for k in (ZONE, RACK, HOST)]}
    assert status.manifest()["schedulerTopologyStatuses"] == [
        {"schedulerName": KAI, "topologyReference": "dc", "inSync": True}
    ]
    assert (drift(status), status.observed_generation) == (("False", "InSync"), 1)


def test_it_is_replaced_only_when_its_labels_differ():
    assert reconciled(DC, cluster(topology()))[0] == []
    writes, _ = reconciled(DC, cluster(topology(keys=(RACK, ZONE, HOST))))
    assert [type(write) for write in writes] == [Delete, Create]


@pytest.mark.parametrize(
    ("manifest", "where", "cause"),
    [
        (DC, cluster(topology(owned=False)), "exists and is not this binding's"),
        (BELOW_HOST, cluster(topology()), "only as the last level"),
        (DC, cluster(served=()), "does not serve topologies.kai.scheduler"),
    ],
)
def test_what_cannot_be_written_is_reported_and_the_old_object_stays(manifest, where, cause):
    writes, status = reconciled(manifest, where)

    assert (writes, drift(status), status.observed_generation) == ([], ("True", "Drift"), None)
    assert cause in status.scheduler_topology_statuses[0].message


def test_a_topology_that_exists_is_kept_in_step_after_kai_has_left_the_profiles():
    def writes(*topologies):
        objects = {TOPOLOGY: {each.metadata.name: each for each in topologies}}
        return reconciled(DC, environment(served=frozenset({TOPOLOGY}), objects=objects))[0]

    assert writes() == []
    assert [type(each) for each in writes(topology(keys=[ZONE]))] == [Delete, Create]


def test_a_write_that_fails_is_drift():
    _, status = reconciled(DC, cluster(), {KAI: [Failure("ERR_CREATE_TOPOLOGY", "no way")]})

    assert (drift(status), status.observed_generation) == (("True", "Drift"), None)
    assert status.scheduler_topology_statuses[0].message == "no way"


@pytest.mark.parametrize(
    ("present", "message", "generation"),
    [
        ([], "there is no Topology theirs", None),
        ([topology("theirs", owned=False)], None, 1),
        ([topology("theirs", (RACK, ZONE), owned=False)], f"has [{RACK}, {ZONE}], not [", 1),
    ],
)
def test_someone_elses_topology_is_compared_and_never_written(present, message, generation):
    writes, status = reconciled(binding("dc", kai="theirs"), cluster(topology(keys="x"), *present))

    (entry,) = status.scheduler_topology_statuses
    assert (writes, entry.topology_reference, entry.in_sync) == ([], "theirs", message is None)
    assert (message or "") in (entry.message or "")
    assert entry.scheduler_backend_topology_observed_generation == generation
    assert status.observed_generation == 1


def test_a_scheduler_that_is_not_there_is_listed_last_and_makes_drift_unknown():
    _, status = reconciled(binding("dc", absent="x"), cluster())

    entries = status.scheduler_topology_statuses
    assert [(e.scheduler_name, e.in_sync) for e in entries] == [(KAI, True), ("absent", False)]
    assert drift(status) == ("Unknown", "TopologyNotFound")


def test_with_no_scheduler_to_compare_the_condition_goes():
    stored = changed(view(DC), status=reconciled(DC, cluster())[1])

    assert binding_status(stored, [], {}, environment(), NOW).conditions == []


def test_a_binding_that_got_past_admission_says_what_is_wrong_with_it():
    _, status = reconciled(binding(levels=[("a", "x"), ("a", "y")]), environment())

    assert "spec.levels[1].domain: 'a' is listed twice" in status.condition("Invalid").message


@pytest.mark.parametrize(
    ("written", "expected"),
    [(["host", "zone", "rack"], ["zone", "rack", "host"]), (["row", "zone"], ["row", "zone"])],
)
def test_levels_in_the_configuration_become_the_default_binding(written, expected):
    config = {"levels": [{"domain": domain, "key": domain} for domain in written]}

    (write,) = missing_default(environment(bindings=[], topology=config))

    assert write.manifest == binding(levels={domain: domain for domain in expected})
    assert list(missing_default(environment(topology=config))) == []
    assert not list(missing_default(environment(bindings=[], topology=config | {"enabled": False})))


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (LEVELS | {"numa": "numa"}, []),
        ({"zone": ZONE, "host": HOST}, ["new pods that require rack will stay gated, for {both}"]),
        (
            LEVELS | {"zone": "example.com/zone"},
            ["new pods will be packed by another node label for zone, for {nested}"],
        ),
        (
            {"rack": RACK, "zone": ZONE, "host": HOST},
            ["the new order may put a broad constraint inside a narrow one, for {nested}"],
        ),
        (
            None,
            [
                "new pods that require rack will stay gated, for PodCliqueSet demo/flat",
                "new pods will no longer be packed by host, for PodCliqueSet demo/loose",
                "new pods that require zone, rack will stay gated, for {nested}",
            ],
        ),
    ],
)
def test_a_change_to_a_binding_in_use_names_the_sets_that_it_affects(levels, expected):
    users = {
        "demo/flat": accepted_template_of(pcs(clique("a"), **pack("rack"))).template,
        "demo/loose": accepted_template_of(pcs(clique("a"), **pack(preferred="host"))).template,
        "demo/nested": accepted_template_of(
            pcs(clique("a") | pack("rack"), **pack("zone"))
        ).template,
    }
    names = {"both": "PodCliqueSet demo/flat, demo/nested", "nested": "PodCliqueSet demo/nested"}

    warnings = consequences(view(DC).spec, levels and view(binding(levels=levels)).spec, users)

    assert list(warnings) == [each.format(**names) for each in expected]
