"""A broken image costs an instance with surge no request. Any update without surge does."""

from tests.support import engine
from tests.support.under_load import (
    INSTANCE,
    NEW,
    deploy,
    failures,
    instance,
    no_request_fails_with_a_broken_image_and_its_revert_restarts_nothing,
    under_load,
    update,
)

pytestmark = engine.MARKS


async def test_no_request_fails_with_a_broken_image_and_its_revert_restarts_nothing(ns):
    await no_request_fails_with_a_broken_image_and_its_revert_restarts_nothing(ns, INSTANCE)


async def test_without_surge_requests_fail(ns):
    pace = {"maxUnavailable": 1}
    address = await deploy(ns, INSTANCE, pace)

    async with under_load(address) as answers:
        await update(ns, instance(NEW, pace), answers)

    assert failures(answers)
