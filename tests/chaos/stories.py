"""What users do. Each story is told once in calm, and then again under each fault."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from grove.api import kinds, kueue
from grove.backends import volcano
from tests.chaos import acts
from tests.chaos.acts import applying, cordon, delete, in_turn, losing, scaling
from tests.chaos.nodes import DRAINED, OTHER, POOL, Node
from tests.support.manifests import (
    IN_ORDER,
    KAI,
    budget,
    cached,
    clique,
    gpus,
    group,
    nvlink,
    on_kai,
    on_kueue,
    on_volcano,
    pack,
    pcs,
)
from tests.support.volumes import DELETE

URGENT = {"metadata": {"name": "urgent"}, "value": 1000}
"""A PriorityClass."""
WEB = {"app-0-web-0", "app-0-web-1"}
FIRST, SECOND = ({f"app-0-g-{j}-leader-0", f"app-0-g-{j}-worker-0"} for j in range(2))
ALL = WEB | FIRST | SECOND
NO_DIP = {"maxSurge": 1, "maxUnavailable": 0}
SCALED_GANGS = {
    f"app-0-g-{j - 1}": {f"app-0-g-{j}-leader": 1, f"app-0-g-{j}-worker": 1} for j in range(1, 6)
}
"""The minimums of the gangs that the group may have in a race, which no end state need show."""


class Budget(NamedTuple):
    """The bounds on the units of some components, taken together."""

    components: Collection[str]
    fewest_serving: int
    most_running: int
    """Terminating units count too."""
    pods_per_unit: int = 1


@dataclass(frozen=True)
class Story:
    name: str
    before: dict | None
    """The set that runs when it begins."""
    act: Callable
    """Given the namespace."""
    pods: int
    """How many there are in the end."""
    doomed: Collection[str] = ()
    """The hostnames whose pods, as they were before, have a cause to go."""
    stopgaps: Collection[str] = ()
    """Those that may get a replacement just before they are recreated with their peers."""
    replaced_twice: Collection[str] = ()
    """Those whose first replacement has a cause to go too."""
    serves: Callable[[set[str]], bool] = lambda ready: True
    """What must hold of the ready hostnames at every moment."""
    budgets: Collection[Budget] = ()
    keeps_a_revision: bool = False
    """At every moment, one routing revision must serve in each of the `budgets`."""
    unattended: bool = False
    """The leader is dead while the user acts, and the standby takes over only afterwards."""
    prepare: Callable | None = None
    """Given the namespace, before the first set is applied."""
    scheduler: str = KAI
    """A profile to enable. Each costs every replica some watches."""
    kinds: Collection = ()
    """Further kinds of which Grove makes objects."""
    nodes: Collection[Node] = ()
    """Those that it begins with, if it needs some of its own."""
    on_drained_node: Collection[str] = ()
    """The hostnames that begin on `DRAINED`. The others begin on `OTHER`."""
    evicts: bool = False
    """After the act, the pods on that node are evicted, through the operator's webhook."""
    varies: tuple[str, ...] = ()
    """The beginnings of paths in the end state whose values timing decides."""
    races: bool = False
    """A drain races an update, so timing decides which indices remain, and on which template a
    unit is replaced first."""

    @property
    def config(self):
        return {
            "scheduler": {"profiles": [{"name": name} for name in sorted({KAI, self.scheduler})]},
            "network": {"autoMNNVLEnabled": True},
            "topologyAwareScheduling": {"enabled": True},
        }

    @property
    def leaves_garbage(self):
        removing = (
            "scale-in",
            "scale-to",
            "delete",
            "namesake",
            "surge",
            "role",
            "move",
            "claims-scale",
            "claims-delete",
        )
        return self.name.startswith(removing)


def plain(image="model:1", policy="RecreateAfterDelay", **fields):
    """Six pods: a base gang of two web pods and one group replica, and a scaled gang."""
    cliques = [
        clique(n, size, image=image) for n, size in (("web", 2), ("leader", 1), ("worker", 1))
    ]
    groups = [group("g", "leader", "worker", replicas=2, recoveryPolicy=policy)]
    return pcs(*cliques, groups=groups, **fields)


def featured(version=None, **group_fields):
    """The same on KAI, with a ComputeDomain for each group replica and a startup order."""
    linked = {"podSpec": gpus(1), "annotations": nvlink("x", "group-replica")}
    linked["labels"] = {"version": version} if version else {}
    cliques = [clique("leader", **linked), clique("worker", **linked), clique("web", 2)]
    groups = [group("g", "leader", "worker", **{"replicas": 2} | group_fields)]
    return on_kai(*cliques, groups=groups, cliqueStartupType=IN_ORDER)


def surging(image, size=2, **fields):
    """Web pods and group replicas, `size` of each, that are updated with surge."""
    members = clique("leader", image=image), clique("worker", image=image)
    groups = [group("g", "leader", "worker", replicas=size, rollingUpdate=NO_DIP)]
    return pcs(clique("web", size, image=image, pace=NO_DIP), *members, groups=groups, **fields)


def budgeted(size, unavailable, image="model:1", pace=None):
    """Web pods and group replicas, `size` of each, with a disruption budget."""
    fields = budget(unavailable) | ({"rollingUpdate": pace} if pace else {})
    members = clique("leader", image=image), clique("worker", image=image)
    groups = [group("g", "leader", "worker", replicas=size, **fields)]
    return pcs(clique("web", size, image=image, minAvailable=1) | fields, *members, groups=groups)


def with_claims(image="model:1"):
    """The plain set, with a volume claim for each pod under the policy Delete."""
    manifest = plain(image)
    for each in manifest["spec"]["template"]["cliques"]:
        each["spec"] |= cached(**DELETE)
    return manifest


def with_other_roles():
    """The plain set with `api` for `web`, `helper` for `worker`, and a higher minimum."""
    groups = [group("g", "leader", "helper", replicas=2, minAvailable=2)]
    return pcs(clique("api", 2), clique("leader"), clique("helper"), groups=groups)


def pair(workers=1, build=pcs):
    """Two instances and nothing else: one in the base gang, and one in a scaled gang."""
    groups = [group("g", "leader", "worker", replicas=2)]
    return build(clique("leader"), clique("worker", workers), groups=groups)


def with_partition(image):
    """The plain set, of which an update takes only one web pod and one instance."""
    manifest, held = plain(image), {"rollingUpdate": {"partition": 1}}
    template = manifest["spec"]["template"]
    template["cliques"][0] |= held
    template["podCliqueScalingGroups"][0] |= held
    return manifest


def _in_pool(name, node, size):
    return clique(name, podSpec=gpus(size) | {"nodeSelector": {POOL: node.pool} if node else {}})


def in_one_rack(first=None, second=None, size=8, others=(), **fields):
    """One instance, whose leader and worker need GPUs, perhaps in the pools of these two nodes."""
    members = _in_pool("leader", first, size), _in_pool("worker", second, size)
    groups = [group("g", "leader", "worker") | pack("rack")]
    return pcs(*members, *others, groups=groups, **fields)


_LEFT, _RIGHT = Node("left", "left"), Node("right", "right")


async def fill_both_nodes(ns):
    """With an instance and two lone pods. kube-scheduler might preempt any of them."""
    lone = _in_pool("a", _LEFT, 4), _in_pool("b", _RIGHT, 4)
    await ns.deploy(in_one_rack(_LEFT, _RIGHT, 4, lone, name="low"))


def _in_rack_b(*nodes):
    return [node._replace(name=f"{node.name}-b", rack="b") for node in nodes]


async def recreate(ns):
    await ns.delete(kinds.SET, "app")
    await ns.apply(plain("model:2"))


async def change_and_change_back(ns):
    await ns.apply(plain("model:2", replicas=0))
    await ns.apply(plain())
    await scaling((kinds.GROUP, "app-0-g", 0), (kinds.GROUP, "app-0-g", 3))(ns)


def one_of_each(ready):
    return bool(ready & WEB) and (ready >= FIRST or ready >= SECOND)


def coherent(image):
    manifest = plain(image, strategy="Coherent")
    manifest["spec"]["template"]["cliques"][0]["spec"]["minAvailable"] = 1
    return manifest


_GROW = scaling((kinds.GROUP, "app-0-g", 3), (kinds.CLIQUE, "app-0-web", 3))
_SHRINK = scaling((kinds.GROUP, "app-0-g", 1), (kinds.CLIQUE, "app-0-web", 1))
_SHRUNK = SECOND | {"app-0-web-1"}
_WORKERS = {"app-0-g-0-worker-0", "app-0-g-1-worker-0"}
_VICTIMS = {"low-0-g-0-leader-0", "low-0-g-0-worker-0"}
_CANARIES = FIRST | {"app-0-web-0"}
_ON_KUEUE = {"scheduler": kueue.PROFILE, "kinds": [kueue.WORKLOAD]}
_ALL_COMPONENTS = {"type": "Coherent", "updateScope": "AllComponents"}
_LONE = {"replicas": 1, "rollingUpdate": NO_DIP}


def each_between(fewest_serving, most_running):
    bounds = fewest_serving, most_running
    return Budget(["app-0-web"], *bounds), Budget(["app-0-g"], *bounds, 2)


def _no_dip(size):
    return each_between(size, size + 1)


STORIES = {
    story.name: story
    for story in (
        Story("create", None, applying(plain()), 6),
        Story("create-featured", None, applying(featured()), 6),
        Story("scale-out", plain(), _GROW, 9),
        Story("scale-in", plain(), _SHRINK, 3, _SHRUNK),
        Story("scale-in-featured", featured(), _SHRINK, 3, _SHRUNK),
        Story("scale-to-zero", plain(), scaling((kinds.SET, "app", 0)), 0, ALL),
        Story("rollout", plain(), applying(plain("model:2")), 6, ALL, serves=one_of_each),
        Story(
            "coherent",
            coherent("model:1"),
            applying(coherent("model:2")),
            6,
            ALL,
            serves=one_of_each,
        ),
        Story(
            "surge", surging("model:1"), applying(surging("model:2")), 6, ALL, budgets=_no_dip(2)
        ),
        Story(
            "surge-featured",
            featured("1", **_LONE),
            applying(featured("2", **_LONE)),
            4,
            FIRST,
            budgets=[Budget(["app-0-g"], 1, 2, 2)],
        ),
        Story(
            "surge-all-components",
            surging("model:1", 1, strategy=_ALL_COMPONENTS),
            applying(surging("model:2", 1, strategy=_ALL_COMPONENTS)),
            3,
            FIRST | {"app-0-web-0"},
            budgets=_no_dip(1),
            keeps_a_revision=True,
        ),
        Story(
            "role-edit",
            plain(),
            applying(with_other_roles()),
            6,
            ALL,
            budgets=[Budget(["app-0-web", "app-0-api"], 2, 4), Budget(["app-0-g"], 1, 2, 2)],
        ),
        Story(
            "eviction",
            budgeted(2, 1),
            cordon,
            6,
            SECOND | {"app-0-web-1"},
            stopgaps={"app-0-g-1-worker-0"},
            budgets=each_between(1, 2),
            nodes=(DRAINED, OTHER),
            on_drained_node={"app-0-g-1-worker-0", "app-0-web-1"},
            evicts=True,
        ),
        Story(
            "move-for-drain",
            budgeted(1, 0),
            cordon,
            3,
            FIRST | {"app-0-web-0"},
            budgets=_no_dip(1),
            nodes=(DRAINED, OTHER),
            on_drained_node={"app-0-g-0-worker-0", "app-0-web-0"},
            evicts=True,
        ),
        Story(
            "move-on-signal",
            budgeted(2, 1),
            acts.announce_a_driver_upgrade,
            6,
            SECOND | {"app-0-web-1"},
            budgets=_no_dip(2),
            nodes=(DRAINED, OTHER),
            on_drained_node={"app-0-g-1-worker-0", "app-0-web-1"},
        ),
        Story(
            "drain-in-rollout",
            budgeted(2, 1),
            in_turn(cordon, applying(budgeted(2, 1, "model:2"))),
            6,
            ALL,
            stopgaps=_WORKERS,
            budgets=each_between(1, 3),
            nodes=(DRAINED, OTHER),
            on_drained_node=WEB | _WORKERS,
            evicts=True,
            races=True,
        ),
        Story(
            "drain-in-surge",
            budgeted(1, 0, pace=NO_DIP),
            in_turn(cordon, applying(budgeted(1, 0, "model:2", NO_DIP))),
            3,
            FIRST | {"app-0-web-0"},
            budgets=each_between(1, 3),
            nodes=(DRAINED, OTHER),
            on_drained_node={"app-0-g-0-worker-0", "app-0-web-0"},
            evicts=True,
            races=True,
        ),
        Story(
            "move-on-request",
            pcs(clique("web")),
            acts.asking_to_move("app-0-web-0"),
            1,
            {"app-0-web-0"},
            budgets=[Budget(["app-0-web"], 1, 2)],
            nodes=(DRAINED, OTHER),
            on_drained_node={"app-0-web-0"},
        ),
        Story(
            "move-to-another-rack",
            in_one_rack(OTHER, DRAINED),
            in_turn(acts.adding(*_in_rack_b(OTHER, DRAINED)), cordon, losing("app-0-g-0-worker-0")),
            2,
            FIRST,
            replaced_twice={"app-0-g-0-worker-0"},
            nodes=(DRAINED, OTHER),
        ),
        Story(
            "node-autoscaling",
            None,
            in_turn(
                applying(in_one_rack(_LEFT, _RIGHT)), acts.adding_when_asked(_RIGHT, for_pods=FIRST)
            ),
            2,
            nodes=[_LEFT],
        ),
        Story(
            "preemption",
            None,
            in_turn(
                applying(in_one_rack(size=4, priorityClassName="urgent")),
                acts.adding_when_asked(*_in_rack_b(_LEFT, _RIGHT), for_pods=_VICTIMS),
            ),
            6,
            _VICTIMS,
            prepare=fill_both_nodes,
            # A pod is pinned to its node only if that is still taken or reserved at its release.
            varies=tuple(f"/Pod {name}/spec/affinity/nodeAffinity/required" for name in FIRST),
            nodes=(_LEFT, _RIGHT),
        ),
        Story(
            "kueue-admission",
            None,
            in_turn(applying(pair(build=on_kueue)), acts.admit_when_asked),
            4,
            **_ON_KUEUE,
        ),
        Story(
            "kueue-eviction",
            pair(build=on_kueue),
            acts.evicting_workload("app-0-g-0"),
            4,
            SECOND,
            prepare=acts.open_the_queue,
            **_ON_KUEUE,
        ),
        Story(
            "create-on-volcano",
            None,
            applying(pair(build=on_volcano)),
            4,
            scheduler="volcano",
            kinds=[volcano.POD_GROUP],
        ),
        Story(
            "canary-undo",
            with_partition("model:1"),
            in_turn(applying(with_partition("model:2")), acts.undoing_at(*"221121")),
            6,
            _CANARIES,
            replaced_twice=_CANARIES,
            # Grove keeps and reads these only while a revision is the newest.
            varies=("/ControllerRevision app-rev-2/annotations/",),
            serves=one_of_each,
        ),
        Story(
            "resize",
            pair(),
            applying(pair(workers=2)),
            6,
            FIRST | SECOND,
            budgets=[Budget(["app-0-g"], 1, 2, 2)],
        ),
        Story("repair", plain(), losing("app-0-web-1"), 6, {"app-0-web-1"}),
        Story("recovery", plain(terminationDelay="1s"), acts.crash_a_web_pod, 6, ALL),
        *(
            Story(
                name, plain(policy=p), acts.lose_a_rank, 6, SECOND, stopgaps={"app-0-g-1-worker-0"}
            )
            for name, p in (
                ("lost-rank", "RecreateOnPodFailure"),
                ("lost-rank-on-restart", "RecreateOnPodRestart"),
            )
        ),
        Story(
            "lost-domains",
            featured(),
            acts.delete_the_domains,
            6,
            FIRST | SECOND,
            budgets=[Budget(["app-0-g"], 1, 2, 2)],
        ),
        Story("claims-create", None, applying(with_claims()), 6),
        Story(
            "claims-rollout",
            with_claims(),
            applying(with_claims("model:2")),
            6,
            ALL,
            serves=one_of_each,
        ),
        Story("claims-scale-out", with_claims(), _GROW, 9),
        Story("claims-scale-in", with_claims(), _SHRINK, 3, _SHRUNK),
        Story("claims-delete", with_claims(), delete, 0, ALL),
        Story("delete-featured", featured(), delete, 0, ALL),
        Story("namesake", plain(), recreate, 6, ALL, unattended=True),
        Story("unobserved", plain(), change_and_change_back, 8, unattended=True),
    )
}
