"""The function that chooses domains, and how it reads nodes and pods."""

from collections import Counter

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from grove.api.capacity import Demands, Taint, Toleration
from grove.plan.placement.pod_tree import Unit
from grove.plan.placement.requirements import REQUIRED, Filter, Shape, shape_of
from grove.plan.placement.search import place, shortfall
from grove.plan.placement.snapshot import Host, Hosts, Room
from grove.sandbox import nodes
from tests.support.datacenter import GPU, host

ZONE, RACK, HOST = ("zone",), ("zone", "rack"), ("zone", "rack", "host")
NAMES = {key: key for key in HOST}


def room(*zones):
    """Zones are lists of racks, and racks lists of each node's free GPUs. Rack names repeat."""
    hosts = [
        Host(name, {"zone": f"z{z}", "rack": f"r{r}", "host": name}, {GPU: free * 1000})
        for z, racks in enumerate(zones)
        for r, rack in enumerate(racks)
        for n, free in enumerate(rack)
        if (name := f"z{z}r{r}n{n}")
    ]
    return Room(Hosts(hosts), {})


def pods(title, *sizes, **fields):
    shapes = {f"{title}{i}": Shape(((GPU, size * 1000),)) for i, size in enumerate(sizes)}
    return Unit(title, shapes, **fields)


def landing(unit, where, tried=None):
    spots = place(unit, where, tried)
    return spots and {pod: spot.node for pod, spot in sorted(spots.items())}


def racks_of(unit, where, tried=None):
    return {node[:4] for node in landing(unit, where, tried).values()}


def test_the_tightest_domain_that_fits_is_chosen_and_the_room_is_left_as_it_was():
    where = room([[8, 8, 8], [8, 4, 4]], [[8, 8, 0]])

    spots = place(pods("p", 8, 8, required=RACK), where)

    assert {spot.node for spot in spots.values()} == {"z1r0n0", "z1r0n1"}
    assert spots["p0"].pins == ({"zone": "z1", "rack": "r0"}, {})
    assert where.free(GPU) == room([[8, 8, 8], [8, 4, 4]], [[8, 8, 0]]).free(GPU)


def test_of_equal_hosts_one_in_the_fuller_rack_is_chosen():
    assert racks_of(pods("p", 4, 4, required=HOST), room([[8, 8, 8], [8, 8, 0]])) == {"z0r1"}


def test_racks_of_one_name_in_two_zones_are_two_racks():
    assert place(pods("p", 8, 8, required=RACK), room([[8]], [[8]])) is None


def test_a_zone_with_enough_gpus_but_no_rack_for_a_part_is_passed_over():
    unit = Unit("it", parts=[pods("a", 8, 8, required=RACK), pods("b", 8)], required=ZONE)

    assert racks_of(unit, room([[8], [8], [8]], [[8, 8], [8, 8]])) == {"z1r0", "z1r1"}


def test_like_parts_fill_one_domain_before_they_open_another():
    unit = Unit("it", parts=[pods(name, 2, 2, required=HOST) for name in "abc"])

    assert Counter(landing(unit, room([[8, 8, 8]])).values()) == {"z0r0n0": 4, "z0r0n1": 2}


@pytest.mark.parametrize("level", [(), HOST])
def test_a_part_that_finds_its_only_place_taken_goes_first_next_time(level):
    shape = Shape(((GPU, 1000),), Filter(frozenset({("host", "z0r0n0")})))
    narrow = Unit("narrow", {"narrow": shape}, required=level)
    unit = Unit("it", parts=[narrow, pods("wide", 8, required=HOST)])

    assert landing(unit, room([[8, 9]])) == {"narrow": "z0r0n0", "wide0": "z0r0n1"}


def test_a_preference_outweighs_tightness_and_gives_way_level_by_level():
    inner = Unit("it", parts=[pods("p", 8, 8, preferred=RACK)], required=ZONE)
    assert racks_of(inner, room([[8], [8]], [[8, 8], [8]])) == {"z1r0"}
    assert racks_of(inner, room([[8], [8]])) == {"z0r0", "z0r1"}

    spots = place(pods("p", 8, 8, preferred=RACK), room([[8]], [[8], [8]]))
    assert spots["p0"].pins == ({}, {"zone": "z1"})
    assert place(pods("p", 8, 8, preferred=RACK), room([[8]], [[8]]))["p0"].pins == ({}, {})


def test_an_anchor_binds_a_requirement_and_draws_a_preference():
    where = room([[8, 8], [8], [0]])

    assert racks_of(pods("p", 8, required=RACK, anchor=("z0", "r0")), where) == {"z0r0"}
    assert place(pods("p", 8, required=RACK, anchor=("z0", "r2")), where) is None
    assert racks_of(pods("p", 8, preferred=RACK, anchor=("z0", "r0")), where) == {"z0r0"}
    assert place(pods("p", 8, preferred=RACK, anchor=("z0", "r2")), where)["p0"].pins.soft == {
        "zone": "z0"
    }


def test_what_may_need_more_gets_the_roomiest_and_what_failed_is_tried_last():
    where = room([[8], [8, 8], [8, 8, 8]])
    opaque = Unit("it", {"p": Shape(((GPU, 8000),), opaque=True)}, required=RACK)

    assert racks_of(pods("p", 8, required=RACK, grows=True), where) == {"z0r2"}
    assert racks_of(opaque, where) == {"z0r2"}
    assert racks_of(pods("p", 8, required=RACK), where, {("rack", "r0"): 1}) == {"z0r1"}


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        (
            pods("it", 8, 8, 8, required=RACK),
            f"it needs 24 {GPU} for 3 pods in one rack, and the best, r0, has 20 free",
        ),
        (
            pods("it", *[8] * 6),
            f"it needs 48 {GPU} for 6 pods in the cluster, which has 40 free",
        ),
        (
            Unit("it", parts=[pods("a", 8, 8, required=RACK), pods("b", 6, 6, required=RACK)]),
            f"b needs 12 {GPU} for 2 pods in one rack, and the best, r1, has 12 free beside the "
            "rest of the gang, but not on nodes where these pods fit",
        ),
        (
            Unit("it", parts=[pods("clique c", 8, 8, required=HOST)], required=ZONE),
            f"clique c needs 16 {GPU} for 2 pods in one host of zone z0, and the best, z0r0n0, "
            "has 8 free",
        ),
        (
            pods("it", 8, 8, required=RACK, anchor=("z1", "r0")),
            f"it needs 16 {GPU} for 2 pods in rack r0, where its other pods are, and that has 8 "
            "free",
        ),
        (
            pods("it", 1, required=("row",)),
            "it needs room for 1 pod in one row, and no node there has the label row and suits "
            "their selectors and tolerations",
        ),
    ],
)
def test_a_shortfall_says_what_is_needed_and_what_the_best_domain_has(unit, expected):
    where = room([[8, 8, 4], [8, 4]], [[8]])

    assert place(unit, where) is None
    assert shortfall(unit, where, NAMES | {"row": "row"}) == expected


def shape(**spec):
    return shape_of(TypeAdapter(Demands).validate_python(spec))


def asking(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


SIDECAR = {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"containers": [asking("500m"), asking(1)]}, {"cpu": 1500}),
        ({"containers": [{"resources": {"limits": {GPU: 2}}}]}, {GPU: 2000}),
        ({"containers": [asking(1)], "initContainers": [asking(3), asking(2)]}, {"cpu": 3000}),
        ({"containers": [asking(2)], "initContainers": [asking(1, **SIDECAR)]}, {"cpu": 3000}),
        ({"initContainers": [asking(4), asking(1, **SIDECAR), asking("3.5")]}, {"cpu": 4500}),
        ({"containers": [asking(1)], "overhead": {"cpu": "250m"}} | asking(4), {"cpu": 4250}),
        ({"containers": [{"ports": [{"hostPort": 80}, {}]}]}, {"host port 80/TCP": 1000}),
        ({"resourceClaims": [{"name": "mnnvl-claim"}]}, {"NVLink channel": 1000}),
    ],
)
def test_requests_are_counted_as_the_scheduler_counts_them(spec, expected):
    assert dict(shape(**spec).requests) == expected | {"pods": 1000}


def affinity(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": values}]}


TAINTED = {"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("node_spec", "pod_spec", "admitted"),
    [
        ({"unschedulable": True}, {}, False),
        ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, True),
        (TAINTED, {}, False),
        (TAINTED, {"tolerations": [{"key": "gpu", "value": "yes"}]}, True),
        (TAINTED, {"tolerations": [{"key": "gpu", "value": "no"}]}, False),
        (TAINTED, {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}, False),
        ({"taints": [{"key": "gpu", "effect": "PreferNoSchedule"}]}, {}, True),
        ({}, {"nodeSelector": {"size": "8"}}, True),
        ({}, {"nodeSelector": {"size": "4"}}, False),
        ({}, affinity(term("size", "In", "4"), term("size", "Gt", "7")), True),
        ({}, affinity(term("size", "Lt", "8"), term("size", "NotIn", "8"), {}), False),
        ({}, affinity(term("other", "NotIn", "8")), True),
        ({}, affinity(term("other", "Exists"), term("size", "DoesNotExist")), False),
        ({}, affinity(term("metadata.name", "In", "rack0-node0", kind="matchFields")), True),
    ],
)
def test_taints_cordons_selectors_and_affinity_keep_pods_off_nodes(node_spec, pod_spec, admitted):
    node = nodes.node(0) | {"spec": node_spec}
    node["metadata"]["labels"]["size"] = "8"

    spots = place(Unit("it", {"p": shape(**pod_spec)}), Room(Hosts([host(node)]), {}))

    assert (spots is not None) == admitted


TAINT = Taint("reserved", "NoSchedule")
FILTERS = [
    Filter(),
    Filter(tolerations=(Toleration("reserved", "Exists"),)),
    Filter(frozenset({("zone", "0")})),
]
SHAPES = st.builds(
    lambda gpus, cpus, filter_: Shape((("cpu", cpus), *([(GPU, gpus)] if gpus else [])), filter_),
    st.sampled_from([0, 1, 2, 4, 8]),
    st.integers(1, 6),
    st.sampled_from(FILTERS),
)


@st.composite
def clusters(draw):
    hosts, used = [], {}
    for number in range(draw(st.integers(4, 14))):
        name, rarely = f"n{number}", st.sampled_from([False] * 7 + [True])
        labels = {"host": name, "zone": str(number % 2), "rack": str(draw(st.integers(0, 1)))}
        labels = {key: value for key, value in labels.items() if not draw(rarely)}
        hosts.append(Host(name, labels, {GPU: 8, "cpu": 32}, (TAINT,) if draw(rarely) else ()))
        used[name] = {
            GPU: draw(st.sampled_from([0, 0, 0, 2, 7, 9])),
            "cpu": draw(st.integers(0, 30)),
        }
    return hosts, used


@st.composite
def units(draw, title="u", least_depth=0):
    depth = draw(st.integers(least_depth, 3))
    required, preferred = (
        draw(st.sampled_from([(), HOST[:depth]])),
        draw(st.sampled_from([(), HOST])),
    )
    anchor = draw(st.sampled_from([(), (), ("0",)])) if required == ZONE else ()
    fields = {"required": required, "preferred": () if required == HOST else preferred}
    if len(title) == 3 or draw(st.booleans()):
        shapes = draw(st.lists(SHAPES, min_size=1, max_size=3))
        return Unit(
            title, {f"{title}-{i}": s for i, s in enumerate(shapes)}, anchor=anchor, **fields
        )
    parts = [draw(units(f"{title}{i}", len(required))) for i in range(draw(st.integers(1, 3)))]
    return Unit(title, parts=parts, anchor=anchor, **fields)


def assert_constraints_hold(unit, host_of):
    hosts = [host_of[pod] for pod, _ in unit.everything()]
    domains = {tuple(each.labels.get(key) for key in unit.required) for each in hosts}
    (domain,) = domains
    assert not unit.required or domain[-1] is not None
    assert unit.anchor in ((), domain)
    for part in unit.parts:
        assert_constraints_hold(part, host_of)


@settings(max_examples=400)
@given(clusters(), units())
def test_no_node_is_overfilled_and_no_required_constraint_is_broken(cluster, unit):
    hosts, used = cluster
    where = Room(Hosts(hosts), used)

    spots = place(unit, where)

    event("refused" if spots is None else "placed")
    if spots is None:
        assert " needs " in shortfall(unit, where, NAMES)
    else:
        by_name, load = {each.name: each for each in hosts}, Counter()
        host_of = {pod: by_name[spot.node] for pod, spot in spots.items()}
        assert host_of.keys() == dict(unit.everything()).keys()
        for pod, (requests, filter_, _) in unit.everything():
            node = host_of[pod]
            assert filter_.selector <= node.labels.items()
            assert filter_.tolerations or not node.taints
            assert (spots[pod].pins.hard | spots[pod].pins.soft).items() <= node.labels.items()
            for resource, amount in requests:
                load[node.name, resource] += amount
                free = node.allocatable[resource] - used[node.name][resource]
                assert load[node.name, resource] <= free
        assert_constraints_hold(unit, host_of)
    assert where.free(GPU) == Room(Hosts(hosts), used).free(GPU)


@given(clusters(), SHAPES, st.integers(1, 6), st.sampled_from([ZONE, RACK, HOST]))
def test_like_pods_are_refused_only_if_no_domain_has_room(cluster, shape, count, level):
    hosts, used = cluster
    slots = Counter()
    for each in hosts:
        suits = shape.filter.selector <= each.labels.items() and level[-1] in each.labels
        if suits and (shape.filter.tolerations or not each.taints):
            fits = min((each.allocatable[r] - used[each.name][r]) // n for r, n in shape.requests)
            slots[tuple(map(each.labels.get, level))] += max(0, fits)

    unit = Unit("it", {str(i): shape for i in range(count)}, required=level)

    assert bool(place(unit, Room(Hosts(hosts), used))) == (max(slots.values(), default=0) >= count)
