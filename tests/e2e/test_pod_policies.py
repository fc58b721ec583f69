"""The startup init container is admitted wherever its pod is."""

from tests.support.manifests import IN_ORDER, clique, pcs, pod_spec
from tests.support.mutation import refusing_pods

CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
SECCOMP = {"seccompProfile": {"type": "RuntimeDefault"}}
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


async def on_openshift(ns):
    uid_range = "openshift.io/sa.scc.uid-range=1000650000/10000"
    await ns.kubectl("annotate", "namespace", ns.name, uid_range)


async def test_restricted_v2_admits_it_and_so_does_the_restricted_level(operator, ns):
    await on_openshift(ns)
    nobody = {"securityContext": {"runAsUser": 65534}}
    hardened = CONFINED | SECCOMP | {"runAsNonRoot": True}

    async with refusing_pods(ns, RESTRICTED_V2, "restricted-v2", like=nobody):
        await ns.deploy(ordered("plain"))
        level = "pod-security.kubernetes.io/enforce=restricted"
        await ns.kubectl("label", "namespace", ns.name, level)
        await ns.deploy(ordered("hardened", securityContext=hardened))
        await ns.deploy(ordered("fixed", securityContext=hardened | {"runAsUser": 1000650007}))

    assert await users(ns) == {"plain": None, "hardened": 1000650000, "fixed": 1000650007}


async def test_anyuid_admits_it(operator, ns):
    await on_openshift(ns)

    async with refusing_pods(ns, ANYUID, "anyuid", like={"securityContext": SECCOMP}):
        await ns.deploy(ordered("root", securityContext={"runAsUser": 0}))
        await ns.deploy(ordered("other", securityContext={"runAsNonRoot": True}))

    assert await users(ns) == {"root": None, "other": 1000650000}


async def users(ns):
    """By set, that of its init container."""
    return {
        hostname.partition("-")[0]: container["securityContext"].get("runAsUser")
        for hostname, pod in (await ns.pods()).items()
        for container in pod["spec"].get("initContainers", ())
    }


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
