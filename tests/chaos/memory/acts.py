"""What users, nodes and other controllers do in a story. Each act is given the trial."""

from grove.api import kinds
from grove.features.mnnvl import COMPUTE_DOMAIN
from tests.chaos.memory.sites import DRAINED
from tests.support.maintenance import DRIVER_UPGRADE


def in_turn(*acts):
    return lambda trial: [act(trial) for act in acts]


def rest(trial):
    trial.rest()


def until_made(hostname):
    """The operator runs until it has made a new pod with this hostname."""

    def act(trial):
        old = trial.sim.uids().get(hostname)
        trial.until(lambda: trial.sim.uids().get(hostname) not in (old, None))

    return act


def doing(name, *arguments):
    """Calls a method of the simulation."""
    return lambda trial: getattr(trial.sim, name)(*arguments)


def applying(manifest):
    return doing("apply", manifest)


def scaling_the_set(size):
    return doing("scale", kinds.SET, "app", size)


def scaling_the_group(size):
    return doing("scale", kinds.GROUP, "app-0-g", size)


def scaling(size):
    return in_turn(scaling_the_group(size), doing("scale", kinds.CLIQUE, "app-0-web", size))


def losing(*hostnames):
    def act(trial):
        for hostname in hostnames:
            trial.sim.delete(kinds.POD, trial.sim.pods()[hostname].metadata.name)

    return act


def delete(trial):
    trial.sim.delete(kinds.SET, "app")


def drain(trial):
    trial.drain(DRAINED)


def announce_a_driver_upgrade(trial):
    signal = {DRIVER_UPGRADE: "upgrade-required"}
    trial.sim.patch(kinds.NODE, DRAINED, {"metadata": {"labels": signal}})


def delete_the_domains(trial):
    for name in trial.sim.names(COMPUTE_DOMAIN):
        trial.sim.wait(1).delete(COMPUTE_DOMAIN, name)


def losing_the_node_of(hostname):
    return lambda trial: trial.site.datacenter.drain(trial.sim.pods()[hostname].spec.node_name)


def adding_a_set(manifest):
    return lambda trial: trial.site.datacenter.add(manifest)


def evicting_workload(name):
    return lambda trial: trial.site.datacenter.evict(name)
