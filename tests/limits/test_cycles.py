"""A message is freed with its claim. In a cycle it would wait for the collector, which counts no bytes."""

import asyncio
import contextlib
import gc
import sys
import tracemalloc

import pytest

from briskmcp import Client, MCPError, Service, types
from tests.support.processes import eventually
from tests.support.programs import ROOT
from tests.support.wire import serving

SIZE = 3_000_000
FILE = ROOT / "tests/servers/outcomes.py"


@contextlib.asynccontextmanager
async def served(kind):
    from tests.servers.outcomes import mcp

    if kind == "server":
        async with serving(mcp) as url:
            yield url
        return
    transport, mode = kind.split()
    async with contextlib.AsyncExitStack() as stack:
        target = [sys.executable, FILE] if transport == "stdio" else await stack.enter_async_context(serving(mcp))
        remote = await stack.enter_async_context(Client(target, mode=mode, shared=True))
        yield await stack.enter_async_context(serving(Service(remote.handler, {"name": "proxy", "version": "1"})))


async def call(client, name, outcome):
    with contextlib.suppress(MCPError, TimeoutError):
        async with asyncio.timeout(0.3 if outcome == "wait" else 60):
            await client.call_tool(name, {"padding": "x" * SIZE, "outcome": outcome})


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("server", "auto"),
        ("server", "legacy"),
        *((f"{t} {m}", "auto") for t in ("stdio", "http") for m in ("auto", "legacy")),
    ],
)
async def test_nothing_of_a_call_is_left_to_the_collector(kind, mode, caplog):
    caplog.set_level("CRITICAL", "briskmcp")  # a captured record would keep its traceback

    def accept(context, params):
        return types.ElicitResult(action="accept", content={})

    async with served(kind) as url, Client(url, mode=mode, elicitation_callback=accept) as client:
        await client.list_tools()
        left = []
        for name in ("plain", "in_thread", "asking"):
            for outcome in ("echo", "refuse", "crash", "wait"):
                await call(client, name, outcome)
                gc.collect()
                gc.disable()
                tracemalloc.start()
                try:
                    for _ in range(2):
                        await call(client, name, outcome)
                    await client.call_tool("plain")
                    with contextlib.suppress(AssertionError):
                        await eventually(lambda: tracemalloc.get_traced_memory()[0] < SIZE, 3)
                    before = tracemalloc.get_traced_memory()[0]
                    gc.collect()
                    left += [f"{name} {outcome}"] if before - tracemalloc.get_traced_memory()[0] > SIZE else []
                finally:
                    tracemalloc.stop()
                    gc.enable()
    assert left == []
