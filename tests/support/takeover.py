"""Hands a cluster from the real Go Grove to Grove and back, by the steps of docs/takeover.md."""

import json
import os
import re
import textwrap

from grove.api import kinds, labels
from grove.sandbox.nodes import HOLD
from tests.support import real_go_grove
from tests.support.commands import grove, run
from tests.support.manifests import EXPLICIT, KAI, RACK, ROOT, clique, group, on_kai, pack, pcs
from tests.support.namespace import uids
from tests.support.placing import domains, lose
from tests.support.waiting import eventually

PAGE = (ROOT / "docs/takeover.md").read_text()
BLOCKS = [textwrap.dedent(block) for block in re.findall(r"```sh\n(.*?) *```", PAGE, re.DOTALL)]
PATIENCE = 180


class Cluster:
    """One namespace of sets, under either operator."""

    def __init__(self, ns, installation, scheduler):
        self.ns, self.on_kai = ns, scheduler == KAI
        self._installation, self._go_grove = installation, None
        self._config = {"topologyAwareScheduling": {"enabled": self.on_kai}}

    def app(self, name, tag="1", *, replicas=1, held=False, role_names=True):
        """An autoscaled clique that starts after a group, which has two scaled gangs."""
        changing = {"image": f"m:{tag}", "annotations": {HOLD: ""} if held else {}}
        scaling = {"minReplicas": 1, "maxReplicas": 5}
        cliques = (
            clique(
                "web",
                3,
                minAvailable=1,
                startsAfter=["worker"],
                autoScalingConfig=scaling,
                **changing,
            ),
            clique("leader"),
            clique("worker", 2, startsAfter=["leader"], **changing),
        )
        for each in cliques if role_names else ():
            each["spec"]["roleName"] = each["name"]
        packed = pack("rack", name="racks") if self.on_kai else {}
        groups = [group("g", "leader", "worker", replicas=3, scaleConfig=scaling) | packed]
        build = on_kai if self.on_kai else pcs
        return build(
            *cliques, name=name, replicas=replicas, groups=groups, cliqueStartupType=EXPLICIT
        )

    async def apply(self, *manifests):
        for manifest in manifests:
            await self.ns.kubectl("apply", "--filename=-", stdin=json.dumps(manifest).encode())

    async def sh(self, script):
        sandbox = self.ns.sandbox
        environment = {
            "PATH": f"{sandbox.kubectl_path.parent}:{os.environ['PATH']}",
            "KUBECONFIG": str(sandbox.kubeconfig),
            "KUBECACHEDIR": str(sandbox.folder / "kubectl-cache"),
        }
        result = await run(
            "bash", "-eo", "pipefail", "-c", script, env=environment, cwd=sandbox.folder
        )
        assert result.code == 0, result.stderr
        return result.stdout

    async def follow(self, words, name=""):
        """Runs the page's one block of commands that has these words, but for helm's lines."""
        (block,) = (block for block in BLOCKS if words in block)
        return await self.sh(re.sub(r"(?m)^helm .*", "", block).replace("pcs NAME", f"pcs {name}"))

    async def start_go_grove(self):
        self._go_grove = await real_go_grove.start(self.ns.sandbox, config=self._config)

    async def take_over(self, *not_at_rest):
        sandbox = self.ns.sandbox
        await self.follow("> grove-objects.yaml")
        await real_go_grove.uninstall(sandbox, self._go_grove)
        upgrade = await grove("crds", "--install", f"--kubeconfig={sandbox.kubeconfig}")
        assert upgrade.stdout.count(" upgraded\n") == 5, upgrade
        for name in not_at_rest:
            await self.follow("grove.io/paused", name)
        await self._installation.deploy("install", {"replicaCount": 1, "config": self._config})
        await self.complete(but=not_at_rest)

    async def go_back(self):
        await self.complete()
        await self._installation.uninstall()
        await self.ns.sandbox.kubectl("replace", "--filename", real_go_grove.assets() / "crds")
        await self.follow("api-resources")
        await self.follow("OnDelete")
        await self.follow("pod-group-name")
        await self.start_go_grove()
        await eventually(lambda: self.follow("--dry-run=server"))  # A status may conflict.
        await self.at_rest(updated=False)
        for name in await self.ns.list(kinds.SET):
            await self.follow("RollingRecreate", name)
        await self.at_rest(updated=False)

    async def complete(self, but=()):
        for name in (await self.ns.list(kinds.SET)).keys() - but:
            await self.ns.progress(name, "Complete")

    async def at_rest(self, *, updated=True):
        """Waits until Go Grove has acted on every object and all pods are ready. Returns them."""

        async def check():
            sets = await self.ns.list(kinds.SET)
            for kind, count in (
                (kinds.SET, "availableReplicas"),
                (kinds.GROUP, "availableReplicas"),
                (kinds.CLIQUE, "readyReplicas"),
            ):
                for name, each in (await self.ns.list(kind)).items():
                    status, size = each.get("status", {}), each["spec"]["replicas"]
                    assert status.get("observedGeneration") == each["metadata"]["generation"], name
                    assert status[count] == size, name
                    owner = sets[each["metadata"].get("labels", {}).get(labels.PART_OF, name)]
                    assert owner.get("status", {}).get("currentGenerationHash", "?") in str(status)
                    if updated:
                        assert status["updatedReplicas"] == size, name
                        assert "updateEndedAt" in status.get("updateProgress", ["updateEndedAt"])
            groups = [each["spec"] for each in (await self.ns.list(kinds.GROUP)).values()]
            cliques, pods = (await self.ns.list(kinds.CLIQUE)).values(), await self.ns.pods()
            members = sum(labels.GROUP in each["metadata"]["labels"] for each in cliques)
            assert members == sum(spec["replicas"] * len(spec["cliqueNames"]) for spec in groups)
            assert len(pods) == sum(each["spec"]["replicas"] for each in cliques)
            return await self.ns.ready_pods(pods)

        return await eventually(check, PATIENCE)

    async def repairs_and_scales(self, *names):
        """In each set, two lost pods come back, and a clique, a group and the set grow."""
        ns, before = self.ns, await self.ns.pods()
        lost = [f"{name}-0-{pod}" for name in names for pod in ("web-1", "g-1-worker-0")]
        await lose(ns, *lost)
        await ns.replaced(before, lost)
        added = []
        for name in names:
            replicas = (await ns.get(kinds.SET, name))["spec"]["replicas"]
            pods = (await ns.get(kinds.CLIQUE, f"{name}-0-web"))["spec"]["replicas"]
            instances = (await ns.get(kinds.GROUP, f"{name}-0-g"))["spec"]["replicas"]
            await ns.kubectl("scale", f"pclq/{name}-0-web", f"--replicas={pods + 1}")
            await ns.kubectl("scale", f"pcsg/{name}-0-g", f"--replicas={instances + 1}")
            await ns.kubectl("scale", f"pcs/{name}", f"--replicas={replicas + 1}")
            added += f"{name}-0-web-{pods}", *instance(f"{name}-0-g-{instances}")
            added += replica(f"{name}-{replicas}")
        after = await ns.ready_pods([*before, *added])
        assert new(before, after) == sorted([*lost, *added])
        services = await ns.list(kinds.SERVICE)
        for hostname, pod in after.items():
            selector = services[pod["spec"]["subdomain"]]["spec"]["selector"]
            assert selector.items() <= pod["metadata"]["labels"].items(), (
                f"{hostname} is not in DNS"
            )
            if self.on_kai and "-g-" in hostname:
                assert len(domains(after, RACK, re.sub("(leader|worker).*", "", hostname))) == 1
        return after


def instance(name):
    return [f"{name}-{pod}" for pod in ("leader-0", "worker-0", "worker-1")]


def replica(name):
    return [pod for i in range(3) for pod in (f"{name}-web-{i}", *instance(f"{name}-g-{i}"))]


def new(before, after):
    return sorted(dict(uids(after).items() - uids(before).items()))
