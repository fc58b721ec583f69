"""What users do. Stories that the sandbox tells too have the same sets and the same bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from grove.api import kinds
from grove.features.mnnvl import COMPUTE_DOMAIN
from tests.chaos import stories as shared
from tests.chaos.memory.sites import DRAINED, OnKai, Packed, Queued, Roomy
from tests.chaos.stories import ALL, FIRST, NO_DIP, SECOND, WEB, Budget, plain
from tests.support import maintenance, queues
from tests.support.maintenance import DRIVER_UPGRADE
from tests.support.manifests import clique, gpus, group, on_kai, pack, pcs


@dataclass(frozen=True)
class Story(shared.Story):
    """`act` is given the trial."""

    site: Callable = Roomy
    is_new: bool = False
    """`before` has only just been applied."""


def like(name, act, /, **fields):
    return Story(**vars(shared.STORIES[name]) | {"act": act} | fields)


def nothing(trial):
    pass


def applying(manifest):
    return lambda trial: trial.sim.apply(manifest)


def scaling(size):
    return lambda trial: trial.sim.scale(kinds.GROUP, "app-0-g", size).scale(
        kinds.CLIQUE, "app-0-web", size
    )


def delete(trial):
    trial.sim.delete(kinds.SET, "app")


def drain(trial):
    trial.drain(DRAINED)


def draining_and_applying(manifest):
    return lambda trial: (drain(trial), trial.sim.apply(manifest))


def announce_a_driver_upgrade(trial):
    signal = {DRIVER_UPGRADE: "upgrade-required"}
    trial.sim.patch(kinds.NODE, DRAINED, {"metadata": {"labels": signal}})


def losing(hostname):
    return lambda trial: trial.sim.delete(kinds.POD, trial.sim.pods()[hostname].metadata.name)


def recreate(trial):
    trial.sim.delete(kinds.SET, "app").add(kinds.SET, plain("model:2"))


def in_turn(*acts):
    """The operator comes to rest between the acts."""

    def act(trial):
        for each in acts[:-1]:
            each(trial)
            trial.rest()
        acts[-1](trial)

    return act


def interrupting(first, hostname, second):
    """The second act comes once the first has led to a new pod with this hostname."""

    def act(trial):
        old = trial.sim.uids().get(hostname)
        first(trial)
        trial.until(lambda: trial.sim.uids().get(hostname) not in (old, None))
        second(trial)

    return act


def scaling_the_group(replicas):
    return lambda trial: trial.sim.scale(kinds.GROUP, "app-0-g", replicas)


def scaling_the_set(replicas):
    return lambda trial: trial.sim.scale(kinds.SET, "app", replicas)


def break_the_lowest_units(trial):
    trial.sim.unready("app-0-web-0", "app-0-g-0-worker-0")


def delete_the_domains(trial):
    for name in trial.sim.names(COMPUTE_DOMAIN):
        trial.sim.wait(1).delete(COMPUTE_DOMAIN, name)


def drain_a_rank(trial):
    trial.site.datacenter.drain(trial.sim.pods()["app-0-g-0-w-0"].spec.node_name)


def resized(workers, pace=None):
    members = clique("leader"), clique("worker", workers)
    return pcs(*members, groups=[group("g", "leader", "worker", replicas=2, rollingUpdate=pace)])


def paced(image, web=None, g=None, **fields):
    """The plain set, with a `rollingUpdate` for its clique and one for its group."""
    manifest = plain(image, **fields)
    template = manifest["spec"]["template"]
    template["cliques"][0]["rollingUpdate"] = web
    template["cliques"][0]["spec"]["minAvailable"] = 1
    template["podCliqueScalingGroups"][0]["rollingUpdate"] = g
    return manifest


def canary(image, partition=1):
    return paced(image, {"partition": partition}, {"partition": partition})


def two_replicas(image, partition=0):
    strategy = {"partition": partition}
    return pcs(clique("web", 2, image=image, minAvailable=1), replicas=2, strategy=strategy)


def engine(name, priority, count, ranks=2):
    """Instances whose ranks each fill a node of one rack."""
    member = clique("w", ranks, podSpec=gpus(8) | {"priority": priority})
    return pcs(member, name=name, groups=[group("g", "w", replicas=count) | pack("rack")])


def in_racks_on_kai(image):
    members = clique("leader", image=image), clique("worker", image=image)
    groups = [group("g", "leader", "worker", replicas=2) | pack("rack")]
    return on_kai(clique("web", 2, image=image), *members, groups=groups)


def between(fewest_serving, most_running):
    bounds = fewest_serving, most_running
    return Budget(["app-0-web"], *bounds), Budget(["app-0-g"], *bounds, 2)


def ranks(*indices):
    return {f"app-0-g-{j}-{name}-0" for j in indices for name in "lw"}


_ALL_COMPONENTS = {"type": "Coherent", "updateScope": "AllComponents"}
_VICTIMS = {"app-0-g-1-w-0", "app-0-g-1-w-1"}
_NEW = {"is_new": True}
_KAI = {"site": OnKai}

STORIES = {
    story.name: story
    for story in (
        like("create", nothing, before=plain(), **_NEW),
        like("create-featured", nothing, before=shared.featured(), **_NEW, **_KAI),
        like("scale-out", scaling(3)),
        like("scale-in", scaling(1)),
        like("scale-in-featured", scaling(1), **_KAI),
        like("scale-to-zero", scaling_the_set(0)),
        like("rollout", applying(plain("model:2"))),
        like("coherent", applying(shared.coherent("model:2"))),
        like("surge", applying(shared.surging("model:2"))),
        like(
            "surge-featured",
            applying(shared.featured("2", replicas=1, rollingUpdate=NO_DIP)),
            **_KAI,
        ),
        like(
            "surge-all-components", applying(shared.surging("model:2", 1, strategy=_ALL_COMPONENTS))
        ),
        like("role-edit", applying(shared.with_other_roles())),
        like("eviction", drain),
        like("move-for-drain", drain),
        like("move-on-signal", announce_a_driver_upgrade),
        like("drain-in-rollout", draining_and_applying(shared.budgeted(2, 1, "model:2"))),
        like("drain-in-surge", draining_and_applying(shared.budgeted(1, 0, "model:2", NO_DIP))),
        like("repair", losing("app-0-web-1")),
        like(
            "recovery",
            lambda trial: trial.sim.crash("app-0-web-0"),
            before=plain(terminationDelay="1m"),
        ),
        like("lost-rank", losing("app-0-g-1-worker-0")),
        like("lost-rank-on-restart", losing("app-0-g-1-worker-0")),
        like("claims-create", nothing, before=shared.with_claims(), **_NEW),
        like("claims-rollout", applying(shared.with_claims("model:2"))),
        like("claims-scale-out", scaling(3)),
        like("claims-scale-in", scaling(1)),
        like("claims-delete", delete),
        like("delete-featured", delete, **_KAI),
        like("namesake", recreate),
        like("namesake", recreate, name="namesake-attended", unattended=False),
        Story(
            "scale-in-broken",
            plain(),
            in_turn(break_the_lowest_units, scaling(1)),
            3,
            FIRST | {"app-0-web-0"},
        ),
        Story(
            "scale-set",
            two_replicas("model:1"),
            in_turn(scaling_the_set(3), scaling_the_set(1)),
            2,
            {"app-1-web-0", "app-1-web-1"},
            stopgaps={"app-2-web-0", "app-2-web-1"},
        ),
        Story(
            "resize",
            resized(1),
            applying(resized(2)),
            6,
            FIRST | SECOND,
            budgets=[Budget(["app-0-g"], 1, 2, 2)],
        ),
        Story(
            "resize-surge",
            resized(2, NO_DIP),
            applying(resized(1, NO_DIP)),
            4,
            FIRST | SECOND | {"app-0-g-0-worker-1", "app-0-g-1-worker-1"},
            budgets=[Budget(["app-0-g"], 2, 3, 2)],
        ),
        Story(
            "coherent-surge",
            paced("model:1", NO_DIP, NO_DIP, strategy="Coherent"),
            applying(paced("model:2", NO_DIP, NO_DIP, strategy="Coherent")),
            6,
            ALL,
            budgets=between(2, 3),
        ),
        Story(
            "all-components",
            paced("model:1", strategy=_ALL_COMPONENTS),
            applying(paced("model:2", strategy=_ALL_COMPONENTS)),
            6,
            ALL,
            budgets=between(1, 2),
            keeps_a_revision=True,
        ),
        Story(
            "on-delete",
            plain(strategy="OnDelete"),
            in_turn(
                applying(plain("model:2", strategy="OnDelete")), losing("app-0-web-0"), scaling(1)
            ),
            3,
            SECOND | WEB,
        ),
        Story(
            "partition",
            two_replicas("model:1"),
            applying(two_replicas("model:2", 1)),
            4,
            {"app-1-web-0", "app-1-web-1"},
            budgets=[Budget(["app-1-web"], 1, 2)],
        ),
        Story(
            "two-replicas",
            two_replicas("model:1"),
            applying(two_replicas("model:2")),
            4,
            WEB | {"app-1-web-0", "app-1-web-1"},
            budgets=[Budget(["app-0-web", "app-1-web"], 3, 4)],
        ),
        Story(
            "canary-undo",
            canary("model:1"),
            in_turn(applying(canary("model:2")), applying(canary("model:1"))),
            6,
            FIRST | {"app-0-web-0"},
            stopgaps=FIRST | {"app-0-web-0"},
            budgets=between(1, 2),
        ),
        Story(
            "bad-template-undo",
            plain(),
            in_turn(applying(plain("model:broken")), applying(plain())),
            6,
            FIRST | {"app-0-web-0"},
            stopgaps=FIRST | {"app-0-web-0"},
            budgets=between(1, 2),
        ),
        Story(
            "surge-undo",
            shared.surging("model:1", 1),
            interrupting(
                applying(shared.surging("model:broken", 1)),
                "app-0-g-1-worker-0",
                applying(shared.surging("model:1", 1)),
            ),
            3,
            stopgaps=SECOND | {"app-0-web-1"},
            budgets=between(1, 2),
        ),
        Story(
            "delete-in-rollout",
            shared.with_claims(),
            interrupting(applying(shared.with_claims("model:2")), "app-0-web-0", delete),
            0,
            ALL,
            stopgaps=ALL,
        ),
        Story(
            "move-on-request",
            shared.budgeted(1, 0),
            lambda trial: trial.sim.ask_to_move("app-0-g-0-worker-0"),
            3,
            FIRST,
            budgets=between(1, 2),
        ),
        Story(
            "lost-domains",
            shared.featured(),
            delete_the_domains,
            6,
            FIRST | SECOND,
            budgets=[Budget(["app-0-g"], 1, 2, 2)],
            **_KAI,
        ),
        Story(
            "kai-rollout",
            in_racks_on_kai("model:1"),
            applying(in_racks_on_kai("model:2")),
            6,
            ALL,
            budgets=between(1, 2),
            **_KAI,
        ),
        Story("placement", engine("app", 0, 2, 3), nothing, 6, site=Packed, **_NEW),
        Story(
            "placement-surge",
            maintenance.instances(1, 0, pace=NO_DIP),
            applying(maintenance.instances(1, 0, "2", pace=NO_DIP)),
            2,
            ranks(0),
            budgets=[Budget(["app-0-g"], 1, 2, 2)],
            site=Packed,
        ),
        Story(
            "preemption",
            engine("app", 0, 2),
            lambda trial: trial.site.datacenter.add(engine("high", 9, 1)),
            4,
            _VICTIMS,
            stopgaps=_VICTIMS,
            evicts=True,
            site=partial(Packed, nodes=4),
        ),
        Story(
            "move-to-free-rack",
            engine("app", 0, 1, 4),
            drain_a_rank,
            4,
            {f"app-0-g-0-w-{n}" for n in range(4)},
            stopgaps={"app-0-g-0-w-0"},
            site=Packed,
        ),
        Story("kueue-create", queues.instances(2), nothing, 4, site=Queued, **_NEW),
        Story(
            "kueue-rollout",
            queues.instances(2),
            applying(queues.instances(2, "2")),
            4,
            ranks(0, 1),
            budgets=[Budget(["app-0-g"], 1, 2, 2)],
            site=Queued,
        ),
        Story(
            "kueue-surge",
            queues.instances(1, pace=NO_DIP),
            applying(queues.instances(1, "2", pace=NO_DIP)),
            2,
            ranks(0),
            budgets=[Budget(["app-0-g"], 1, 2, 2)],
            site=Queued,
        ),
        Story(
            "kueue-eviction",
            queues.instances(2),
            lambda trial: trial.site.datacenter.evict("app-0-g-0"),
            4,
            ranks(1),
            site=Queued,
        ),
        Story(
            "kueue-scale",
            queues.instances(1),
            in_turn(scaling_the_group(3), scaling_the_group(1)),
            2,
            stopgaps=ranks(1, 2),
            site=Queued,
        ),
    )
}
