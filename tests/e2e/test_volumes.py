"""Volume claims under the real scheduler, garbage collector, quota and volume controllers."""

import pytest

from grove.api import kinds, labels
from grove.sandbox.nodes import ZONE_LABEL
from tests.support.audit import Audit
from tests.support.manifests import GANG_SCHEDULING, cached, clique, pcs, pod_spec, volume_claim
from tests.support.namespace import gated, uids
from tests.support.proxy import Fault
from tests.support.volumes import CLAIM, DELETE
from tests.support.waiting import eventually

CONFIG = {"authorizer": {"enabled": True}}
pytestmark = [
    pytest.mark.usefixtures("operator"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]

MOUNTING = pod_spec(container={"volumeMounts": [{"name": "cache", "mountPath": "/cache"}]})
NAMES = ["cache-app-0-web-0", "cache-app-0-web-1"]


def web(claim=None, **policy):
    fields = cached(claim or volume_claim(), **policy)
    return pcs(clique("web", 2, podSpec=MOUNTING, minAvailable=1, **fields))


async def zones(ns):
    nodes = {node["metadata"]["name"]: node for node in (await ns.api(kinds.NODE).list()).items}
    pods = (await ns.pods()).items()
    return {n: nodes[p["spec"]["nodeName"]]["metadata"]["labels"][ZONE_LABEL] for n, p in pods}


async def test_nothing_about_volumes_is_watched_until_a_set_needs_it(ns, sandbox, operator):
    audit = Audit(sandbox)
    await operator.start(**operator.options)

    await ns.run_a_canary()
    assert audit.news("persistentvolume") == []

    await ns.deploy(web())
    assert {entry["verb"] for entry in audit.news("persistentvolumeclaims")} >= {"list", "create"}


async def test_claims_are_bound_and_outlive_pods_and_the_set(ns):
    manifest = web(volume_claim(mode="ReadWriteOncePod", storageClassName="default"))
    await ns.deploy(manifest)
    pods, claims, before = await ns.pods(), await ns.has_exactly(CLAIM, NAMES), await zones(ns)
    assert [claim["status"]["phase"] for claim in claims.values()] == ["Bound", "Bound"]

    await ns.delete(kinds.POD, pods["app-0-web-1"]["metadata"]["name"])
    await ns.replaced(pods, ["app-0-web-1"])
    await ns.kubectl("delete", "pcs/app", "--cascade=foreground")
    await ns.deploy(manifest)

    assert uids(await ns.list(CLAIM)) == uids(claims)
    assert await zones(ns) == before


@pytest.mark.parametrize("cascade", ["background", "foreground"])
async def test_under_delete_a_set_that_is_made_again_at_once_gets_new_claims(ns, cascade):
    await ns.deploy(web(**DELETE))
    old = await ns.list(CLAIM)

    await ns.kubectl("delete", "pcs/app", f"--cascade={cascade}")
    await ns.deploy(web(**DELETE))

    new = await ns.has_exactly(CLAIM, NAMES)
    assert set(uids(new).values()).isdisjoint(uids(old).values())
    await ns.kubectl("scale", "pclq/app-0-web", "--replicas=1")
    await ns.has_exactly(CLAIM, NAMES[:1])


async def test_orphaned_claims_go_to_the_next_set(ns, operator):
    await ns.deploy(web(**DELETE))
    pods, claims = await ns.pods(), await ns.list(CLAIM)

    async def the_collector_is_done():
        return "orphan" not in (await ns.get(kinds.SET, "app"))["metadata"]["finalizers"]

    async def go_with(uid):
        found = (claim["metadata"]["annotations"] for claim in (await ns.list(CLAIM)).values())
        assert [each.get(labels.DELETE_WITH_SET) for each in found] == [uid] * 2

    options = operator.options
    operator.kill()
    await operator.unregister()
    await ns.kubectl("delete", "pcs/app", "--cascade=orphan", "--wait=false")
    await eventually(the_collector_is_done)
    await operator.start(**options)
    await ns.has_exactly(kinds.SET, [])
    heir = await ns.deploy(web(**DELETE))
    await eventually(lambda: go_with(heir["metadata"]["uid"]))

    assert (uids(await ns.pods()), uids(await ns.list(CLAIM))) == (uids(pods), uids(claims))


async def test_going_back_to_retain_counts_even_if_the_set_is_deleted_at_once(ns):
    await ns.deploy(web(**DELETE))
    claims = await ns.list(CLAIM)

    await ns.apply(web())
    await ns.kubectl("delete", "pcs/app", "--cascade=foreground")
    await ns.has_exactly(kinds.SET, [])
    await ns.has_exactly(kinds.POD, [])

    assert uids(await ns.list(CLAIM)) == uids(claims)


async def test_a_quota_that_refuses_a_claim_is_named_and_holds_only_that_pod(ns):
    await ns.limit(persistentvolumeclaims="1")
    await ns.apply(web())

    await ns.progress("app", "WriteFailed", f"PersistentVolumeClaim {NAMES[1]}")
    await ns.says(kinds.SET, "app", "Available", "True")
    assert gated(await ns.pods()) == ["app-0-web-1"]
    await ns.explained("app", "QuotaExceeded", "WaitingForVolume")


async def test_admission_checks_a_template_by_the_servers_rules(ns):
    claim = volume_claim(accessModes=["ReadWriteOncePod", "ReadWriteOnce"])
    refusal = await ns.submit(web(claim), "--dry-run=server")
    assert "cliques[0].spec.volumeClaimTemplates[0].spec.accessModes: " in refusal

    refusal = await ns.submit(web(volume_claim("other")), "--dry-run=server")
    assert 'volumeMounts[0].name: Not found: "cache"' in refusal


async def test_the_authorizer_lets_users_edit_and_delete_claims(ns):
    await ns.deploy(web())
    claims = await ns.list(CLAIM)
    assert claims[NAMES[1]]["metadata"]["labels"].items() >= labels.MANAGED.items()

    await ns.kubectl("annotate", f"pvc/{NAMES[0]}", "a=b")
    await ns.delete(CLAIM, NAMES[1])
    pods = await ns.pods()
    await ns.delete(kinds.POD, pods["app-0-web-1"]["metadata"]["name"])
    await ns.replaced(pods, ["app-0-web-1"])

    assert uids(await ns.list(CLAIM))[NAMES[1]] != uids(claims)[NAMES[1]]


async def test_without_rights_on_volumes_only_a_set_with_templates_waits(ns, operator, proxy):
    denials = [Fault("GET", path, 403, times=1000) for path in ("persistentvolume", "storageclass")]
    proxy.faults += denials
    await operator.start(config={"scheduler": GANG_SCHEDULING}, kubeconfig=proxy.kubeconfig)
    await ns.api(CLAIM).create(volume_claim(metadata={"namespace": ns.name}))
    volumes = [{"name": "cache", "persistentVolumeClaim": {"claimName": "cache"}}]

    await ns.deploy(pcs(clique("w", 2, podSpec=MOUNTING | {"volumes": volumes}), name="plain"))
    assert all(denial.times < 1000 for denial in denials)
    await ns.apply(web(**DELETE))
    await ns.progress("app", "WriteFailed", "the operator may not list persistentvolumeclaims")

    await ns.delete(kinds.SET, "app")
    await ns.has_exactly(kinds.SET, ["plain"])
    operator.kill()
