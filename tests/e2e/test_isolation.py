"""What one tenant stores harms no more than its own set."""

import aiohttp
import pytest

from grove.api import kinds
from grove.runtime import errors
from grove.runtime.objects import Key
from grove.webhooks.configurations import VALIDATING, VALIDATION
from tests.support.audit import Audit
from tests.support.manifests import EVERY_SCHEDULER, clique, group, pcs, pod_spec
from tests.support.namespace import QUOTA, condition, tags, uids

OPTIONS = {"config": {"scheduler": EVERY_SCHEDULER}, "webhooks": True}
pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.operator(**OPTIONS)]

YEAR_9999, YEAR_0 = "9999-12-31T23:59:59Z", "0000-01-01T00:00:00Z"


async def heals(ns, hostname):
    before = await ns.pods()
    await ns.delete(kinds.POD, before[hostname]["metadata"]["name"])
    await ns.replaced(before, [hostname])


@pytest.mark.parametrize(
    "manifest",
    [
        pcs(clique("w"), replicas=150_000),
        pcs(clique("w"), groups=[group("g", "w", replicas=150_000)]),
    ],
    ids=["set", "group"],
)
async def test_a_set_that_its_quota_blocks_makes_few_objects_and_log_lines(
    ns, new_namespace, operator, manifest
):
    await ns.limit(pods="0")
    seen = len(operator.log())

    await ns.apply(manifest)
    await ns.progress("app", "WriteFailed", "exceeded quota")
    await (await new_namespace()).run_a_canary()

    assert len(await ns.list(kinds.CLIQUE)) == 32
    assert [each["msg"] for each in operator.log()[seen:]].count("Write failed") == 1


async def test_a_blocked_set_is_completed_once_its_quota_is_lifted(ns):
    await ns.limit(pods="0")
    await ns.apply(pcs(clique("w"), groups=[group("g", "w", replicas=36)], name="tall"))
    await ns.apply(pcs(clique("w"), replicas=36, name="wide"))
    for name in "tall", "wide":
        await ns.progress(name, "WriteFailed", "exceeded quota")

    await ns.delete(QUOTA, "cap")

    for name in "tall", "wide":
        await ns.progress(name, "Complete")
    assert len(await ns.pods()) == 72


async def test_the_limits_apply_to_a_set_that_is_being_deleted(ns):
    await ns.deploy(pcs(clique("w"), metadata={"finalizers": ["test.io/hold"]}))
    await ns.delete(kinds.SET, "app")
    bulky = pcs(clique("w", podSpec=pod_spec(container={"args": ["x"] * 60_000})))
    labelled = {"metadata": {"labels": {f"l{n}": "" for n in range(1001)}}}

    try:
        with pytest.raises(errors.Invalid, match="more than 50000 fields"):
            await ns.patch(kinds.SET, "app", {"spec": bulky["spec"]})
        with pytest.raises(errors.Invalid, match="has 1001 labels"):
            await ns.patch(kinds.SET, "app", labelled)
    finally:
        await ns.patch(kinds.SET, "app", {"metadata": {"finalizers": None}})


async def test_a_condition_dated_9999_stops_nothing(ns, operator):
    await ns.deploy(pcs(clique("w", 2)))
    stored = await ns.get(kinds.CLIQUE, "app-0-w")
    breach = condition(stored, "MinAvailableBreached")
    breach |= {"status": "True", "lastTransitionTime": YEAR_9999}

    await ns.patch(kinds.CLIQUE, "app-0-w", {"status": stored["status"]}, subresource="status")

    await heals(ns, "app-0-w-0")
    operator.process.check_running()


async def test_a_pod_with_a_condition_dated_0000_keeps_its_index(ns, operator):
    await ns.deploy(pcs(clique("w", 2)))
    before = await ns.pods()
    odd = {"type": "example.com/Odd", "status": "True", "lastTransitionTime": YEAR_0}

    await ns.set_pod_status(before["app-0-w-0"], conditions=[odd])
    await heals(ns, "app-0-w-1")
    await operator.start(**OPTIONS)
    await heals(ns, "app-0-w-1")

    assert uids(await ns.pods())["app-0-w-0"] == uids(before)["app-0-w-0"]


@pytest.mark.parametrize("labelled", [True, False], ids=["with our labels", "without"])
async def test_a_foreign_revision_with_the_next_name_does_not_stop_updates(ns, labelled):
    await ns.deploy(pcs(clique("w", image="m:1")))
    first = await ns.get(kinds.REVISION, "app-rev-1")
    metadata = {"name": "app-rev-2", "labels": first["metadata"]["labels"] if labelled else {}}
    junk = await ns.apply(first | {"metadata": metadata, "revision": 2, "data": {"junk": 1}})

    await ns.deploy(pcs(clique("w", image="m:2")))

    assert tags(await ns.pods()) == ["2"]
    assert (await ns.list(kinds.REVISION)).keys() == {"app-rev-1", "app-rev-2", "app-rev-3"}
    assert await ns.get(kinds.REVISION, "app-rev-2") == junk


@pytest.mark.parametrize("served", ["webhooks", "webhook_url"])
async def test_the_webhook_tells_a_caller_without_its_token_nothing(ns, operator, served):
    await operator.unregister()
    await operator.start(**{served: True})
    name = ("" if served == "webhooks" else "grove-external-") + VALIDATION.configuration
    (hook,) = (await ns.api(VALIDATING).get(Key("", name)))["webhooks"]
    service = hook["clientConfig"].get("service")
    url = hook["clientConfig"].get("url") or (
        f"https://{ns.sandbox.operator_address}:{service['port']}{service['path']}"
    )
    plain = url.partition(VALIDATION.path)[0] + VALIDATION.path

    async def ask(url, namespace):
        request = {
            "uid": "u",
            "kind": {"group": "grove.io", "version": "v1alpha1", "kind": "PodCliqueSet"},
            "operation": "CREATE",
            "namespace": namespace,
            "userInfo": {"username": "made-up"},
            "object": pcs(clique("w")),
        }
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, json=review | {"request": request}, ssl=False) as response,
        ):
            return response.status, await response.text()

    for guess in plain, f"{plain}/{'0' * 32}":
        answer = await ask(guess, ns.name)
        assert answer == await ask(guess, "absent")
        assert answer[0] == 403
    assert await ask(url, ns.name) != await ask(url, "absent")


async def test_refused_cliques_do_not_all_ask_again_after_a_restart(ns, new_namespace, operator):
    await ns.limit(pods="0")
    await ns.apply(pcs(clique("w"), replicas=30))
    for index in range(30):
        await ns.progress(f"app-{index}-w", "WriteFailed", kind=kinds.CLIQUE)
    operator.kill()
    audit = Audit(ns.sandbox)

    await operator.start(**OPTIONS)
    await (await new_namespace()).run_a_canary()

    # The backoff asks for two of them in each round, and has 8 rounds in its first minute.
    assert 0 < len([e for e in audit.new_writes_in(ns.name) if "/pods" in e["requestURI"]]) < 30
