"""Topology constraints: what is admitted, what reaches a PodGang, and what the set says."""

import pytest

from grove.api import kinds, labels
from grove.plan.status.set import levels_condition, new_troubles
from tests.support.manifests import HOST, RACK, ZONE, binding, clique, group, pack, pcs
from tests.support.manual import Manual
from tests.support.simulation import Simulation
from tests.support.views import accepted_template_of, environment, lines, verdict

CLUSTER = environment(bindings=[binding(), binding("dc"), binding("other")])
OFF, UNBOUND = environment(topology={"enabled": False}), environment(bindings=[])
OLD_RACK = {"topologyConstraint": {"packDomain": "rack"}}
GROUP, LEADER = "podCliqueScalingGroups[0].topologyConstraint", "cliques[1].topologyConstraint"


def nested(whole=None, instance=None, leader=None, router=None):
    return pcs(
        clique("router") | (router or {}),
        clique("leader") | (leader or {}),
        clique("worker", 2),
        groups=[group("g", "worker", "leader", replicas=3, minAvailable=2) | (instance or {})],
        **(whole or {}),
    )


@pytest.mark.parametrize(
    "manifest",
    [
        nested(pack("zone", name="dc"), pack("rack"), pack("host"), pack(preferred="host")),
        nested(None, pack("rack", name="dc"), pack("host")),
        nested(pack("rack"), pack("rack", name="grove-topology")),
        nested(pack("host"), pack(preferred="zone")),
        nested(None, pack("host"), None, pack("zone")),
    ],
)
def test_names_are_inherited_and_only_like_is_compared_with_like(manifest):
    result = verdict(manifest, None, CLUSTER)

    assert (result.errors, result.warnings) == ([], [])


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (
            nested(pack("zone"), pack("rack", name="dc")),
            "topologyConstraint.topologyName: is not inherited from a sibling or a child; add 'dc'",
        ),
        (
            nested(None, None, pack("host"), pack("host", name="dc")),
            f"{LEADER}.topologyName: is not inherited",
        ),
        (
            nested(pack("zone", name="dc"), pack("rack", name="other"), pack("host")),
            f"{GROUP}.topologyName: 'other' differs from 'dc' at spec.template.topologyConstraint",
        ),
        (
            nested(None, None, pack("host", name="other"), pack("host", name="dc")),
            f"{LEADER}.topologyName: 'other' differs from 'dc'",
        ),
        (
            nested(None, pack("rack", name="gone")),
            f"{GROUP}.topologyName: there is no ClusterTopologyBinding 'gone'; create it, or name "
            "one of: dc, grove-topology, other",
        ),
        (
            nested(pack("host"), pack("row")),
            f"{GROUP}.pack.required: binding 'grove-topology' has no level 'row'; it has: zone, ",
        ),
        (nested(pack("zone", "row")), "topologyConstraint.pack.preferred: binding 'grove-top"),
        (nested(pack("host"), pack("rack")), "topologyConstraint: 'host' is narrower than 'rack'"),
        (nested(pack("host"), None, pack("zone")), "topologyConstraint: 'host' is narrower"),
        (nested(None, pack("rack"), pack("zone")), f"{GROUP}: 'rack' is narrower than 'zone' at"),
        (
            nested(pack(preferred="rack"), pack(preferred="zone")),
            "topologyConstraint.pack.preferred: 'rack' is narrower than 'zone'",
        ),
    ],
)
def test_a_mistake_is_named_once_at_its_path(manifest, expected):
    (error,) = lines(verdict(manifest, None, CLUSTER).errors)

    assert error.startswith(expected)


def test_what_the_cluster_lacks_keeps_a_new_set_out_and_stops_no_stored_one():
    manifest = nested(pack("zone"), pack("rack"))
    off, unbound = verdict(manifest, None, OFF), verdict(manifest, None, UNBOUND)

    assert [error.path for error in off.errors] == [
        "spec.template.topologyConstraint",
        f"spec.template.{GROUP}",
    ]
    assert "needs topologyAwareScheduling.enabled" in off.errors[0].message
    assert "'grove-topology', which is the default; create it" in unbound.errors[0].message
    assert off.lasting_errors == unbound.lasting_errors == []
    assert verdict(manifest, manifest, OFF).errors == []
    assert verdict(manifest, manifest, UNBOUND).errors == []


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (nested(pack("zone", name="dc")), f"{GROUP}: cannot be changed from required rack to none"),
        (
            nested(pack("zone", name="dc"), pack("rack"), pack("host")),
            f"{LEADER}: cannot be changed from none to required host",
        ),
        (
            nested(pack("zone", "rack", "dc"), pack("rack")),
            "topologyConstraint: cannot be changed from required zone to required zone and pref",
        ),
        (
            nested(pack("zone", name="other"), pack("rack")),
            "topologyConstraint.topologyName: cannot be changed from dc to other",
        ),
        (nested(pack("zone"), pack("rack")), "topologyConstraint.topologyName: cannot be changed"),
    ],
)
def test_a_constraint_stays_as_it_was_created(edited, expected):
    stored = nested(pack("zone", name="dc"), pack("rack"))

    (error,) = lines(verdict(edited, stored, CLUSTER).lasting_errors)

    assert error.startswith(expected)


def test_the_old_spelling_means_the_same_and_is_warned_about():
    old, new = nested(None, OLD_RACK), nested(None, pack("rack"))

    assert accepted_template_of(old).template == accepted_template_of(new).template
    assert verdict(new, old, CLUSTER).errors == verdict(old, new, CLUSTER).errors == []
    assert lines(verdict(old, old, CLUSTER).warnings) == [
        f"{GROUP}.packDomain: is deprecated; write pack: {{required: rack}}"
    ]


def test_a_set_that_named_no_binding_may_name_one_that_suits_it():
    def named(name):
        return nested({"topologyConstraint": {"packDomain": "rack", "topologyName": name}})

    flat = environment(bindings=[binding("dc"), binding("flat", {"host": HOST})])

    assert verdict(named("dc"), nested(OLD_RACK), flat).errors == []
    assert "has no level 'rack'" in str(verdict(named("flat"), nested(OLD_RACK), flat).errors)
    assert verdict(nested(OLD_RACK), nested(OLD_RACK), flat).errors == []


def constraints(sim):
    """By gang: the gang's own, those of its group replicas, and those of its cliques."""

    def keys(holder):
        return holder.get("topologyConstraint", {}).get("packConstraint")

    return {
        name: (
            keys(spec := gang["spec"]),
            {
                each["name"]: (each["podGroupNames"], keys(each))
                for each in spec.get("topologyConstraintGroupConfigs", ())
            },
            {each["name"]: keys(each) for each in spec["podgroups"] if keys(each)},
        )
        for name, gang in sim.settle().manifests(kinds.GANG).items()
    }


def binding_names(sim):
    return {g.metadata.annotations.get(labels.TOPOLOGY_NAME) for g in sim.all(kinds.GANG)}


def test_each_level_reaches_its_place_in_the_gangs_as_node_labels():
    sim = Manual(nested(pack("zone", name="dc"), OLD_RACK, pack(preferred="host")), CLUSTER)
    rack, host = {"required": RACK}, {"preferred": HOST}

    assert constraints(sim) == {
        "app-0": (
            {"required": ZONE},
            {f"app-0-g-{k}": ([f"app-0-g-{k}-worker", f"app-0-g-{k}-leader"], rack) for k in "01"},
            {"app-0-g-0-leader": host, "app-0-g-1-leader": host},
        ),
        "app-0-g-0": (rack, {}, {"app-0-g-2-leader": host}),
    }
    assert binding_names(sim) == {"dc"}
    assert not any(labels.TOPOLOGY_NAME in pod.metadata.annotations for pod in sim.pods().values())


@pytest.mark.parametrize(
    ("whole", "instance", "expected"),
    [
        (pack("zone"), None, {"required": ZONE}),
        (pack("zone"), pack(preferred="rack"), {"required": ZONE, "preferred": RACK}),
        (pack(preferred="host"), pack("rack"), {"required": RACK, "preferred": HOST}),
        (pack(preferred="zone"), pack("rack"), {"required": RACK}),
    ],
)
def test_a_scaled_gang_takes_from_its_set_what_its_group_leaves_out(whole, instance, expected):
    assert constraints(Manual(nested(whole, instance), CLUSTER))["app-0-g-0"][0] == expected


def test_a_preference_broader_than_the_requirement_is_warned_about_and_left_out():
    manifest = nested(pack("rack", "zone"))

    assert lines(verdict(manifest, None, CLUSTER).warnings) == [
        "topologyConstraint.pack.preferred: 'zone' is broader than required 'rack', and ignored"
    ]
    assert constraints(Manual(manifest, CLUSTER))["app-0"][0] == {"required": RACK}


def test_gangs_follow_their_binding_and_running_pods_are_left_alone():
    sim = Manual(nested(pack("zone"), pack("rack")), CLUSTER).bind_all()
    before, pods = constraints(sim), sim.pods()

    sim.environment = environment(bindings=[binding(levels={"zone": "example.com/zone"})])
    whole, replicas, _ = constraints(sim)["app-0"]
    assert whole == {"required": "example.com/zone"}
    assert [keys for _, keys in replicas.values()] == [None, None]

    for sim.environment in UNBOUND, OFF:
        assert list(constraints(sim).values()) == [(None, {}, {})] * 2
        assert binding_names(sim) == {None}

    sim.environment = CLUSTER
    assert (constraints(sim), sim.pods()) == (before, pods)


def test_levels_in_the_configuration_count_until_the_binding_exists():
    levels = [{"domain": "host", "key": HOST}, {"domain": "rack", "key": "example.com/rack"}]
    implied = environment(bindings=[], topology={"levels": levels})
    created = environment(topology={"levels": levels})

    assert verdict(nested(OLD_RACK, pack("host")), None, implied).errors == []
    assert constraints(Manual(nested(OLD_RACK), implied))["app-0"][0] == {
        "required": "example.com/rack"
    }
    assert constraints(Manual(nested(OLD_RACK), created))["app-0"][0] == {"required": RACK}


@pytest.mark.parametrize(
    ("whole", "cluster", "expected"),
    [
        (None, OFF, []),
        (pack("rack"), OFF, [(None, "TopologyAwareSchedulingDisabled")]),
        (None, UNBOUND, [(False, "AllClusterTopologyLevelsAvailable")]),
        (pack("rack"), UNBOUND, [(None, "TopologyNameMissing")]),
        (pack("rack", name="dc"), UNBOUND, [(None, "ClusterTopologyNotFound")]),
        (pack("rack", "numa"), CLUSTER, [(True, "ClusterTopologyLevelsUnavailable")]),
        (pack("rack"), CLUSTER, [(False, "AllClusterTopologyLevelsAvailable")]),
    ],
)
def test_the_set_says_whether_its_levels_exist(whole, cluster, expected):
    findings = levels_condition(accepted_template_of(nested(whole)).template, cluster)

    assert [(finding.holds, finding.reason) for finding in findings] == expected


def test_a_lost_preference_is_named_and_earns_one_event():
    sim = Simulation(nested(pack("zone"), pack(preferred="rack"))).settle()
    before = sim.pcs.status

    sim.environment = environment(bindings=[binding(levels={"zone": ZONE})])
    after = sim.settle().pcs.status

    (trouble,) = new_troubles(before, after)
    assert "binding grove-topology has no level rack" in trouble.message
    assert list(new_troubles(after, sim.settle().pcs.status)) == []
