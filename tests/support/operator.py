import hashlib
import itertools
import json
import os
from contextlib import suppress
from pathlib import Path

import yaml

from grove.api import kinds
from grove.runtime.api import Api
from grove.runtime.client import Request
from grove.runtime.election import LEASES
from grove.runtime.errors import ApiError, NotFound
from grove.runtime.objects import ApiResource, Key
from grove.sandbox.cluster import GROVE, LASTING_LEASE
from grove.sandbox.processes import Process
from grove.webhooks.configurations import MUTATING, VALIDATING
from grove.webhooks.registration import is_in_effect
from tests.support import chart, release
from tests.support.forks import Fork
from tests.support.proxy import kubeconfig_for
from tests.support.waiting import eventually
from tests.support.workload_api import STAND_IN_GROUPS

_RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRoleBinding", "ClusterRole")
_REVIEW = ApiResource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
# What docs/operator.md says that --webhook-url needs besides.
_TO_REGISTER = [
    {
        "apiGroups": [MUTATING.group],
        "resources": [MUTATING.plural, VALIDATING.plural],
        "verbs": ["get", "create", "patch", "delete"],
    },
    {"apiGroups": [kinds.SET.group], "resources": [kinds.SET.plural], "verbs": ["create"]},
]
_renderings = {}


async def new_token(sandbox, **spec):
    path = f"/api/v1/namespaces/{chart.HOME}/serviceaccounts/grove-operator/token"
    request = Request("POST", path, body=json.dumps({"spec": spec}).encode())
    return json.loads(await sandbox.client.call(request))["status"]["token"]


def with_own_lease(config, namespace):
    """Unless the configuration says otherwise, the Lease is neither renewed nor lost in a test."""
    election = LASTING_LEASE | {"retryPeriod": "1h", "resourceNamespace": namespace}
    return config | {"leaderElection": election | config.get("leaderElection", {})}


async def remove_lease(sandbox, namespace):
    """That of an operator which was killed, so that its successor need not wait."""
    api, key = Api(sandbox.client, LEASES, dict), Key(namespace, chart.LEASE_NAME)
    with suppress(NotFound):
        await api.delete(key, uid=(await api.get(key))["metadata"]["uid"])


class Operator:
    """The one operator process of the sandbox, which a test may replace.

    It has the chart's ServiceAccount, with the rights that the chart gives for its configuration.
    """

    def __init__(self, sandbox, name="operator"):
        self._sandbox, self._name = sandbox, name
        self.config_file = sandbox.folder / f"{name}.json"
        self._log_start = 0
        self._applied = {}
        self._token = None
        # A restart must change the hash seed, or a dependence on a set's order would not show.
        self._servers = itertools.cycle(range(2))
        self.process = None
        self.options = None

    async def launch(self, **options):
        """`config` is an OperatorConfiguration's content. `webhooks` are the chart's, behind its
        Service, and with `webhook_url` the operator registers its own. With `released`, the
        operator and its chart are those of the last release. With `keeps_lease`, a Lease that is
        held is not removed first. With `cold`, it is a process of its own and no fork."""
        self.kill()
        sandbox, config = self._sandbox, options.get("config", {})
        released = options.get("released", False)
        manifests = await _rendered(config, release.path("manifests/chart") if released else None)
        await self._grant(manifests, _TO_REGISTER if options.get("webhook_url") else [])
        config = with_own_lease(config, chart.HOME)
        if not options.get("keeps_lease"):
            await remove_lease(sandbox, chart.HOME)
        if options.get("webhooks"):
            config["server"] = {"webhooks": await self._register(manifests)}
        route = yaml.safe_load(options.get("kubeconfig", sandbox.kubeconfig).read_text())
        self._token = self._token or await new_token(sandbox, expirationSeconds=86400)
        kubeconfig = kubeconfig_for(
            sandbox.folder / "test.kubeconfig",
            user={"token": self._token},
            **route["clusters"][0]["cluster"],
        )
        self._spawn(config, kubeconfig, options)

    def launch_as_administrator(self, config, **options):
        """With just this configuration, and beside any other operator."""
        self._spawn(config, self._sandbox.kubeconfig, options)

    def _spawn(self, config, kubeconfig, options):
        sandbox, name = self._sandbox, self._name
        log = sandbox.folder / f"{name}.log"
        self.config_file.write_text(json.dumps(config))
        self._log_start = log.stat().st_size if log.exists() else 0
        arguments = sandbox.operator_arguments(
            self.config_file, kubeconfig, webhooks=options.get("webhook_url", False)
        )
        if options.get("released"):
            self.process = sandbox.processes.start(name, release.command(*arguments))
        elif options.get("cold"):
            self.process = sandbox.processes.start(name, [*GROVE, *arguments])
        else:
            with Path(os.devnull).open("rb") as nothing, log.open("ab") as output:
                fork = Fork(arguments, nothing, output, output, sandbox.folder, next(self._servers))
            self.process = Process(name, fork, log)
        self.options = options

    async def start(self, **options):
        self.kill()
        if not options.get("webhook_url"):
            await self.unregister()
        await self.launch(**options)
        await self.says("Started")
        if options.get("webhooks") or options.get("webhook_url"):
            await self.says("Serving admission")
            await self._sandbox.wait_for_admission(self.process)

    async def unregister(self):
        """Remove all webhooks but the real schedulers', and wait for the server to notice."""
        client, real = self._sandbox.client, self._sandbox.real_schedulers
        kept = {each["metadata"]["name"] for scheduler in real for each in scheduler.webhooks}
        for api in (Api(client, kind, dict) for kind in (MUTATING, VALIDATING)):
            for each in (await api.list()).items:
                if (name := each["metadata"]["name"]) not in kept:
                    await api.delete(Key("", name), uid=each["metadata"]["uid"])

        async def unhooked():
            try:
                return not await is_in_effect(client)
            except ApiError:
                return False

        await eventually(unhooked)

    def kill(self):
        if self.process is not None:
            self.process.kill()
        self.options = None

    def log(self):
        *lines, _unfinished = self.process.log.read_bytes()[self._log_start :].split(b"\n")
        return [json.loads(line) for line in lines]

    async def says(self, message, **patience):
        def check():
            self.process.check_running()
            return any(message in entry["msg"] for entry in self.log())

        await eventually(check, **patience)

    async def _grant(self, manifests, further_rules):
        await self._sandbox.ensure_namespace(chart.HOME)
        *rights, role = (m for kind in _RIGHTS for m in manifests if m["kind"] == kind)
        rules = [*map(_with_stand_ins, role["rules"]), *further_rules]
        # A right of no use, by which to tell that the server has taken in the others.
        marker = f"/granted/{hashlib.sha256(json.dumps(rules).encode()).hexdigest()}"
        rules.append({"nonResourceURLs": [marker], "verbs": ["get"]})
        for manifest in (*rights, role | {"rules": rules}):
            if self._applied.get(manifest["kind"]) != manifest:
                await self._apply(manifest)
                self._applied[manifest["kind"]] = manifest

        async def granted():
            spec = {"user": chart.ACCOUNT, "nonResourceAttributes": {"path": marker, "verb": "get"}}
            reviews = Api(self._sandbox.client, _REVIEW, dict)
            return (await reviews.create({"metadata": {}, "spec": spec}))["status"]["allowed"]

        await eventually(granted)

    async def _register(self, manifests):
        """Returns the settings with which the operator is what the Service leads to."""
        for manifest in manifests:
            if manifest["kind"] in (MUTATING.kind, VALIDATING.kind):
                await self._apply(manifest)
            elif manifest["kind"] == kinds.SERVICE.kind:
                service = (await self._apply(manifest))["spec"]
        self._sandbox.operator_address = service["clusterIP"]
        (port,) = (each["port"] for each in service["ports"] if each["name"] == "webhooks")
        return {"serviceNamespace": chart.HOME, "port": port}

    async def _apply(self, manifest):
        kind = manifest["kind"]
        resource = ApiResource(manifest["apiVersion"], kind, f"{kind.lower()}s")
        return await Api(self._sandbox.client, resource, dict).apply(manifest, field_manager="test")


async def _rendered(config, folder):
    # The operator's own default is to have no profile, and the chart's is to have KAI's.
    values = {"config": config | {"scheduler": {"profiles": []} | config.get("scheduler", {})}}
    if (key := (json.dumps(values), folder)) not in _renderings:
        _renderings[key] = list((await chart.render(values, folder or chart.CHART)).values())
    return _renderings[key]


def _with_stand_ins(rule):
    if "workloads" in rule["resources"]:
        return rule | {"apiGroups": [*rule["apiGroups"], *STAND_IN_GROUPS]}
    return rule
