"""The function that chooses domains, and how it reads nodes and pods."""

from collections import Counter

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from grove.api.core import Demands, Taint, Toleration
from grove.plan.core.pod_specs import REQUIRED
from grove.plan.placement.nodes import NodeIndex, NodeSnapshot
from grove.plan.placement.pod_tree import PodTree
from grove.plan.placement.requirements import Filter, NodeInfo, PodRequirements, requirements_of
from grove.plan.placement.search import place, shortfall
from grove.sandbox import nodes
from tests.support.datacenter import GPU, host

ZONE, RACK, HOST = ("zone",), ("zone", "rack"), ("zone", "rack", "host")
NAMES = {key: key for key in HOST}


def snapshot(*zones):
    """Zones are lists of racks, and racks lists of each node's free GPUs. Rack names repeat."""
    node_index = [
        NodeInfo(name, {"zone": f"z{z}", "rack": f"r{r}", "host": name}, {GPU: free * 1000})
        for z, racks in enumerate(zones)
        for r, rack in enumerate(racks)
        for n, free in enumerate(rack)
        if (name := f"z{z}r{r}n{n}")
    ]
    return NodeSnapshot(NodeIndex(node_index), {})


def pods(title, *sizes, **fields):
    shapes = {f"{title}{i}": PodRequirements(((GPU, size * 1000),)) for i, size in enumerate(sizes)}
    return PodTree(title, shapes, **fields)


def landing(tree, where, tried=None):
    assignments = place(tree, where, tried)
    return assignments and {pod: assignment.node for pod, assignment in sorted(assignments.items())}


def racks_of(tree, where, tried=None):
    return {node[:4] for node in landing(tree, where, tried).values()}


def test_the_tightest_domain_that_fits_is_chosen_and_the_room_is_left_as_it_was():
    where = snapshot([[8, 8, 8], [8, 4, 4]], [[8, 8, 0]])

    assignments = place(pods("p", 8, 8, required=RACK), where)

    assert {assignment.node for assignment in assignments.values()} == {"z1r0n0", "z1r0n1"}
    assert assignments["p0"].affinity == ({"zone": "z1", "rack": "r0"}, {})
    assert where.free(GPU) == snapshot([[8, 8, 8], [8, 4, 4]], [[8, 8, 0]]).free(GPU)


def test_of_equal_hosts_one_in_the_fuller_rack_is_chosen():
    assert racks_of(pods("p", 4, 4, required=HOST), snapshot([[8, 8, 8], [8, 8, 0]])) == {"z0r1"}


def test_racks_of_one_name_in_two_zones_are_two_racks():
    assert place(pods("p", 8, 8, required=RACK), snapshot([[8]], [[8]])) is None


def test_a_zone_with_enough_gpus_but_no_rack_for_a_part_is_passed_over():
    tree = PodTree("it", parts=[pods("a", 8, 8, required=RACK), pods("b", 8)], required=ZONE)

    assert racks_of(tree, snapshot([[8], [8], [8]], [[8, 8], [8, 8]])) == {"z1r0", "z1r1"}


def test_like_parts_fill_one_domain_before_they_open_another():
    tree = PodTree("it", parts=[pods(name, 2, 2, required=HOST) for name in "abc"])

    assert Counter(landing(tree, snapshot([[8, 8, 8]])).values()) == {"z0r0n0": 4, "z0r0n1": 2}


@pytest.mark.parametrize("level", [(), HOST])
def test_a_part_that_finds_its_only_place_taken_goes_first_next_time(level):
    requirements = PodRequirements(((GPU, 1000),), Filter(frozenset({("host", "z0r0n0")})))
    narrow = PodTree("narrow", {"narrow": requirements}, required=level)
    tree = PodTree("it", parts=[narrow, pods("wide", 8, required=HOST)])

    assert landing(tree, snapshot([[8, 9]])) == {"narrow": "z0r0n0", "wide0": "z0r0n1"}


def test_a_preference_outweighs_tightness_and_gives_way_level_by_level():
    inner = PodTree("it", parts=[pods("p", 8, 8, preferred=RACK)], required=ZONE)
    assert racks_of(inner, snapshot([[8], [8]], [[8, 8], [8]])) == {"z1r0"}
    assert racks_of(inner, snapshot([[8], [8]])) == {"z0r0", "z0r1"}

    assignments = place(pods("p", 8, 8, preferred=RACK), snapshot([[8]], [[8], [8]]))
    assert assignments["p0"].affinity == ({}, {"zone": "z1"})
    assert place(pods("p", 8, 8, preferred=RACK), snapshot([[8]], [[8]]))["p0"].affinity == ({}, {})


def test_an_anchor_binds_a_requirement_and_draws_a_preference():
    where = snapshot([[8, 8], [8], [0]])

    assert racks_of(pods("p", 8, required=RACK, anchor=("z0", "r0")), where) == {"z0r0"}
    assert place(pods("p", 8, required=RACK, anchor=("z0", "r2")), where) is None
    assert racks_of(pods("p", 8, preferred=RACK, anchor=("z0", "r0")), where) == {"z0r0"}
    assert place(pods("p", 8, preferred=RACK, anchor=("z0", "r2")), where)["p0"].affinity.soft == {
        "zone": "z0"
    }


def test_what_may_need_more_gets_the_roomiest_and_what_failed_is_tried_last():
    where = snapshot([[8], [8, 8], [8, 8, 8]])
    has_unknowns = PodTree(
        "it", {"p": PodRequirements(((GPU, 8000),), has_unknowns=True)}, required=RACK
    )

    assert racks_of(pods("p", 8, required=RACK, grows=True), where) == {"z0r2"}
    assert racks_of(has_unknowns, where) == {"z0r2"}
    assert racks_of(pods("p", 8, required=RACK), where, {("rack", "r0"): 1}) == {"z0r1"}


@pytest.mark.parametrize(
    ("tree", "expected"),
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
            PodTree("it", parts=[pods("a", 8, 8, required=RACK), pods("b", 6, 6, required=RACK)]),
            f"b needs 12 {GPU} for 2 pods in one rack, and the best, r1, has 12 free beside the "
            "rest of the gang, but not on nodes where these pods fit",
        ),
        (
            PodTree("it", parts=[pods("clique c", 8, 8, required=HOST)], required=ZONE),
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
def test_a_shortfall_says_what_is_needed_and_what_the_best_domain_has(tree, expected):
    where = snapshot([[8, 8, 4], [8, 4]], [[8]])

    assert place(tree, where) is None
    assert shortfall(tree, where, NAMES | {"row": "row"}).message == expected


def requirements(**spec):
    return requirements_of(TypeAdapter(Demands).validate_python(spec))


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
    assert dict(requirements(**spec).requests) == expected | {"pods": 1000}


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

    assignments = place(
        PodTree("it", {"p": requirements(**pod_spec)}), NodeSnapshot(NodeIndex([host(node)]), {})
    )

    assert (assignments is not None) == admitted


TAINT = Taint("reserved", "NoSchedule")
FILTERS = [
    Filter(),
    Filter(tolerations=(Toleration("reserved", "Exists"),)),
    Filter(frozenset({("zone", "0")})),
]
SHAPES = st.builds(
    lambda gpus, cpus, filter_: PodRequirements(
        (("cpu", cpus), *([(GPU, gpus)] if gpus else [])), filter_
    ),
    st.sampled_from([0, 1, 2, 4, 8]),
    st.integers(1, 6),
    st.sampled_from(FILTERS),
)


@st.composite
def clusters(draw):
    node_index, used = [], {}
    for number in range(draw(st.integers(4, 14))):
        name, rarely = f"n{number}", st.sampled_from([False] * 7 + [True])
        labels = {"host": name, "zone": str(number % 2), "rack": str(draw(st.integers(0, 1)))}
        labels = {key: value for key, value in labels.items() if not draw(rarely)}
        node_index.append(
            NodeInfo(name, labels, {GPU: 8, "cpu": 32}, (TAINT,) if draw(rarely) else ())
        )
        used[name] = {
            GPU: draw(st.sampled_from([0, 0, 0, 2, 7, 9])),
            "cpu": draw(st.integers(0, 30)),
        }
    return node_index, used


@st.composite
def trees(draw, title="u", least_depth=0):
    depth = draw(st.integers(least_depth, 3))
    required, preferred = (
        draw(st.sampled_from([(), HOST[:depth]])),
        draw(st.sampled_from([(), HOST])),
    )
    anchor = draw(st.sampled_from([(), (), ("0",)])) if required == ZONE else ()
    fields = {"required": required, "preferred": () if required == HOST else preferred}
    if len(title) == 3 or draw(st.booleans()):
        shapes = draw(st.lists(SHAPES, min_size=1, max_size=3))
        return PodTree(
            title, {f"{title}-{i}": s for i, s in enumerate(shapes)}, anchor=anchor, **fields
        )
    parts = [draw(trees(f"{title}{i}", len(required))) for i in range(draw(st.integers(1, 3)))]
    return PodTree(title, parts=parts, anchor=anchor, **fields)


def assert_constraints_hold(tree, host_of):
    node_index = [host_of[pod] for pod, _ in tree.all_pods()]
    domains = {tuple(each.labels.get(key) for key in tree.required) for each in node_index}
    (domain,) = domains
    assert not tree.required or domain[-1] is not None
    assert tree.anchor in ((), domain)
    for part in tree.parts:
        assert_constraints_hold(part, host_of)


@settings(max_examples=400)
@given(clusters(), trees())
def test_no_node_is_overfilled_and_no_required_constraint_is_broken(cluster, tree):
    node_index, used = cluster
    where = NodeSnapshot(NodeIndex(node_index), used)

    assignments = place(tree, where)

    event("refused" if assignments is None else "placed")
    if assignments is None:
        assert " needs " in shortfall(tree, where, NAMES).message
    else:
        by_name, load = {each.name: each for each in node_index}, Counter()
        host_of = {pod: by_name[assignment.node] for pod, assignment in assignments.items()}
        assert host_of.keys() == dict(tree.all_pods()).keys()
        for pod, (requests, filter_, _) in tree.all_pods():
            node = host_of[pod]
            assert filter_.selector <= node.labels.items()
            assert filter_.tolerations or not node.taints
            assert (
                assignments[pod].affinity.hard | assignments[pod].affinity.soft
            ).items() <= node.labels.items()
            for resource, amount in requests:
                load[node.name, resource] += amount
                free = node.allocatable[resource] - used[node.name][resource]
                assert load[node.name, resource] <= free
        assert_constraints_hold(tree, host_of)
    assert where.free(GPU) == NodeSnapshot(NodeIndex(node_index), used).free(GPU)


@given(clusters(), SHAPES, st.integers(1, 6), st.sampled_from([ZONE, RACK, HOST]))
def test_like_pods_are_refused_only_if_no_domain_has_room(cluster, requirements, count, level):
    node_index, used = cluster
    slots = Counter()
    for each in node_index:
        suits = requirements.filter.selector <= each.labels.items() and level[-1] in each.labels
        if suits and (requirements.filter.tolerations or not each.taints):
            fits = min(
                (each.allocatable[r] - used[each.name][r]) // n for r, n in requirements.requests
            )
            slots[tuple(map(each.labels.get, level))] += max(0, fits)

    tree = PodTree("it", {str(i): requirements for i in range(count)}, required=level)

    assert bool(place(tree, NodeSnapshot(NodeIndex(node_index), used))) == (
        max(slots.values(), default=0) >= count
    )
