"""Surge loses no request to a lone pod."""

from tests.support import engine, under_load

pytestmark = engine.MARKS


async def test_no_request_fails_in_an_update_or_in_the_next(ns):
    await under_load.no_request_fails_in_an_update_or_in_the_next(ns, under_load.LONE_POD)


async def test_no_request_fails_with_a_broken_image_and_its_revert_restarts_nothing(ns):
    await under_load.no_request_fails_with_a_broken_image_and_its_revert_restarts_nothing(
        ns, under_load.LONE_POD
    )
