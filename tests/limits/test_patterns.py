"""A server's own output schema cannot hold up its client."""

import asyncio
import sys
import time

import pytest

from briskmcp import Client, InvalidResultError, RequestTimeoutError
from tests.support.programs import ROOT

SLOW = [sys.executable, str(ROOT / "tests/servers/endless.py"), "slow"]
ENDLESS = {"word": "a" * 14 + "c", "times": 200_000}


async def test_a_slow_pattern_can_be_given_up():
    async with Client(SLOW) as client:
        began = time.process_time()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1):
                await client.call_tool("go", ENDLESS)
        await asyncio.get_running_loop().shutdown_default_executor()
        assert time.process_time() - began < 10


async def test_a_slow_pattern_meets_the_timeout_of_its_call():
    async with Client(SLOW) as client:
        with pytest.raises(RequestTimeoutError, match="ran, but"):
            await client.call_tool("go", ENDLESS, read_timeout_seconds=3)


async def test_a_slow_pattern_still_decides():
    async with Client(SLOW) as client:
        assert not (await client.call_tool("go", {"word": "a" * 12 + "c", "times": 200})).is_error
        with pytest.raises(InvalidResultError, match="does not match"):
            await client.call_tool("go", {"word": "a" * 12 + "d", "times": 200})
