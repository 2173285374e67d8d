"""A store that was used before a fork."""

import asyncio
import sys

from briskmcp import Client
from tests.support.processes import Process, eventually, run
from tests.support.wire import text_of

FORKS = """
import asyncio, contextlib, gc, os, sys
from briskmcp.store import open_store

store, heard = open_store(sys.argv[1], "s"), []

async def count():
    await asyncio.gather(*(store.increment("n", 60) for _ in range(20)))

def child():
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            assert "store.db" not in os.readlink(f"/proc/self/fd/{descriptor}")
    asyncio.run(asyncio.wait_for(count(), 20))
    gc.collect()
    asyncio.run(store.publish("news", b"from a child"))

def fork():
    if pid := os.fork():
        return os.waitpid(pid, 0)[1]
    try:
        child()
        os._exit(0)
    finally:
        os._exit(1)

async def main():
    await store.subscribe("news", heard.append)
    for _ in range(3):
        assert (await asyncio.gather(count(), asyncio.to_thread(fork)))[1] == 0
    while len(heard) < 3:
        await asyncio.sleep(0.02)
    print(await store.get("n"), set(heard))

asyncio.run(main())
"""


async def test_a_parent_and_its_children_use_one_store_and_no_connection_to_a_file_crosses(shared_store):
    done = await run(sys.executable, "-c", FORKS, shared_store, timeout=60)
    assert done.stdout == "b'120' {b'from a child'}\n", done.stderr


async def test_gunicorn_workers_use_a_store_that_was_preloaded(shared_store):
    async def keep():
        async with Client(server.url) as client:
            handle, pid = (await client.call_tool("keep")).structured_content["result"]
            assert text_of(await client.call_tool("read", {"handle": handle})) == "kept"
            workers.add(pid)

    async def both_have_served():
        await asyncio.gather(*(keep() for _ in range(8)))
        return len(workers) == 2

    options = ["--preload", "--workers", "2", "-k", "uvicorn.workers.UvicornWorker", "--bind", "127.0.0.1:{port}"]
    command, workers = [sys.executable, "-m", "gunicorn", *options, "tests.servers.preloaded:app"], set()
    with Process(*command, env={"BRISKMCP_STORE": shared_store}) as server:
        async with asyncio.timeout(40):
            await eventually(both_have_served, seconds=40)
