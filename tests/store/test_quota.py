"""A quota is exact, however many take from it at once."""

import asyncio

from briskmcp.store.quota import Quota


async def test_of_those_that_come_together_as_many_pass_as_fit(stores):
    quota = Quota(stores[0], 10, 600, "Full")
    passed = await asyncio.gather(*(quota.take("q", owner, "", 3) for owner in ["ann", "bob"] * 5))
    assert passed == [True] * 6 + [False] * 4


async def test_one_that_gives_up_does_not_hold_up_those_that_came_with_it(stores):
    quota = Quota(stores[0], 2, 600, "Full")
    first, *others = (asyncio.create_task(quota.take("q", "ann", "", 1)) for _ in range(4))
    await asyncio.sleep(0)
    first.cancel()
    assert await asyncio.gather(*others) == [True, True, False]
