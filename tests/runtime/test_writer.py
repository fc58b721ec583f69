"""The operator's writes on the real API server."""

import asyncio

from grove.api import kinds, labels
from grove.api.core import Builtin, Pod
from grove.api.meta import ObjectMeta, Owner
from grove.api.volumes import VolumeClaim
from grove.plan.core.writes import Create
from grove.reconcilers.shared.writer import Writer
from grove.runtime.api import Api
from grove.runtime.events import EventRecorder
from grove.runtime.informer import Informer
from tests.support.manifests import volume_claim
from tests.support.namespace import CONFIG_MAP


async def test_no_pod_is_created_once_the_deletion_of_its_owner_has_begun(
    proxied_client, proxy, ns
):
    owners = Informer(Api(proxied_client, CONFIG_MAP, Builtin), namespace=ns.name)
    await owners.fill()
    informers = {CONFIG_MAP: owners, kinds.POD: Informer(Api(proxied_client, kinds.POD, Pod))}
    writer = Writer(informers, EventRecorder(proxied_client))
    manifest = {"metadata": {"namespace": ns.name, "name": "a"}}
    owner = Owner(CONFIG_MAP, (await owners.create(manifest)).metadata)

    async def create_pod():
        outcome = await writer.apply(owner, [Create(kinds.POD, manifest)])
        return outcome.stale, proxy.count("POST", "/pods")

    assert await create_pod() == (False, 1)

    _, meanwhile = await asyncio.gather(owners.delete(owner.metadata), create_pod())

    assert meanwhile == await create_pod() == (True, 1)


async def test_a_volume_claim_that_the_cache_lacks_does_not_get_groves_labels(sandbox, ns):
    claims = Informer(Api(sandbox.client, kinds.VOLUME_CLAIM, VolumeClaim), namespace=ns.name)
    await claims.fill()
    writer = Writer({kinds.VOLUME_CLAIM: claims}, EventRecorder(sandbox.client))
    theirs = await ns.api(kinds.VOLUME_CLAIM).create(volume_claim(metadata={"namespace": ns.name}))
    wanted = volume_claim(metadata={"namespace": ns.name, "labels": labels.of_set("app")})

    owner = Owner(kinds.CLIQUE, ObjectMeta("app-0-web", ns.name))
    outcome = await writer.apply(owner, [Create(kinds.VOLUME_CLAIM, wanted)])

    assert outcome.stale
    assert [claim.metadata.uid for claim in claims] == [theirs["metadata"]["uid"]]
    assert "labels" not in (await ns.get(kinds.VOLUME_CLAIM, "cache"))["metadata"]
