"""ComputeDomains and shared claims, which the real scheduler allocates from a simulated driver."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from grove.api import kinds
from grove.features.mnnvl import COMPUTE_DOMAIN as DOMAIN
from grove.runtime.objects import Key
from tests.support.manifests import (
    ALL,
    EACH,
    RACK,
    ROOT,
    claim_template,
    clique,
    gpus,
    group,
    nvlink,
    pack,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.namespace import GENERATED, condition, uids
from tests.support.placing import CONFIG, domains
from tests.support.proxy import Fault
from tests.support.views import seconds
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.usefixtures("operator", "_free_nodes"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]

CLAIM = kinds.CLAIM


def linked(scope=None, **fields):
    groups = [group("g", "w", replicas=2)]
    metadata = {"annotations": nvlink("x", scope)}
    return pcs(clique("w", podSpec=gpus(1)), groups=groups, metadata=metadata, **fields)


@asynccontextmanager
async def terminating_slowly(ns, hostname):
    """The pod's deletion, which the block must cause and await, takes until the block ends."""
    name = (await ns.pods())[hostname]["metadata"]["name"]
    await ns.patch(kinds.POD, name, {"metadata": {"finalizers": ["test.grove.io/hold"]}})

    async def deleted():
        return "deletionTimestamp" in (await ns.get(kinds.POD, name))["metadata"]

    yield lambda: eventually(deleted)
    await ns.patch(kinds.POD, name, {"metadata": {"finalizers": None}})


async def intact(ns, kind, names, **options):
    async def check():
        found = await ns.list(kind, **options)
        assert sorted(found) == names
        assert not any("deletionTimestamp" in each["metadata"] for each in found.values())
        return found

    return await eventually(check)


async def test_the_gb200_example_puts_each_instance_into_one_nvlink_domain(ns):
    example = ROOT / "examples/gb200/nvl72.yaml"
    try:
        assert "Warning" not in await ns.kubectl("apply", "-f", example, with_warnings=True)
        await ns.progress("wide", "Complete")
    finally:
        await ns.kubectl("annotate", "ct/nvl72", "grove.io/allow-level-removal=true")
        await ns.kubectl("delete", "ct/nvl72")

    pods = await ns.pods()
    await intact(ns, DOMAIN, ["wide-0-instance-0-ranks", "wide-0-instance-1-ranks"])
    assert [len(domains(pods, RACK, f"wide-0-instance-{k}")) for k in "01"] == [1, 1]
    assert len({pod["spec"]["nodeName"] for pod in pods.values()}) == 8


async def test_a_domain_outlasts_its_pods_and_no_more_at_scale_in_zero_and_deletion(ns):
    await ns.deploy(linked("group-replica", replicas=2))
    await ns.event("ComputeDomainCreateSuccessful")

    async with terminating_slowly(ns, "app-1-g-1-w-0") as deleted:
        await ns.kubectl("scale", "pcs/app", "--replicas=1")
        await deleted()
        await intact(ns, DOMAIN, ["app-0-g-0-x", "app-0-g-1-x", "app-1-g-1-x"])
    await ns.kubectl("scale", "pcs/app", "--replicas=0")
    await intact(ns, DOMAIN, [])
    await ns.event("ComputeDomainDeleteSuccessful")

    await ns.kubectl("scale", "pcs/app", "--replicas=1")
    await ns.ready_pods(["app-0-g-0-w-0", "app-0-g-1-w-0"])
    async with terminating_slowly(ns, "app-0-g-1-w-0") as deleted:
        await ns.delete(kinds.SET, "app")
        await deleted()
        await intact(ns, DOMAIN, ["app-0-g-1-x"])
        await ns.progress("app", "Reconciling", "its pods to leave ComputeDomain app-0-g-1-x")
    for kind in (kinds.SET, DOMAIN, CLAIM, kinds.CLAIM_TEMPLATE, *GENERATED):
        await ns.has_exactly(kind, [])


async def is_owned_by(ns, name, *expected):
    references = (await ns.get(DOMAIN, name))["metadata"].get("ownerReferences", ())
    assert sorted(each["kind"] for each in references) == list(expected)


async def test_foreground_deletion_spares_the_domains_of_draining_pods_and_leaks_none(ns):
    await ns.deploy(linked("group-replica"))
    names, pods = ["app-0-g-0-x", "app-0-g-1-x"], uids(await ns.pods())
    # Go Grove and earlier releases give a domain no owner but the set.
    references = (await ns.get(DOMAIN, names[1]))["metadata"]["ownerReferences"]
    earlier = [each for each in references if each["kind"] == kinds.SET.kind]
    await ns.patch(DOMAIN, names[1], {"metadata": {"ownerReferences": earlier}})
    await eventually(lambda: is_owned_by(ns, names[1], "Namespace", "PodCliqueSet"))
    assert uids(await ns.pods()) == pods

    async with terminating_slowly(ns, "app-0-g-1-w-0") as deleted:
        await ns.kubectl("delete", "pcs/app", "--cascade=foreground", "--wait=false")
        await deleted()
        await eventually(lambda: is_owned_by(ns, names[1], "Namespace"))
        await intact(ns, DOMAIN, names[1:])
        await ns.has_exactly(kinds.CLAIM_TEMPLATE, names[1:])
        await ns.progress("app", "Reconciling", f"its pods to leave ComputeDomain {names[1]}")
    for kind in (kinds.SET, DOMAIN, CLAIM, kinds.CLAIM_TEMPLATE, *GENERATED):
        await ns.has_exactly(kind, [])


async def test_a_domain_goes_after_its_pods_even_if_the_sets_finalizer_is_removed(ns):
    await ns.deploy(linked())

    async with terminating_slowly(ns, "app-0-g-1-w-0") as deleted:
        await ns.delete(kinds.SET, "app")
        await deleted()
        await ns.patch(kinds.SET, "app", {"metadata": {"finalizers": None}})
        await eventually(lambda: is_owned_by(ns, "app-0-x", "Namespace"))
        await intact(ns, DOMAIN, ["app-0-x"])
    await ns.has_exactly(DOMAIN, [])


def bound_at(pod):
    return datetime.fromisoformat(condition(pod, "PodScheduled")["lastTransitionTime"])


async def test_a_deleted_domain_comes_back_with_new_pods_and_an_orphaned_one_is_adopted(ns):
    await ns.deploy(linked("clique"))
    names = ["app-0-g-0-w-x", "app-0-g-1-w-x"]
    before, first = await ns.pods(), uids(await ns.list(DOMAIN))
    # The API server stores whole seconds.
    await eventually(lambda: datetime.now(UTC) > bound_at(before["app-0-g-0-w-0"]) + seconds(1))

    await ns.delete(DOMAIN, names[0])
    await ns.event("ComputeDomainMissing")
    second = uids(await intact(ns, DOMAIN, names))
    assert second != first
    pods = await ns.replaced(before, ["app-0-g-0-w-0"])
    await ns.progress("app", "Complete")

    await ns.kubectl("delete", "pcs/app", "--cascade=orphan")
    stored = await ns.deploy(linked("clique"))

    async def adopted():
        owners = (await ns.get(DOMAIN, names[1]))["metadata"].get("ownerReferences", ())
        return [o["uid"] for o in owners if o.get("controller")] == [stored["metadata"]["uid"]]

    await eventually(adopted)
    assert (uids(await ns.list(DOMAIN)), uids(await ns.pods())) == (second, uids(pods))


async def test_pods_share_claims_that_follow_scaling_and_go_with_the_set(ns):
    manifest = pcs(
        clique("w", 2) | sharing(("t", EACH)),
        groups=[group("g", "w", replicas=2) | sharing(("t", EACH))],
        resourceClaimTemplates=[claim_template("t")],
    )
    first, second = ([f"app-0-g-{k}-t", f"app-0-g-{k}-w-0-t", f"app-0-g-{k}-w-1-t"] for k in "01")
    await ns.deploy(manifest)
    claims = await intact(ns, CLAIM, first + second)
    assert len(claims["app-0-g-0-t"]["status"]["reservedFor"]) == 2

    async with terminating_slowly(ns, "app-0-g-0-w-1") as deleted:
        await ns.kubectl("scale", "pclq/app-0-g-0-w", "--replicas=1")
        await deleted()
        await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=1")
        await intact(ns, CLAIM, first)
    await intact(ns, CLAIM, first[:2])

    await ns.delete(kinds.SET, "app")
    await ns.has_exactly(CLAIM, [])


async def test_gpus_by_dra_get_a_channel_which_the_pods_on_one_node_share(ns):
    head = {"apiVersion": CLAIM.api_version, "kind": kinds.CLAIM_TEMPLATE.kind}
    await ns.apply(head | {"metadata": {"name": "t"}, "spec": claim_template("t")["templateSpec"]})
    own = pod_spec(
        container={"resources": {"claims": [{"name": "gpus"}]}},
        resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": "t"}],
    )
    cliques = clique("own", podSpec=own), clique("w", 2) | sharing(("t", ALL))
    await ns.deploy(pcs(*cliques, metadata={"annotations": nvlink("x")}, **pack("rack")))

    claims = [each["status"] for each in (await ns.list(CLAIM)).values()]
    channels = [each for each in claims if "channel-0" in str(each["allocation"]["devices"])]
    assert sorted(len(each["reservedFor"]) for each in channels) == [1, 2]

    await ns.kubectl("delete", "pcs/app", "--cascade=foreground")
    for kind in CLAIM, DOMAIN:
        await ns.has_exactly(kind, [])


async def test_the_claims_that_a_dead_node_holds_are_replaced_and_then_deleted(ns):
    spec = pod_spec(terminationGracePeriodSeconds=1)
    manifest = pcs(
        clique("w", 2, podSpec=spec) | sharing(("t", EACH)),
        groups=[group("g", "w") | sharing(("t", EACH))],
        resourceClaimTemplates=[claim_template("t")],
    )
    claims = ["app-0-g-0-t", "app-0-g-0-w-0-t", "app-0-g-0-w-1-t"]
    replacements = [f"{name}.replacement-1" for name in claims]
    await ns.deploy(manifest)
    before = await ns.pods()
    (node,) = {pod["spec"]["nodeName"] for pod in before.values()}

    async def report(ready):
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        await ns.api(kinds.NODE).patch(Key("", node), {"status": status}, subresource="status")

    try:
        # The sandbox has no node lifecycle controller, which does all of this to a dead node.
        await ns.kubectl("cordon", node)
        await report("Unknown")
        await eventually(lambda: ns.sandbox.kubelet.is_dead(node))
        for pod in before.values():
            await ns.set_pod_status(pod, conditions=[{"type": "Ready", "status": "False"}])
            await ns.delete(kinds.POD, pod["metadata"]["name"])

        pods = await ns.replaced(before, before)
        assert len({pod["spec"]["nodeName"] for pod in pods.values()} - {node}) == 1
        found = await intact(ns, CLAIM, sorted(claims + replacements))
        assert node in str(found[claims[0]]["status"]["allocation"]["nodeSelector"])
        assert len(found[replacements[0]]["status"]["reservedFor"]) == 2
        await ns.event("ResourceClaimReplaced")
    finally:
        await report("True")
        await ns.kubectl("uncordon", node)
    await intact(ns, CLAIM, replacements)
    assert uids(await ns.pods()) == uids(pods)


async def test_a_template_elsewhere_needs_its_readers_right_and_is_awaited(ns, new_namespace):
    library = await new_namespace()
    manifest = pcs(clique("w"), **sharing(("t", ALL, {"namespace": library.name})))
    await ns.kubectl("create", "role", "author", "--verb=*", "--resource=podcliquesets")
    await ns.kubectl("create", "rolebinding", "author", "--role=author", "--user=author")

    async def refused():
        return "author may not get resourceclaimtemplates" in await ns.submit(
            manifest, "--as=author"
        )

    await eventually(refused)
    await ns.apply(manifest)
    stored = await ns.progress("app", "WriteFailed", f"ResourceClaimTemplate {library.name}/t")
    assert stored["status"]["lastErrors"][0]["code"] == "ERR_SYNC_PCS_RESOURCE_CLAIM"
    await ns.event("ResourceClaimMissing")
    assert await ns.pods() == {}

    head = {"apiVersion": CLAIM.api_version, "kind": kinds.CLAIM_TEMPLATE.kind}
    await library.apply(
        head | {"metadata": {"name": "t"}, "spec": claim_template("t")["templateSpec"]}
    )
    await ns.progress("app", "Complete")


async def test_refused_writes_and_lists_of_domains_are_reported_and_lose_nothing(
    operator, ns, proxy
):
    async def fails_with(code):
        async def check():
            errors = (await ns.get(kinds.SET, "app")).get("status", {}).get("lastErrors", ())
            return [each["code"] for each in errors] == [code]

        await eventually(check)

    proxy.faults.append(fault := Fault("POST", "/computedomains", 403, times=1000))
    await operator.start(config={"network": CONFIG["network"]}, kubeconfig=proxy.kubeconfig)
    await ns.apply(linked(replicas=2))
    await ns.event("ComputeDomainCreateFailed")
    fault.method = "DELETE"
    await ns.progress("app", "Complete")

    await ns.kubectl("scale", "pcs/app", "--replicas=1")
    await fails_with("ERR_DELETE_COMPUTEDOMAIN")
    await ns.event("ComputeDomainDeleteFailed")

    fault.method, fault.status = "GET", 503
    await operator.start(config={"network": CONFIG["network"]}, kubeconfig=proxy.kubeconfig)
    await fails_with("ERR_LIST_COMPUTEDOMAIN")
    await ns.delete(kinds.SET, "app")
    await ns.progress("app", "Reconciling", "the API server to list computedomains")
    fault.times = 0
    for kind in kinds.SET, DOMAIN:
        await ns.has_exactly(kind, [])
    await operator.start(config=CONFIG, webhooks=True)


async def test_switched_off_it_still_watches_domains_and_removes_their_finalizers(operator, ns):
    await ns.deploy(linked())

    await operator.start()
    await ns.says(kinds.SET, "app", "ComputeDomainsUnavailable", "True", "MNNVLDisabled")
    await ns.delete(kinds.SET, "app")

    for kind in kinds.SET, DOMAIN:
        await ns.has_exactly(kind, [])
