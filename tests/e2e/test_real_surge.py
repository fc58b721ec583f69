"""Surge loses no request to a lone instance."""

from tests.support import engine, under_load

pytestmark = engine.MARKS


async def test_no_request_fails_in_an_update_or_in_the_next(ns):
    await under_load.no_request_fails_in_an_update_or_in_the_next(ns, under_load.INSTANCE)
