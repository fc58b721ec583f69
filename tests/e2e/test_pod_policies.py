"""The startup init container is admitted wherever its pod is."""

from grove.api import kinds
from grove.sandbox.cluster import open_sandbox
from tests.support.manifests import IN_ORDER, clique, pcs, pod_spec
from tests.support.mutation import refusing_pods
from tests.support.namespace import Namespace
from tests.support.operator import Operator

CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
SECCOMP = {"seccompProfile": {"type": "RuntimeDefault"}}
SCC = {
    "apiVersion": kinds.CRD.api_version,
    "kind": kinds.CRD.kind,
    "metadata": {"name": "securitycontextconstraints.security.openshift.io"},
    "spec": {
        "group": "security.openshift.io",
        "scope": "Cluster",
        "names": {"kind": "SecurityContextConstraints", "plural": "securitycontextconstraints"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }
        ],
    },
}
_EVERY = "(object.spec.containers + object.spec.?initContainers.orValue([])).all(c, {})"
# The rules of OpenShift's constraints that concern the fields which Grove may set.
RESTRICTED_V2 = _EVERY.format(
    "c.?securityContext.?runAsUser.orValue(1000650000) / 10000 == 100065 && "
    "c.?securityContext.?seccompProfile.?type.orValue('RuntimeDefault') == 'RuntimeDefault'"
)
ANYUID = _EVERY.format("!c.?securityContext.?seccompProfile.hasValue()")


def ordered(name="app", **container):
    spec = pod_spec(container=container)
    cliques = clique("a", podSpec=spec), clique("b", podSpec=spec)
    return pcs(*cliques, name=name, cliqueStartupType=IN_ORDER)


async def test_openshifts_constraints_admit_it():
    async with open_sandbox(node_count=1, definitions=[SCC]) as sandbox:
        await (operator := Operator(sandbox)).start()
        restricted, anyuid = [await Namespace.create(sandbox, name) for name in ("v2", "anyuid")]
        nobody = {"securityContext": {"runAsUser": 65534}}

        async with refusing_pods(restricted, RESTRICTED_V2, "restricted-v2", like=nobody):
            await restricted.deploy(ordered("plain"))
            await restricted.kubectl(
                "label", "namespace", "v2", "pod-security.kubernetes.io/enforce=restricted"
            )
            security = CONFINED | SECCOMP | {"runAsNonRoot": True}
            await restricted.deploy(ordered("hardened", securityContext=security))
            await restricted.deploy(
                ordered("fixed", securityContext=security | {"runAsUser": 1000650007})
            )
        async with refusing_pods(anyuid, ANYUID, "anyuid", like={"securityContext": SECCOMP}):
            await anyuid.deploy(ordered("plain"))
            await anyuid.deploy(ordered("root", securityContext={"runAsUser": 0}))

        assert [len(await each.pods()) for each in (restricted, anyuid)] == [6, 4]
        operator.kill()


async def test_a_limit_range_with_a_higher_minimum_admits_it(operator, ns):
    least = {"cpu": "250m", "memory": "128Mi"}
    limits = {
        "metadata": {"name": "least"},
        "spec": {"limits": [{"type": "Container", "min": least}]},
    }
    await ns.apply({"apiVersion": "v1", "kind": "LimitRange", **limits})

    await ns.deploy(ordered())

    (waiting,) = (await ns.pods())["app-0-b-0"]["spec"]["initContainers"]
    assert waiting["resources"] == {"requests": least, "limits": least}
