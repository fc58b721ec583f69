"""One test's part of the sandbox, as a user sees it."""

import hashlib
import json
from contextlib import asynccontextmanager, suppress

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.backends.kai import objects as kai
from grove.plan.core.writes import annotating
from grove.runtime.api import Api, PatchType, Selector
from grove.runtime.errors import NotFound
from grove.runtime.informer import Informer
from grove.runtime.manager import Manager
from grove.runtime.objects import ApiResource, Key
from grove.sandbox import SandboxError
from grove.sandbox.nodes import HOLD
from tests.support.audit import Audit
from tests.support.commands import grove
from tests.support.manifests import chat
from tests.support.waiting import eventually

ACCOUNT = ApiResource("v1", "ServiceAccount", "serviceaccounts")
EVENT = ApiResource("v1", "Event", "events")
CONFIG_MAP = ApiResource("v1", "ConfigMap", "configmaps")
QUOTA = ApiResource("v1", "ResourceQuota", "resourcequotas")
GENERATED = (
    kinds.GROUP,
    kinds.CLIQUE,
    kinds.GANG,
    kinds.POD,
    kinds.SERVICE,
    kinds.HPA,
    kinds.REVISION,
)


def condition(obj, type_):
    found = [c for c in obj.get("status", {}).get("conditions", []) if c["type"] == type_]
    assert found, f"{obj['metadata']['name']} has no condition {type_}"
    return found[0]


def uids(objects):
    return {name: obj["metadata"]["uid"] for name, obj in objects.items()}


def tags(pods):
    return [pods[name]["spec"]["containers"][0]["image"].partition(":")[2] for name in sorted(pods)]


def gated(pods):
    return sorted(name for name, pod in pods.items() if pod["spec"].get("schedulingGates"))


class Namespace:
    def __init__(self, sandbox, name):
        self.sandbox = sandbox
        self.name = name
        self._writes, self._audit = [], sandbox.control_plane and Audit(sandbox)

    @classmethod
    async def create(cls, sandbox, name):
        self = cls(sandbox, name)
        await self.api(kinds.NAMESPACE).create({"metadata": {"name": name}})
        await eventually(lambda: self.get(ACCOUNT, "default"))
        return self

    async def clear(self):
        """Deleting the namespace itself would keep the control plane busy for long."""
        for name in await self.list(kinds.SET):
            with suppress(NotFound):
                await self.delete(kinds.SET, name)

    def api(self, kind):
        return Api(self.sandbox.client, kind, dict)

    async def kubectl(self, *arguments, **options):
        return await self.sandbox.kubectl(f"--namespace={self.name}", *arguments, **options)

    async def grove(self, *arguments, stdin=b""):
        flags = f"--kubeconfig={self.sandbox.kubeconfig}", f"--namespace={self.name}"
        return await grove(*flags, *arguments, stdin=stdin)

    async def ask(self, *arguments, stdin=b""):
        """What a command says in JSON."""
        result = await self.grove(*arguments, "--output=json", stdin=stdin)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    async def explained(self, name, *reasons):
        """Wait until `grove explain` gives just these, in this order. Returns their messages."""

        async def check():
            causes = (await self.ask("explain", name))["causes"]
            assert [cause["reason"] for cause in causes] == list(reasons), causes
            return [cause["message"] for cause in causes]

        return await eventually(check)

    async def apply(self, manifest):
        manifest = manifest | {"metadata": manifest["metadata"] | {"namespace": self.name}}
        kind = manifest["kind"]
        resource = ApiResource(manifest["apiVersion"], kind, f"{kind.lower()}s")
        return await self.api(resource).apply(manifest, field_manager="test")

    async def submit(self, manifest, *flags):
        """As a user would. Returns what kubectl printed, warnings and refusals included."""
        options = {"stdin": json.dumps(manifest).encode(), "with_warnings": True}
        try:
            return await self.kubectl("apply", "--filename=-", *flags, **options)
        except SandboxError as error:
            return str(error).removeprefix("kubectl: ")

    async def deploy(self, manifest):
        await self.apply(manifest)
        return await self.progress(manifest["metadata"]["name"], "Complete")

    async def run_a_canary(self, manifest=None):
        """Takes the operator through every queue and every delay that it has."""
        running = await self.deploy(manifest or chat())
        await self.delete(kinds.SET, running["metadata"]["name"])
        await self.has_exactly(kinds.POD, [])

    async def limit(self, scopes=(), **hard):
        quota = {"metadata": {"name": "cap"}, "spec": {"hard": hard, "scopes": list(scopes)}}
        await self.apply({"apiVersion": QUOTA.api_version, "kind": QUOTA.kind, **quota})

        async def counted():
            status = (await self.get(QUOTA, "cap")).get("status", {})
            return status.get("hard") == hard and status.get("used", {}).keys() == hard.keys()

        await eventually(counted)

    async def get(self, kind, name):
        return await self.api(kind).get(Key(self.name, name))

    async def list(self, kind, **options):
        listing = await self.api(kind).list(self.name, **options)
        return {obj["metadata"]["name"]: obj for obj in listing.items}

    async def patch(self, kind, name, patch, **options):
        return await self.api(kind).patch(Key(self.name, name), patch, **options)

    async def set_pod_status(self, pod, **status):
        options = {"type_": PatchType.STRATEGIC, "subresource": "status"}
        await self.patch(kinds.POD, pod["metadata"]["name"], {"status": status}, **options)

    async def crash(self, pod, *, recovers=False):
        container = pod["status"]["containerStatuses"][0] | {
            "ready": recovers,
            "restartCount": 1,
            "lastState": {"terminated": {"exitCode": 1}},
        }
        conditions = [{"type": "Ready", "status": str(recovers)}]
        await self.set_pod_status(pod, conditions=conditions, containerStatuses=[container])

    async def let_start(self, pod):
        await self.patch(kinds.POD, pod["metadata"]["name"], annotating({HOLD: None}))

    async def delete(self, kind, name):
        uid = (await self.get(kind, name))["metadata"]["uid"]
        await self.api(kind).delete(Key(self.name, name), uid=uid)

    async def pods(self):
        """Pods that are not terminating, by hostname. No two may share one."""
        pods = (await self.list(kinds.POD, labels=Selector(labels.MANAGED))).values()
        present = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        by_hostname = {pod["spec"]["hostname"]: pod for pod in present}
        assert len(by_hostname) == len(present), "two pods share a hostname"
        return by_hostname

    async def scale_of(self, kind, name):
        url = f"/apis/{kind.api_version}/namespaces/{self.name}/{kind.plural}/{name}/scale"
        return json.loads(await self.kubectl("get", "--raw", url))

    async def selected_by(self, kind, name):
        """The hostnames of the pods that an autoscaler of this object would look at."""
        selector = (await self.scale_of(kind, name))["status"]["selector"]
        listing = await self.kubectl("get", "pods", f"--selector={selector}", "--output=json")
        pods = json.loads(listing)["items"]
        return sorted(
            p["spec"]["hostname"] for p in pods if "deletionTimestamp" not in p["metadata"]
        )

    def pod_group_name(self, kind, gang):
        """KAI's names end with a hash of the namespace."""
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:8]
        return f"{gang}-{digest}" if kind == kai.POD_GROUP else gang

    async def ready_pods(self, hostnames):
        """Wait until exactly these pods exist and are ready."""

        async def check():
            pods = await self.pods()
            assert sorted(pods) == sorted(hostnames)
            assert all(condition(pod, "Ready")["status"] == "True" for pod in pods.values())
            return pods

        return await eventually(check)

    async def progress(self, name, reason, saying="", kind=kinds.SET):
        """Wait until the current generation is Progressing for this reason, and return it."""

        async def check():
            obj = await self.get(kind, name)
            progress = condition(obj, "Progressing")
            assert progress["observedGeneration"] == obj["metadata"]["generation"]
            assert progress["reason"] == reason, progress["message"]
            assert saying in progress["message"]
            return obj

        return await eventually(check)

    async def says(self, kind, name, type_, status, reason=None):
        """Wait until the object has this condition, and return the object."""

        async def check():
            obj = await self.get(kind, name)
            found = condition(obj, type_)
            assert (found["status"], found["reason"]) == (status, reason or found["reason"])
            return obj

        return await eventually(check)

    async def replaced(self, before, hostnames):
        """Wait until exactly these of the pods are new, and all are ready."""

        async def check():
            pods = await self.ready_pods(before)
            assert sorted(dict(uids(pods).items() - uids(before).items())) == sorted(hostnames)
            return pods

        return await eventually(check)

    def watching(self, measure):
        """Yields a list that gets `measure` of the ready pods' hostnames, after every pod event."""
        return self.watching_pods(lambda pods: measure({pod.spec.hostname for pod in pods}))

    @asynccontextmanager
    async def watching_pods(self, measure):
        """The same, with `measure` of the ready pods themselves."""
        ready, values = {}, []

        def on_change(change):
            pod = change.objects[-1]
            ready.pop(pod.metadata.uid, None)
            if change.new and pod.live and pod.ready and pod.metadata.namespace == self.name:
                ready[pod.metadata.uid] = pod
            if not change.replayed:
                values.append(measure(ready.values()))

        manager, pods = Manager(), Informer(Api(self.sandbox.client, kinds.POD, Pod))
        pods.subscribe(on_change)
        manager.informers.append(pods)
        async with manager.running():
            await eventually(manager.synced.is_set)
            yield values

    async def has_exactly(self, kind, names):
        async def check():
            objects = await self.list(kind)
            assert sorted(objects) == sorted(names)
            return objects

        return await eventually(check)

    async def event(self, reason):
        async def check():
            events = await self.list(EVENT, fields=Selector({"reason": reason}))
            assert events, f"no Event {reason}"
            return next(iter(events.values()))

        return await eventually(check)

    def pod_writes(self, verb):
        return [w for w in self.operator_writes() if w[:2] == (verb, "pods") and w[3] < 300]

    def operator_writes(self):
        """From the API server's audit log: verb, resource, name and status code."""
        entries = self._audit.new_writes(f'"{self.name}"')
        self._writes += [
            (
                entry["verb"],
                "/".join(filter(None, (target["resource"], target.get("subresource")))),
                target.get("name"),
                entry["responseStatus"]["code"],
            )
            for entry in entries
            if (target := entry["objectRef"]).get("namespace") == self.name
        ]
        return list(self._writes)
