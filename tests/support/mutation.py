"""Someone else's admission, in one namespace."""

import base64
import json
from contextlib import asynccontextmanager

from aiohttp import web

from grove.api import kinds
from grove.runtime.errors import Invalid
from grove.runtime.listeners import listening
from grove.runtime.objects import ApiResource
from grove.sandbox.control_plane import ADDRESS, free_port
from grove.webhooks.certs.tls import self_signed
from grove.webhooks.configurations import MUTATING
from tests.support.manifests import pod_spec
from tests.support.placing import cluster_wide
from tests.support.waiting import eventually

_POLICY = ApiResource(
    MUTATING.api_version, "ValidatingAdmissionPolicy", "validatingadmissionpolicies"
)
_BINDING = ApiResource(
    MUTATING.api_version, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"
)


def _selector(ns):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}}


def _rule(operations, *resources):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": list(operations)}
    return rule | {"resources": ["pods", *resources]}


def _dry_run_a_pod(ns, container=None):
    metadata = {"namespace": ns.name, "name": "probe", "labels": {"probe": "true"}}
    return ns.api(kinds.POD).create(
        {"metadata": metadata, "spec": pod_spec(container=container)}, dry_run=True
    )


@asynccontextmanager
async def overwriting(ns, pointer, value, operations=("CREATE", "UPDATE"), kind=kinds.POD):
    """A mutating webhook that sets one field. Yields the requests for objects of that kind."""
    requests, probed = [], []

    async def mutate(http):
        review = await http.json()
        request = review["request"]
        response = {"uid": request["uid"], "allowed": True}
        if request.get("name") == "probe":
            probed.append(request)
        elif request["kind"]["kind"] == kind.kind:
            requests.append(request)
            patch = json.dumps([{"op": "add", "path": pointer, "value": value}]).encode()
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
        return web.json_response({**review, "request": None, "response": response})

    async def is_called():
        await _dry_run_a_pod(ns)
        return bool(probed)

    app, port, (tls, ca) = web.Application(), free_port(), self_signed(ADDRESS)
    app.router.add_post("/", mutate)
    client = {"url": f"https://{ADDRESS}:{port}/", "caBundle": base64.b64encode(ca).decode()}
    webhook = {
        "name": "other.example.com",
        "clientConfig": client,
        "rules": [_rule(operations, kinds.SERVICE.plural)],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        **_selector(ns),
    }
    configuration = {"metadata": {"name": ns.name}, "webhooks": [webhook]}
    async with listening(app, ADDRESS, port, tls), cluster_wide(ns, MUTATING, configuration):
        await eventually(is_called)
        yield requests


def change_freeze(ns):
    return refusing_pods(ns, "false", "change freeze")


@asynccontextmanager
async def refusing_pods(ns, unless, message, like=None):
    """A policy for new pods. `like` are fields of a container that it refuses."""
    policy = {
        "matchConstraints": {"resourceRules": [_rule(["CREATE"])]},
        "validations": [{"expression": unless, "message": message}],
    }
    binding = {"policyName": ns.name, "validationActions": ["Deny"]}
    binding["matchResources"] = _selector(ns)

    async def is_in_effect():
        try:
            await _dry_run_a_pod(ns, like)
        except Invalid:
            return True
        return False

    async with (
        cluster_wide(ns, _POLICY, {"metadata": {"name": ns.name}, "spec": policy}),
        cluster_wide(ns, _BINDING, {"metadata": {"name": ns.name}, "spec": binding}),
    ):
        await eventually(is_in_effect)
        yield
