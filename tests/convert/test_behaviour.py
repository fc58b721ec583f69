"""Converted sets, run by the real reconciles, behave as their sources did."""

import re

import pytest

from grove.api import kinds, labels
from tests.support.lws import DS, converted, disaggregated, group_spec, lws, pod_template
from tests.support.simulation import Simulation

LEADER = pod_template({"role": "leader"})


def running(source):
    return Simulation(*converted(source)).settle()


def expanded(sim, hostname):
    """A pod's variables, each expanded from those before it, as the kubelet does."""
    values = {}
    for name, value in sim.variables(hostname).items():
        values[name] = re.sub(r"\$\((\w+)\)", lambda found: values.get(found[1], found[0]), value)
    return values


def instances(sim):
    """For each leader's address, the sizes and ranks that the pods with that address see."""
    found = {}
    for hostname in sim.pods():
        own = expanded(sim, hostname)
        seen = int(own["LWS_WORKER_INDEX"]), int(own["LWS_GROUP_SIZE"]), hostname
        found.setdefault(own["LWS_LEADER_ADDRESS"], []).append(seen)
    return {address: sorted(ranks) for address, ranks in found.items()}


def subgroups(size, type_="LeaderWorker"):
    return {"subGroupPolicy": {"subGroupSize": size, "subGroupPolicyType": type_}}


@pytest.mark.parametrize(
    ("source", "count", "size"),
    [
        (lws(3), 2, 3),
        (lws(1), 2, 1),
        (lws(3, leader=LEADER), 2, 3),
        (lws(1, leader=LEADER), 2, 1),
        (lws(None, replicas=None), 1, 1),
        (lws(3, replicas=0), 0, 3),
        (lws(3, spec={"startupPolicy": "LeaderReady"}), 2, 3),
        (lws(4, **subgroups(2)), 2, 4),
        (lws(3, name="x" * 50, leader=LEADER), 2, 3),
        (disaggregated(slices=2, p=group_spec(2, leader=LEADER), d=group_spec(2)), 8, 2),
        (disaggregated(name="x" * 40, prefill=group_spec(2), decode=group_spec(2)), 4, 2),
    ],
)
def test_each_instance_has_dense_ranks_its_size_and_the_address_of_rank_0(source, count, size):
    sim = running(source)

    found = instances(sim)

    assert len(found) == count
    for address, ranks in found.items():
        leader = sim.pods()[ranks[0][2]]
        service = sim.pod_spec(leader.spec.hostname)["subdomain"]
        assert [rank[:2] for rank in ranks] == [(rank, size) for rank in range(size)]
        assert address == f"{leader.spec.hostname}.{service}.demo.svc.cluster.local"
    assert sim.says("Progressing") == ("True", "Complete")


def test_own_variables_can_refer_to_those_of_lws_which_override_theirs():
    env = [
        {"name": "NODES", "value": "n=$(LWS_GROUP_SIZE)"},
        {"name": "LWS_GROUP_SIZE", "value": "99"},
    ]
    init = [{"name": "wait", "image": "model:1"}]
    sim = running(lws(3, worker=pod_template(container={"env": env}, initContainers=init)))

    (init,) = sim.pod_spec("app-0-instance-0-worker-0")["initContainers"]

    assert expanded(sim, "app-0-instance-0-worker-0")["NODES"] == "n=3"
    assert "LWS_LEADER_ADDRESS" in [variable["name"] for variable in init["env"]]


@pytest.mark.parametrize(
    ("policy", "replaced"),
    [
        (None, 3),
        ("RecreateGroupOnPodRestart", 3),
        ("RecreateGroupAfterStart", 3),
        ("None", 0),
        ("Default", 0),
    ],
)
def test_a_restart_recreates_the_instance_if_the_restart_policy_says_so(policy, replaced):
    sim = running(lws(3, restartPolicy=policy))
    before = sim.uids()

    sim.crash("app-0-instance-1-worker-2", recovers=True).settle()

    assert sim.replaced_since(before) == list(sim.pods("app-0-instance-1"))[:replaced]


@pytest.mark.parametrize(("policy", "started"), [("LeaderCreated", 4), ("LeaderReady", 0)])
def test_workers_wait_for_their_own_leader_if_the_startup_policy_says_so(policy, started):
    sim = Simulation(*converted(lws(3, leader=LEADER, spec={"startupPolicy": policy})))
    sim.starts = lambda pod: "leader" not in pod.spec.hostname

    assert sum(pod.ready for pod in sim.settle().pods().values()) == started

    sim.starts = lambda pod: pod.spec.hostname != "app-0-instance-0-leader-0"

    assert sim.settle().serving() == ["app-0-instance-1-leader-0"]


@pytest.mark.parametrize(
    ("pace", "down", "new"),
    [
        ({}, 1, 1),
        ({"maxUnavailable": 2}, 2, 2),
        ({"maxUnavailable": "50%"}, 2, 2),
        ({"maxUnavailable": 0, "maxSurge": 2}, 0, 2),
        ({"maxUnavailable": 4, "partition": 3}, 1, 1),
    ],
)
def test_an_update_keeps_to_the_rollout_budgets(pace, down, new):
    def source(image):
        strategy = {"rolloutStrategy": {"rollingUpdateConfiguration": pace}}
        return lws(1, replicas=4, worker=pod_template(image=image), spec=strategy)

    sim = running(source("model:1"))
    sim.starts = lambda pod: False

    sim.apply(*converted(source("model:2"))).settle()

    assert (4 - len(sim.serving()), sim.tags().count("2")) == (down, new)


@pytest.mark.parametrize(
    ("size", "policy", "expected"),
    [
        (4, subgroups(2), ["0", "0", "1", "1"]),
        (5, subgroups(2), ["0", "0", "0", "1", "1"]),
        (5, subgroups(2, "LeaderExcluded"), [None, "0", "0", "1", "1"]),
        (3, subgroups(1), ["0", "1", "2"]),
        (2, subgroups(2), ["0", "0"]),
    ],
)
def test_each_rank_is_in_the_subgroup_that_lws_puts_it_in(size, policy, expected):
    pods = running(lws(size, replicas=1, **policy)).pods().values()

    found = (pod.metadata.labels for pod in pods)
    by_rank = sorted(found, key=lambda own: own[labels.GROUP_POD_INDEX])

    assert [own.get("app.grove.io/subgroup-index") for own in by_rank] == expected


@pytest.mark.parametrize(
    ("pace", "serving"),
    [(None, 4), ({"maxUnavailable": "25%"}, 4), ({"maxUnavailable": 0, "maxSurge": 0}, 4), ({}, 2)],
)
def test_a_role_without_a_budget_is_updated_without_a_gap(pace, serving):
    def source(image):
        strategy = {"rolloutStrategy": {"rollingUpdateConfiguration": pace}}
        role = group_spec(1, worker=pod_template(image=image), spec=strategy)
        return disaggregated(p=role, d=role)

    sim = running(source("model:1"))
    sim.starts = lambda pod: False

    sim.apply(*converted(source("model:2"))).settle()

    assert (len(sim.serving()), sim.tags().count("2")) == (serving, 2)


def test_an_edit_of_one_role_gives_every_role_a_new_revision_and_roles_scale_alone():
    def source(image):
        return disaggregated(p=group_spec(1, worker=pod_template(image=image)), d=group_spec(1))

    sim = running(source("model:1"))
    before = sim.uids()

    sim.apply(*converted(source("model:2"))).settle().scale(kinds.GROUP, "app-0-d", 3).settle()

    assert sim.replaced_since(before) == list(before)
    assert len(sim.selected_by(f"{DS}name=app,{DS}role=d")) == 3
    assert len({pod.metadata.labels[labels.ROUTING_REVISION] for pod in sim.pods().values()}) == 1
