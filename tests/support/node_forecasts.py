"""Runs `grove forecast` on a simulated datacenter, as the command does on what it has read."""

import itertools

from grove.api.config import OperatorConfiguration
from grove.api.core import Pod
from grove.api.pod_budget import PodDisruptionBudget
from grove.api.topology import BindingSpec
from grove.cli.config import environment_for, with_bindings
from grove.cli.screens import node_forecast as screen
from grove.insight.topology import addresses
from grove.offline.node_forecast.inputs import Action, ClusterState, Scenario
from grove.offline.node_forecast.run import forecast_nodes
from grove.runtime.codec import Codec, encode
from tests.support.maintenance import instances
from tests.support.manifests import binding, gpus
from tests.support.placing import CONFIG

_versions = itertools.count(1)


def model(count=2, most=1, tag="1", *, others=(), fields=None, **template):
    """`instances`, with further cliques, and further `fields` of its group."""
    manifest = instances(count, most, tag, **template)
    manifest["spec"]["template"]["cliques"][:0] = others
    manifest["spec"]["template"]["podCliqueScalingGroups"][0].update(fields or {})
    return manifest


def other_pod(name, node, count=0, *, owner="ReplicaSet", ready=True, **metadata):
    controller = {"apiVersion": "apps/v1", "kind": owner, "name": "o", "uid": "o"}
    metadata |= {"name": name, "namespace": "demo", "uid": name}
    metadata |= {"resourceVersion": str(next(_versions))}
    metadata |= {"ownerReferences": [controller | {"controller": True}] if owner else []}
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    status["containerStatuses"] = [{"name": "main", "started": True, "ready": ready}]
    pod = {"metadata": metadata, "spec": gpus(count) | {"nodeName": node}, "status": status}
    return Codec(Pod).object(encode(pod))


def pod_budget(selector, desired, name="pdb", status=None, **spec):
    manifest = {
        "metadata": {"name": name, "namespace": "demo"},
        "spec": {"selector": selector, **spec},
        "status": {"desiredHealthy": desired, "expectedPods": desired + 1} | (status or {}),
    }
    return Codec(PodDisruptionBudget).object(encode(manifest))


class Told:
    """A forecast, as the command prints it."""

    def __init__(self, datacenter, action, nodes, config=None, other_pods=(), **state):
        taken = [other_pod(f"on-{n}", n, count) for n, count in datacenter.taken.items() if count]
        snapshots = [tenant.snapshot() for tenant in datacenter.sets]
        stored = list(datacenter.harness.view.nodes)
        found = ClusterState(stored, snapshots, [*taken, *other_pods], **state)
        environment = with_bindings(
            environment_for(OperatorConfiguration.model_validate(CONFIG | (config or {}))),
            {"grove-topology": BindingSpec.model_validate(binding()["spec"])},
        )
        scenario = Scenario(action, sorted(set(nodes)))
        self._forecast = forecast_nodes(found, scenario, environment, datacenter.now)
        self._places = addresses(stored, environment.bindings)
        self.json = screen.as_json(self._forecast, self._places, [])
        self.components = {
            f"{c['set']}-{c['setReplica']}-{c['name']}": c for c in self["components"]
        }

    def __getitem__(self, key):
        return self.json[key]

    def text(self, *, folded=True):
        drawn = screen.draw(self._forecast, self._places, None, folded=folded)
        return "\n".join("".join(span.text for span in line).rstrip() for line in drawn)

    @property
    def counts(self):
        """Before, lowest and after, by component."""
        return {name: tuple(c["serving"].values()) for name, c in self.components.items()}

    @property
    def moves(self):
        return [move for component in self["components"] for move in component["moves"]]

    @property
    def summary(self):
        return [(m["from"]["unit"], m["cause"], m["to"]["unit"], m["state"]) for m in self.moves]

    @property
    def reasons(self):
        return [blocker["reason"] for blocker in self["blockers"]]

    @property
    def notes(self):
        return [note["code"] for note in self["notes"]]


def draining(datacenter, *nodes, **options):
    return Told(datacenter, Action.DRAIN, nodes, **options)


def losing(datacenter, *nodes, **options):
    return Told(datacenter, Action.LOSE, nodes, **options)
