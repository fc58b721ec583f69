"""With `authorizer.enabled`, only the operator changes what it made."""

import pytest

from grove.api import kinds, labels
from grove.runtime import errors
from grove.sandbox import SandboxError
from tests.support.manifests import clique, group, pcs
from tests.support.namespace import GENERATED
from tests.support.waiting import eventually

CONFIG = {"authorizer": {"enabled": True, "exemptServiceAccountUserNames": ["robot"]}}
pytestmark = [
    pytest.mark.usefixtures("operator"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]

NOTE = {"metadata": {"annotations": {"note": "mine"}}}


@pytest.fixture
async def app(ns, operator):
    scaled = clique("a", autoScalingConfig={"maxReplicas": 3})
    await ns.deploy(pcs(scaled, clique("b"), groups=[group("g", "b")]))

    async def guarded():
        try:
            await ns.kubectl("delete", "pclq/app-0-a", "--dry-run=server")
        except SandboxError:
            return True
        return False

    await eventually(guarded)


def service(**marks):
    metadata = {"name": "s", "labels": labels.MANAGED | marks}
    spec = {"clusterIP": "None"}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


async def test_even_an_administrator_may_not_touch_what_a_set_made(ns, app):
    for kind in GENERATED:
        name = min(await ns.list(kind))
        with pytest.raises(errors.ApiError) as refusal:
            await ns.patch(kind, name, {"metadata": {"labels": None}})
        assert refusal.value.code == 403
        assert f"admin may not update {kind.kind} {name}, which PodCliqueSet app manages" in str(
            refusal.value
        )
        if kind != kinds.POD:
            with pytest.raises(errors.ApiError, match="admin may not delete"):
                await ns.delete(kind, name)

    copy = await ns.get(kinds.CLIQUE, "app-0-a")
    copy["metadata"] = {"name": "x", "namespace": ns.name, "labels": copy["metadata"]["labels"]}
    with pytest.raises(errors.ApiError, match="admin may not create"):
        await ns.api(kinds.CLIQUE).create(copy)
    with pytest.raises(SandboxError, match="admin may not delete"):
        await ns.kubectl("delete", "podcliques.v1beta1.grove.io/app-0-a")


async def test_scaling_deleting_pods_and_removing_finalizers_stay_open(ns, app):
    await ns.kubectl("scale", "pclq/app-0-a", "--replicas=2")
    pods = await ns.ready_pods(["app-0-a-0", "app-0-a-1", "app-0-g-0-b-0"])

    await ns.delete(kinds.POD, pods["app-0-a-0"]["metadata"]["name"])
    hold = '--patch={"metadata": {"finalizers": ["test.io/hold"]}}', "--type=merge"
    await ns.kubectl("patch", "pclq/app-0-a", *hold, "--as=robot", "--as-group=system:masters")
    patched = await ns.patch(kinds.CLIQUE, "app-0-a", {"metadata": {"finalizers": None}})

    assert "finalizers" not in patched["metadata"]
    with pytest.raises(errors.ApiError, match="may not update"):
        await ns.patch(
            kinds.GROUP, "app-0-g", {"metadata": {"finalizers": None}, "spec": {"replicas": 2}}
        )


async def test_an_exempt_user_may_and_so_may_anyone_once_the_set_says_so(ns, app):
    annotate = ("annotate", "pclq/app-0-a", "--overwrite", "--as-group=system:masters")

    await ns.kubectl(*annotate, "--as=robot", "by=robot")
    with pytest.raises(SandboxError, match="robot2 may not update"):
        await ns.kubectl(*annotate, "--as=robot2", "by=robot2")
    await ns.kubectl("annotate", "pcs/app", f"{labels.UNPROTECTED}=true")

    stored = await ns.patch(kinds.CLIQUE, "app-0-a", NOTE)
    assert stored["metadata"]["annotations"].items() >= {"by": "robot", "note": "mine"}.items()


@pytest.mark.parametrize(
    ("marks", "warning"),
    [({}, "has no label app.kubernetes.io/part-of"), ({labels.PART_OF: "gone"}, "does not exist")],
)
async def test_what_belongs_to_no_set_may_be_changed_with_a_warning(ns, app, marks, warning):
    await ns.apply(service(**marks))

    printed = await ns.kubectl("delete", "service/s", with_warnings=True)

    assert warning in printed
    assert "s" not in await ns.list(kinds.SERVICE)


async def test_a_terminating_set_still_protects_but_the_garbage_collector_is_exempt(ns, app):
    await ns.apply(service(**{labels.PART_OF: "app"}))
    await ns.patch(kinds.SET, "app", {"metadata": {"finalizers": ["test.io/hold"]}})

    await ns.kubectl("delete", "pcs/app", "--cascade=foreground", "--wait=false")

    for kind in set(GENERATED) - {kinds.SERVICE}:
        await ns.has_exactly(kind, [])
    with pytest.raises(errors.ApiError, match="may not delete"):
        await ns.delete(kinds.SERVICE, "s")
    await ns.patch(kinds.SET, "app", {"metadata": {"finalizers": None}})


async def test_with_no_operator_finalizers_and_garbage_can_still_be_removed(ns, app, operator):
    pod = min(await ns.list(kinds.POD))
    hold = '{"metadata": {"finalizers": ["test.io/a", "test.io/b"]}}'
    await ns.kubectl("patch", f"pod/{pod}", "-p", hold, "--as=robot", "--as-group=system:masters")
    operator.kill()

    for other in {"labels": {"a": "b"}}, {"finalizers": ["test.io/c"]}:
        with pytest.raises(errors.ApiError, match="failed calling webhook"):
            await ns.patch(kinds.POD, pod, {"metadata": {"finalizers": None, **other}})
    for finalizers in ["test.io/a"], None, None:
        await ns.patch(kinds.POD, pod, {"metadata": {"finalizers": finalizers}})
    await ns.delete(kinds.SET, "app")

    for kind in GENERATED:
        await ns.has_exactly(kind, [])
