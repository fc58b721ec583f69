"""The stories of the in-memory campaign. Those that the sandbox has too keep its bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import starmap

from grove.api import kinds
from grove.api.core import HOSTNAME_LABEL
from tests.chaos import stories as shared
from tests.chaos.memory import acts
from tests.chaos.memory.acts import (
    applying,
    delete,
    doing,
    drain,
    in_turn,
    losing,
    rest,
    scaling,
    scaling_the_group,
    scaling_the_set,
    until_made,
)
from tests.chaos.memory.sites import Deadlocked, OnKai, OnWorkloadApi, Packed, Queued, Roomy
from tests.chaos.stories import (
    ALL,
    FIRST,
    NO_DIP,
    SECOND,
    WEB,
    Budget,
    each_between,
    plain,
    surging,
)
from tests.support import maintenance, queues
from tests.support.manifests import cached, clique, gpus, group, on_kai, pack, pcs
from tests.support.volumes import DELETE


@dataclass(frozen=True)
class Story(shared.Story):
    """`act` is given the trial."""

    site: Callable = Roomy
    is_new: bool = False
    """`before` has only just been applied."""


def like(name, act, /, **fields):
    return Story(**vars(shared.STORIES[name]) | {"act": act} | fields)


def creating(name, manifest, pods, site=Roomy):
    return Story(name, manifest, in_turn(), pods, site=site, is_new=True)


def updating(name, build, pods, doomed, *budgets, **fields):
    """`build` makes the set from an image."""
    act = applying(build("model:2"))
    return Story(name, build("model:1"), act, pods, doomed, budgets=budgets, **fields)


def paced(image, pace=None, **fields):
    """The plain set, of whose web pods one is enough."""
    manifest = plain(image, **fields)
    template = manifest["spec"]["template"]
    template["cliques"][0]["spec"]["minAvailable"] = 1
    for component in (template["cliques"][0], template["podCliqueScalingGroups"][0]):
        component["rollingUpdate"] = pace
    return manifest


def with_claims(manifest, **policy):
    for each in manifest["spec"]["template"]["cliques"]:
        each["spec"] |= cached(**policy)
    return manifest


def surging_pair(workers):
    manifest = shared.pair(workers)
    manifest["spec"]["template"]["podCliqueScalingGroups"][0]["rollingUpdate"] = NO_DIP
    return manifest


def two_replicas(image="model:1", partition=0):
    web = clique("web", 2, image=image, minAvailable=1)
    return pcs(web, replicas=2, strategy={"partition": partition})


def engine(count, ranks=2, name="app", priority=0, size=8):
    """Instances in one rack, whose ranks by default each fill a node."""
    member = clique("w", ranks, podSpec=gpus(size) | {"priority": priority})
    return pcs(member, name=name, groups=[group("g", "w", replicas=count) | pack("rack")])


def on_shared_nodes():
    """An instance with a rank on each of the first two nodes, and a lone pod beside each."""

    def half_of(number, role):
        selector = {HOSTNAME_LABEL: f"rack0-node{number}"}
        return clique(role, podSpec=gpus(4) | {"nodeSelector": selector})

    cliques = starmap(half_of, (*enumerate("lw"), *enumerate("ab")))
    return pcs(*cliques, groups=[group("g", "l", "w") | pack("rack")])


def packed_on_kai(image):
    members = clique("leader", image=image), clique("worker", image=image)
    groups = [group("g", "leader", "worker", replicas=2) | pack("rack")]
    return on_kai(clique("web", 2, image=image), *members, groups=groups)


def instances_between(fewest_serving, most_running):
    return Budget(["app-0-g"], fewest_serving, most_running, 2)


def ranks(*indices):
    return {f"app-0-g-{j}-{name}-0" for j in indices for name in "lw"}


_ALL_COMPONENTS = {"type": "Coherent", "updateScope": "AllComponents"}
_ONE_OF_EACH = FIRST | {"app-0-web-0"}
_OTHER_WEB, _VICTIMS = {"app-1-web-0", "app-1-web-1"}, {"app-0-g-1-w-0", "app-0-g-1-w-1"}
_THIRD = {"app-0-web-2", "app-0-g-2-leader-0", "app-0-g-2-worker-0"}
_ROLLING, _LONE = each_between(1, 2), partial(surging, size=1)
_RECREATE = in_turn(delete, doing("add", kinds.SET, plain("model:2")))
_BEGIN_AN_UPDATE = in_turn(applying(plain("model:2")), until_made("app-0-web-0"))

_SIZES = (
    creating("create", plain(), 6),
    creating("create-featured", shared.featured(), 6, OnKai),
    creating("workload-api-create", plain(), 6, OnWorkloadApi),
    like("scale-out", scaling(3)),
    like("scale-in", scaling(1)),
    like("scale-in-featured", scaling(1), site=OnKai),
    like("scale-to-zero", scaling_the_set(0)),
    Story(
        "scale-in-broken",
        plain(),
        in_turn(doing("unready", "app-0-web-0", "app-0-g-0-worker-0"), rest, scaling(1)),
        3,
        _ONE_OF_EACH,
    ),
    Story(
        "scale-set",
        two_replicas(),
        in_turn(scaling_the_set(3), rest, scaling_the_set(1)),
        2,
        _OTHER_WEB,
        replaced_twice={"app-2-web-0", "app-2-web-1"},
    ),
    Story(
        "scale-set-broken",
        two_replicas(),
        in_turn(doing("unready", *sorted(WEB)), rest, scaling_the_set(1)),
        2,
        WEB,
    ),
    Story(
        "scale-member",
        shared.pair(),
        doing("scale", kinds.CLIQUE, "app-0-g-0-leader", 2),
        5,
        {"app-0-g-0-worker-0"},
    ),
    like("resize", applying(shared.pair(workers=2))),
    Story(
        "resize-surge",
        surging_pair(2),
        applying(surging_pair(1)),
        4,
        FIRST | SECOND | {"app-0-g-0-worker-1", "app-0-g-1-worker-1"},
        budgets=[instances_between(2, 3)],
    ),
    like("delete-featured", delete, site=OnKai),
    like("namesake", _RECREATE),
    like("namesake", _RECREATE, name="namesake-attended", unattended=False, races=True),
)
_UPDATES = (
    like("rollout", applying(plain("model:2"))),
    like("coherent", applying(shared.coherent("model:2"))),
    like("surge", applying(surging("model:2"))),
    like(
        "surge-featured",
        applying(shared.featured("2", replicas=1, rollingUpdate=NO_DIP)),
        site=OnKai,
    ),
    like("surge-all-components", applying(_LONE("model:2", strategy=_ALL_COMPONENTS))),
    like("surge", applying(surging("model:2")), name="workload-api-surge", site=OnWorkloadApi),
    like("role-edit", applying(shared.with_other_roles())),
    updating(
        "coherent-surge",
        partial(paced, pace=NO_DIP, strategy="Coherent"),
        6,
        ALL,
        *each_between(2, 3),
    ),
    updating(
        "all-components",
        partial(paced, strategy=_ALL_COMPONENTS),
        6,
        ALL,
        *_ROLLING,
        keeps_a_revision=True,
    ),
    updating("kai-rollout", packed_on_kai, 6, ALL, *_ROLLING, site=OnKai),
    updating(
        "two-replicas", two_replicas, 4, WEB | _OTHER_WEB, Budget(["app-0-web", "app-1-web"], 3, 4)
    ),
    updating(
        "partition", partial(two_replicas, partition=1), 4, _OTHER_WEB, Budget(["app-1-web"], 1, 2)
    ),
    Story(
        "on-delete",
        plain(strategy="OnDelete"),
        in_turn(
            applying(plain("model:2", strategy="OnDelete")),
            rest,
            losing("app-0-web-0"),
            rest,
            scaling(1),
        ),
        3,
        SECOND | WEB,
    ),
    like(
        "canary-undo",
        in_turn(
            applying(shared.with_partition("model:2")),
            rest,
            applying(shared.with_partition("model:1")),
        ),
    ),
    like(
        "canary-undo",
        in_turn(applying(plain("model:broken")), rest, applying(plain())),
        name="bad-template-undo",
        before=plain(),
    ),
    Story(
        "bad-surge-undo",
        _LONE("model:1"),
        in_turn(
            applying(_LONE("model:broken")), until_made("app-0-web-1"), applying(_LONE("model:1"))
        ),
        3,
        stopgaps=SECOND | {"app-0-web-1"},
        budgets=_ROLLING,
    ),
    Story(
        "edit-in-rollout",
        plain(),
        in_turn(_BEGIN_AN_UPDATE, applying(plain("model:3"))),
        6,
        ALL,
        replaced_twice=ALL,
        budgets=_ROLLING,
        races=True,
    ),
    Story(
        "undo-in-rollout",
        plain(),
        in_turn(_BEGIN_AN_UPDATE, applying(plain())),
        6,
        replaced_twice=ALL,
        budgets=_ROLLING,
        races=True,
    ),
    Story(
        "undo-in-surge",
        _LONE("model:1"),
        in_turn(applying(_LONE("model:2")), until_made("app-0-web-1"), applying(_LONE("model:1"))),
        3,
        replaced_twice=ALL,
        budgets=_ROLLING,
        races=True,
    ),
    Story(
        "scale-in-surge",
        surging("model:1"),
        in_turn(applying(surging("model:2")), until_made("app-0-web-2"), scaling(1)),
        3,
        ALL,
        replaced_twice=WEB | _THIRD | {"app-0-g-3-leader-0", "app-0-g-3-worker-0"},
        budgets=each_between(1, 3),
        races=True,
    ),
)
_DISRUPTIONS = (
    like("eviction", drain),
    like("move-for-drain", drain),
    like("move-on-signal", acts.announce_a_driver_upgrade),
    like("drain-in-rollout", drain, name="drain-of-all"),
    like("drain-in-rollout", in_turn(drain, applying(shared.budgeted(2, 1, "model:2")))),
    like("drain-in-surge", in_turn(drain, applying(shared.budgeted(1, 0, "model:2", NO_DIP)))),
    Story(
        "move-on-request",
        shared.budgeted(1, 0),
        doing("ask_to_move", "app-0-g-0-worker-0"),
        3,
        FIRST,
        budgets=_ROLLING,
    ),
    like("repair", losing("app-0-web-1")),
    like("repair", in_turn(doing("wait", 3600), doing("fail", "app-0-web-1")), name="failed-pod"),
    like("recovery", doing("crash", "app-0-web-0"), before=plain(terminationDelay="1m")),
    Story(
        "recovery-of-instance",
        plain(terminationDelay="1m"),
        doing("crash", "app-0-g-1-worker-0"),
        6,
        SECOND,
    ),
    like("lost-rank", losing("app-0-g-1-worker-0")),
    like("lost-rank-on-restart", losing("app-0-g-1-worker-0")),
    Story("lost-instance", plain(), losing(*sorted(SECOND)), 6, SECOND, evicts=True),
    like("lost-domains", acts.delete_the_domains, site=OnKai),
)
_CLAIMS = (
    creating("claims-create", shared.with_claims(), 6),
    like("claims-rollout", applying(shared.with_claims("model:2"))),
    like("claims-scale-out", scaling(3)),
    like("claims-scale-in", scaling(1)),
    like(
        "claims-scale-in",
        in_turn(applying(with_claims(plain())), scaling(1), rest, scaling(2)),
        name="claims-retain",
        pods=6,
    ),
    like("claims-delete", delete),
    like(
        "claims-delete",
        in_turn(scaling(3), until_made("app-0-web-2"), delete),
        name="claims-delete-in-scale-out",
        stopgaps=_THIRD,
    ),
    updating(
        "claims-surge",
        lambda image: with_claims(_LONE(image), **DELETE),
        3,
        _ONE_OF_EACH,
        *_ROLLING,
    ),
)
_PLACEMENT = (
    creating("placement", engine(2, ranks=3), 6, Packed),
    Story(
        "placement-surge",
        maintenance.instances(1, 0, pace=NO_DIP),
        applying(maintenance.instances(1, 0, "2", pace=NO_DIP)),
        2,
        ranks(0),
        budgets=[instances_between(1, 2)],
        site=Packed,
    ),
    Story(
        "preemption",
        engine(2),
        acts.adding_a_set(engine(1, name="high", priority=9)),
        4,
        _VICTIMS,
        stopgaps=_VICTIMS,
        evicts=True,
        site=partial(Packed, nodes=4),
    ),
    Story(
        "preemption-on-shared-nodes",
        on_shared_nodes(),
        acts.adding_a_set(engine(1, name="high", priority=9, size=4)),
        4,
        ranks(0),
        stopgaps=ranks(0),
        evicts=True,
        site=partial(Packed, nodes=2),
    ),
    Story(
        "deadlock",
        pcs(clique("w", 4, podSpec=gpus(8)), groups=[group("g", "w")]),
        doing("wait", 60),
        6,
        {f"app-0-g-0-w-{rank}" for rank in range(4)},
        site=Deadlocked,
    ),
    Story(
        "move-to-another-rack",
        engine(1, ranks=4),
        acts.losing_the_node_of("app-0-g-0-w-0"),
        4,
        {f"app-0-g-0-w-{index}" for index in range(4)},
        replaced_twice={"app-0-g-0-w-0"},
        site=Packed,
    ),
    creating("kueue-create", queues.instances(2), 4, Queued),
    Story(
        "kueue-rollout",
        queues.instances(2),
        applying(queues.instances(2, "2")),
        4,
        ranks(0, 1),
        budgets=[instances_between(1, 2)],
        site=Queued,
    ),
    Story(
        "kueue-surge",
        queues.instances(1, pace=NO_DIP),
        applying(queues.instances(1, "2", pace=NO_DIP)),
        2,
        ranks(0),
        budgets=[instances_between(1, 2)],
        site=Queued,
    ),
    Story(
        "kueue-eviction",
        queues.instances(2),
        acts.evicting_workload("app-0-g-0"),
        4,
        ranks(1),
        site=Queued,
    ),
    Story(
        "kueue-scale",
        queues.instances(1),
        in_turn(scaling_the_group(3), rest, scaling_the_group(1)),
        2,
        replaced_twice=ranks(1, 2),
        site=Queued,
    ),
)
STORIES = {s.name: s for s in (*_SIZES, *_UPDATES, *_DISRUPTIONS, *_CLAIMS, *_PLACEMENT)}
