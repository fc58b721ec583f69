"""Runs the real Go Grove on a sandbox, from a folder with `grove-operator` and `crds/`."""

import base64
import json
import os
from pathlib import Path

from grove.api import kinds
from grove.runtime.api import Api
from grove.runtime.errors import ApiError
from grove.runtime.objects import Key
from grove.sandbox import SandboxError
from grove.sandbox.control_plane import ADDRESS, OPERATOR, free_port
from grove.webhooks.configurations import MUTATING, VALIDATING
from tests.support import chart
from tests.support.waiting import eventually

VARIABLE = "GO_GROVE_ASSETS"
# As its chart registers them: the configuration's kind and name, what it admits, and the path.
_WEBHOOKS = (
    (MUTATING, "podcliqueset-defaulting-webhook", kinds.SET, "default-podcliqueset"),
    (VALIDATING, "podcliqueset-validating-webhook", kinds.SET, "validate-podcliqueset"),
    (VALIDATING, "clustertopology-validating-webhook", kinds.BINDING, "validate-clustertopology"),
)
_CONTROLLERS = ("podCliqueSet", "podClique", "podCliqueScalingGroup")
# Go Grove reads its Lease's namespace from a pod's file, so it gets a /var/run of its own.
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_AS_IN_A_POD = (
    *("unshare", "--map-root-user", "--mount", "sh", "-ec"),
    f"mount --no-mtab -t tmpfs tmpfs /var/run; mkdir -p {_ACCOUNT}; "
    f'printf {chart.HOME} > {_ACCOUNT}/namespace; exec "$0" "$@"',
)


def assets():
    """The folder, or None if the variable is not set."""
    return Path(os.environ[VARIABLE]).absolute() if os.environ.get(VARIABLE) else None


async def start(sandbox, *, unthrottled=False, config=None):
    """Puts Go Grove's CRDs in place of Grove's. Returns its process once it admits and reconciles.

    It has its chart's settings, and `config` replaces whole sections of them.
    """
    if (folder := assets()) is None:
        raise SandboxError(f"{VARIABLE} does not name a folder with Go Grove")
    await sandbox.kubectl("replace", "--filename", folder / "crds")
    # kubectl would go on asking for v1beta1, which only Grove's CRDs serve.
    await sandbox.kubectl("api-resources")
    await sandbox.ensure_namespace(chart.HOME)
    settings = _settings(sandbox, unthrottled) | (config or {})
    file = sandbox.folder / "go-grove.json"
    file.write_text(json.dumps(settings))
    environment = {
        "KUBECONFIG": str(sandbox.control_plane.kubeconfig(OPERATOR)),
        "GROVE_INIT_CONTAINER_IMAGE": "grove-initc",
    }
    (sandbox.folder / "go-grove.log").unlink(missing_ok=True)
    command = *_AS_IN_A_POD, folder / "grove-operator", f"--config={file}"
    process = sandbox.processes.start("go-grove", command, environment)

    def reconciles():
        process.check_running()
        return process.log.read_text().count('"Starting workers"') >= len(_CONTROLLERS)

    await eventually(reconciles)
    await _register(sandbox, settings["server"]["webhooks"]["port"])
    await eventually(lambda: _admits(sandbox))
    return process


async def uninstall(sandbox, process):
    """Does what `helm uninstall` does: it ends the process and deletes the webhooks."""
    process.popen.terminate()
    await eventually(lambda: process.popen.poll() is not None)
    for kind, name, *_ in _WEBHOOKS:
        api, key = Api(sandbox.client, kind, dict), Key("", name)
        await api.delete(key, uid=(await api.get(key))["metadata"]["uid"])


def _settings(sandbox, unthrottled):
    qps, burst, workers = (5000, 5000, 20) if unthrottled else (100, 150, 3)
    certificates = sandbox.folder / "go-grove-certs"
    certificates.mkdir(exist_ok=True)
    (certificates / "tls.crt").write_bytes(sandbox.control_plane.certificate.read_bytes())
    (certificates / "tls.key").write_bytes(sandbox.control_plane.key.read_bytes())
    servers = {
        name: {"bindAddress": ADDRESS, "port": free_port()}
        for name in ("webhooks", "healthProbes", "metrics")
    }
    servers["webhooks"] |= {"serverCertDir": str(certificates), "certProvisionMode": "manual"}
    return {
        "apiVersion": "operator.config.grove.io/v1alpha1",
        "kind": "OperatorConfiguration",
        "runtimeClientConnection": {"qps": qps, "burst": burst},
        "leaderElection": {"enabled": True, "resourceName": chart.LEASE_NAME},
        "server": servers,
        "controllers": {name: {"concurrentSyncs": workers} for name in _CONTROLLERS},
        "scheduler": {"profiles": [{"name": "default-scheduler"}, {"name": "kai-scheduler"}]},
        "logLevel": "info",
        "logFormat": "json",
    }


async def _register(sandbox, port):
    bundle = base64.b64encode(sandbox.control_plane.certificate.read_bytes()).decode()
    for kind, name, admitted, path in _WEBHOOKS:
        url = f"https://{ADDRESS}:{port}/webhooks/{path}"
        rule = {
            "apiGroups": [admitted.group],
            "apiVersions": [admitted.version],
            "operations": ["CREATE", "UPDATE"],
            "resources": [admitted.plural],
        }
        webhook = {
            "name": f"{path}.webhooks.grove.io",
            "clientConfig": {"url": url, "caBundle": bundle},
            "rules": [rule],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        manifest = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}}
        api = Api(sandbox.client, kind, dict)
        await api.apply(manifest | {"webhooks": [webhook]}, field_manager="test")


async def _admits(sandbox):
    """Checks that a dry run gets its defaults, and that a wrong one is refused by the webhook."""

    async def answer(minimum):
        pod_spec = {"containers": [{"name": "a", "image": "a"}]}
        spec = {"roleName": "a", "replicas": 1, "minAvailable": minimum, "podSpec": pod_spec}
        metadata = {"name": "probe", "namespace": chart.HOME}
        template = {"cliques": [{"name": "a", "spec": spec}]}
        head = {"apiVersion": kinds.SET.api_version, "kind": kinds.SET.kind}
        manifest = head | {"metadata": metadata, "spec": {"template": template}}
        sets = Api(sandbox.client, kinds.SET, dict)
        try:
            return str(await sets.create(manifest, dry_run=True))
        except ApiError as error:
            return str(error)

    assert "'terminationDelay'" in (said := await answer(1)), said
    assert '"validate-podcliqueset.webhooks.grove.io" denied' in (said := await answer(2)), said
