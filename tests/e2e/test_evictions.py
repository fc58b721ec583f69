"""The real API server calls the webhook for evictions, or finds that it cannot."""

import pytest

from grove.api import kinds, labels
from grove.runtime.objects import Key
from grove.sandbox import SandboxError
from grove.webhooks.configurations import EVICTIONS
from grove.webhooks.protected_pods import FAILING_CLOSED, MAX_PATTERN, with_protection
from tests.support.drains import (
    evict,
    eviction_webhooks,
    fails_closed_for,
    under_maintenance,
)
from tests.support.manifests import budget, clique, group, instances, pcs, pod_spec
from tests.support.namespace import uids
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.operator(webhooks=True)]

PDB = kinds.Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")


async def names_of_pods(ns):
    return {hostname: pod["metadata"]["name"] for hostname, pod in (await ns.pods()).items()}


async def add_pod(ns, name):
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_spec()}
    await ns.apply(manifest)
    return name


async def test_a_dry_run_gets_the_real_answer_and_changes_nothing(ns):
    await ns.deploy(instances(2, group_fields=budget(1), others=[clique("lone") | budget(0)]))
    await fails_closed_for(ns, "app")
    before, names = await ns.pods(), await names_of_pods(ns)
    node = before["app-0-lone-0"]["spec"]["nodeName"]

    for how in ({"query": {"dryRun": "All"}}, {"dryRun": ["All"]}):
        for hostname in ("app-0-g-0-l-0", "app-0-g-1-l-0"):
            assert await evict(ns, names[hostname], **how) is None
        assert (await evict(ns, names["app-0-lone-0"], **how)).code == 429
    async with under_maintenance(ns.sandbox, node):
        flags = "--dry-run=server", "--timeout=1s", f"--pod-selector={labels.CLIQUE}=app-0-lone"
        with pytest.raises(SandboxError, match=r"will retry after 5s.*denied the request"):
            await ns.kubectl("drain", node, *flags)

    components = *(await ns.list(kinds.GROUP)).values(), *(await ns.list(kinds.CLIQUE)).values()
    assert [c for c in components if labels.DISRUPTIONS in c["metadata"]["annotations"]] == []
    assert uids(await ns.pods()) == uids(before)


async def test_a_users_own_pod_disruption_budget_still_holds(ns):
    async def allow(count):
        spec = {"minAvailable": 6 - count, "selector": {"matchLabels": {labels.PART_OF: "app"}}}
        head = {"apiVersion": PDB.api_version, "kind": PDB.kind, "metadata": {"name": "own"}}
        generation = (await ns.apply(head | {"spec": spec}))["metadata"]["generation"]

        async def is_counted():
            status = (await ns.get(PDB, "own"))["status"]
            seen = status.get("observedGeneration"), status["disruptionsAllowed"]
            assert (*seen, status["currentHealthy"]) == (generation, count, 6)

        await eventually(is_counted)

    await ns.deploy(instances(2, group_fields=budget(1)))
    await fails_closed_for(ns, "app")
    before, names = await ns.pods(), await names_of_pods(ns)
    await allow(0)

    refusal = await evict(ns, names["app-0-g-0-w-0"])

    assert (refusal.code, "violate the pod's disruption budget" in str(refusal)) == (429, True)
    await allow(1)
    assert uids(await ns.pods()) == uids(before)
    assert await evict(ns, names["app-0-g-0-w-0"]) is None
    await ns.replaced(before, [name for name in before if name.startswith("app-0-g-0-")])
    await ns.delete(PDB, "own")


async def test_with_the_operator_down_only_protected_pods_are_held(operator, ns):
    long = "a" * 53  # The server cuts the names of this set's pods short.
    others = [clique("web") | budget(1), clique("free")]
    await ns.deploy(instances(2, group_fields=budget(1), others=others))
    await ns.deploy(pcs(clique("w"), name=long, groups=[group("g", "w", **budget(1))]))
    await fails_closed_for(ns, "app", long)
    names = await names_of_pods(ns)
    foreign = [await add_pod(ns, name) for name in ("db-0", "app-0-web-5d8f9c7b6d-x7k2p")]
    unprotected = names.pop("app-0-free-0")

    operator.kill()

    for name in names.values():
        await eventually(lambda name=name: is_held(ns, name))
    assert [await evict(ns, name) for name in (unprotected, *foreign)] == [None] * 3
    assert await names_of_pods(ns) == names

    # The longest pattern must be valid, and within the server's budget for the longest name.
    filler = [f"other/set{number:05}-\\d+-(?:a-|b-)" for number in range(MAX_PATTERN // 29)]
    webhooks = with_protection(await eviction_webhooks(ns), [f"{ns.name}/late-0-w-", *filler])
    await ns.api(EVICTIONS.kind).patch(Key("", EVICTIONS.configuration), {"webhooks": webhooks})
    late = await add_pod(ns, "late-0-w-x7k2p")
    await eventually(lambda: is_held(ns, late))
    assert await evict(ns, await add_pod(ns, f"a-0-{'b' * 243}-x7k2p")) is None

    await ns.clear()
    await operator.launch(webhooks=True)

    async def has_only_the_charts():
        webhooks = await eviction_webhooks(ns)
        assert [(w["failurePolicy"], len(w["matchConditions"])) for w in webhooks] == [
            ("Ignore", 1)
        ]

    await eventually(has_only_the_charts)
    await ns.sandbox.wait_for_admission(operator.process)


async def is_held(ns, name):
    """Asks in a dry run, since the server learns of a changed configuration a moment later."""
    failure = await evict(ns, name, dryRun=["All"])
    return f'failed calling webhook "{FAILING_CLOSED}"' in str(failure)


async def test_an_operator_outside_the_cluster_refuses_too_and_its_crash_holds_no_pod(operator, ns):
    await operator.unregister()
    await operator.start(webhook_url=True)
    await ns.deploy(pcs(clique("w") | budget(0)))
    (name,) = (await names_of_pods(ns)).values()

    assert (await evict(ns, name, dryRun=["All"])).code == 429
    operator.kill()

    assert await evict(ns, name) is None
