"""The webhook configurations, which tell an API server when and where to call Grove."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from grove.api import kinds, labels
from grove.api.base import Manifest, View
from grove.api.crds import DEFINITIONS
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta

_API = "admissionregistration.k8s.io/v1"
MUTATING = Kind(_API, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING = Kind(_API, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")

TIMEOUT_SECONDS = 10
EVICTION_TIMEOUT_SECONDS = 4
"""Short, since a pod of others whose name looks like Grove's waits this long if Grove hangs."""
CERTIFICATE_COMPONENT = "webhook"

GENERATED_PREFIX, GENERATED_SUFFIX = 58, "[a-z0-9]{5}"
"""The API server names a pod by at most this much of `generateName`, and a random suffix."""


@dataclass(frozen=True, slots=True)
class StoredConfiguration(View):
    metadata: ObjectMeta
    webhooks: tuple[Manifest, ...] = ()


class Hook(NamedTuple):
    """One of Grove's webhooks. Its names and path are those of Go Grove, if that has it too."""

    kind: Kind
    configuration: str
    name: str
    path: str


DEFAULTING = Hook(
    MUTATING,
    "podcliqueset-defaulting-webhook",
    "pcs.defaulting.webhooks.grove.io",
    "/webhooks/default-podcliqueset",
)
VALIDATION = Hook(
    VALIDATING,
    "podcliqueset-validating-webhook",
    "pcs.validating.webhooks.grove.io",
    "/webhooks/validate-podcliqueset",
)
AUTHORIZER = Hook(
    VALIDATING, "authorizer-webhook", "authorizer.webhooks.grove.io", "/webhooks/authorizer-webhook"
)
BINDINGS = Hook(
    VALIDATING,
    "clustertopology-validating-webhook",
    "clustertopology.validating.webhooks.grove.io",
    "/webhooks/validate-clustertopology",
)
EVICTIONS = Hook(
    VALIDATING,
    "grove-eviction-validating-webhook",
    "eviction.validating.webhooks.grove.io",
    "/webhooks/validate-eviction",
)
HOOKS = (AUTHORIZER, BINDINGS, DEFAULTING, EVICTIONS, VALIDATION)


def _cel_changed(field: str, apart_from: str = "") -> str:
    """Returns a CEL expression for whether a map in the metadata has changed."""
    paths = (f"{variable}.metadata.{field}" for variable in ("object", "oldObject"))
    new, old = (f"(has({path}) ? {path} : {{}})" for path in paths)
    if not apart_from:
        return f"{new} != {old}"
    return (
        f"{new}.exists(k, k != '{apart_from}' && !(k in {old} && {new}[k] == {old}[k])) || "
        f"{old}.exists(k, k != '{apart_from}' && !(k in {new}))"
    )


def _cel_same(path: str, *apart_from: str) -> str:
    """Returns a CEL expression for whether the map at `path` is unchanged, but for some keys."""
    new, old, skipped = f"object{path}", f"oldObject{path}", f"k in {json.dumps(apart_from)}"
    return (
        f"{new}.all(k, {skipped} || k in {old} && {new}[k] == {old}[k]) && "
        f"{old}.all(k, {skipped} || k in {new})"
    )


# The API server evaluates these itself, so finalizers can go even while no operator answers, and
# the operator's own writes to a set never wait for its webhook.
_IS_AN_EDIT = (
    "oldObject == null || !has(object.spec) || object.spec != oldObject.spec || "
    f"{_cel_changed('labels')} || {_cel_changed('annotations', labels.ACCEPTED)}"
)
_ONLY_REMOVES_FINALIZERS = (
    "request.operation == 'UPDATE' && (!has(object.metadata.finalizers) || "
    "has(oldObject.metadata.finalizers) && "
    "object.metadata.finalizers.all(f, f in oldObject.metadata.finalizers)) && "
    f"{_cel_same('', 'metadata')} && {_cel_same('.metadata', 'finalizers', 'managedFields')}"
)
# SET-INDEX-CLIQUE-SUFFIX, or a name that was cut short, perhaps before its index.
_MAY_BE_OURS = (
    f"request.name.matches('^(.+-[0-9]+-.+-|.{{{GENERATED_PREFIX}}}){GENERATED_SUFFIX}$')"
)


def configuration(
    hook: Hook,
    name: str,
    client_config: Callable[[Hook], Manifest],
    exempt_users: list[str],
    failure_policy: Literal["Fail", "Ignore"] = "Fail",
) -> Manifest:
    edited = kinds.BINDING if hook is BINDINGS else kinds.SET
    scopes = {AUTHORIZER: _authorizer_scope(exempt_users), EVICTIONS: _evictions()}
    webhook: Manifest = {
        "name": hook.name,
        "clientConfig": client_config(hook),
        "admissionReviewVersions": ["v1"],
        "failurePolicy": failure_policy,
        "matchPolicy": "Exact",
        "sideEffects": "None",
        "timeoutSeconds": TIMEOUT_SECONDS,
    }
    webhooks = [webhook | scopes.get(hook, _edits_of(edited))]
    if hook is BINDINGS:  # A deletion must not need an operator. Sets hold their pods after one.
        deletion = {"name": f"deletion.{hook.name}", "rules": [_rule(edited, "DELETE")]}
        webhooks.append(webhook | deletion | {"failurePolicy": "Ignore"})
    return {
        "apiVersion": hook.kind.api_version,
        "kind": hook.kind.kind,
        "metadata": {"name": name, "labels": labels.MANAGED},
        "webhooks": webhooks,
    }


def _edits_of(kind: Kind) -> Manifest:
    return {
        "rules": [_rule(kind, "CREATE", "UPDATE")],
        "matchConditions": [{"name": "is-an-edit", "expression": _IS_AN_EDIT}],
    }


def _evictions() -> Manifest:
    """Fails open, so that no outage holds other pods. See `protected_pods` for the rest."""
    return {
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": EVICTION_TIMEOUT_SECONDS,
        "rules": [_rule(kinds.POD, "CREATE") | {"resources": ["pods/eviction"]}],
        "matchConditions": [{"name": "may-be-groves", "expression": _MAY_BE_OURS}],
    }


def _authorizer_scope(exempt_users: list[str]) -> Manifest:
    """Selects what the authorizer guards. Only Go Grove made Secrets, accounts and roles."""
    guarded = (
        kinds.SERVICE,
        kinds.HPA,
        kinds.HPA._replace(api_version="autoscaling/v1"),
        kinds.REVISION,
        kinds.SECRET,
        Kind("v1", "ServiceAccount", "serviceaccounts"),
        Kind("rbac.authorization.k8s.io/v1", "Role", "roles"),
        Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
    )
    own = (kinds.CLIQUE, kinds.GROUP, kinds.GANG)
    # The webhook's own certificate must be writable while nothing serves with it.
    not_the_certificate = {
        "key": labels.COMPONENT,
        "operator": "NotIn",
        "values": [CERTIFICATE_COMPONENT],
    }
    exempt = f"request.userInfo.username in {json.dumps(exempt_users, ensure_ascii=False)}"
    return {
        "rules": [
            *(_rule(kind, "CREATE", "UPDATE", "DELETE") for kind in own),
            *(_rule(kind, "UPDATE", "DELETE") for kind in guarded),
            _rule(kinds.POD, "UPDATE"),
        ],
        "objectSelector": {
            "matchLabels": labels.MANAGED,
            "matchExpressions": [not_the_certificate],
        },
        "matchConditions": [
            {"name": "not-exempt", "expression": f"!({exempt})"},
            {"name": "not-just-finalizers", "expression": f"!({_ONLY_REMOVES_FINALIZERS})"},
        ],
    }


def _rule(kind: Kind, *operations: str) -> Manifest:
    versions = next((crd.versions for crd in DEFINITIONS if crd.kind == kind), (kind.version,))
    return {
        "apiGroups": [kind.group],
        "apiVersions": list(versions),
        "resources": [kind.plural],
        "operations": list(operations),
        "scope": "Cluster" if kind == kinds.BINDING else "Namespaced",
    }


def new_token() -> str:
    """Returns a random last segment for a webhook's path, which only the API server should know.

    Responses reveal what exists in the cluster, and by default an API server presents no
    credentials to a webhook. The token is known only to readers of the webhook configurations.
    """
    return secrets.token_hex(16)


def lacks_token(path: str) -> bool:
    return path in ("", *(hook.path for hook in HOOKS))
