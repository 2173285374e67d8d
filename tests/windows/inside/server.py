"""A server that tells how it was started, and starts others."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager

from briskmcp import Client, MCPServer


@asynccontextmanager
async def lifespan(server):
    yield
    print("lifespan ended", file=sys.stderr, flush=True)


mcp = MCPServer("windows", lifespan=lifespan, store="memory://")


@mcp.tool
def started() -> dict:
    console = (ctypes.c_ulong * 64)()
    count = ctypes.windll.kernel32.GetConsoleProcessList(console, len(console))
    return {"arguments": sys.argv[1:], "environment": dict(os.environ), "pid": os.getpid(), "console": console[:count]}


@mcp.tool
def echo(text: str, aloud: bool = False) -> str:
    if aloud:
        print(text, flush=True)
    return text


@mcp.tool
def leave_a_child() -> int:
    sleep = [sys.executable, "-c", "import os, time; print(os.getpid(), flush=True); time.sleep(150)"]
    return int(subprocess.Popen(sleep, stdout=subprocess.PIPE).stdout.readline())


@mcp.tool
async def freeze() -> int:
    asyncio.get_running_loop().call_soon(time.sleep, 150)
    return os.getpid()


@mcp.tool
def run_a_child() -> str:
    code = "import sys; print('from the child'); sys.exit(7 + len(sys.stdin.read()))"
    return str(subprocess.run([sys.executable, "-c", code], stderr=subprocess.PIPE).returncode)


@mcp.tool
def use_a_pool() -> int:
    with multiprocessing.Pool(1) as pool:
        return pool.apply(abs, [-7])


@mcp.tool
async def ask_another() -> str:
    async with Client([sys.executable, __file__]) as client:
        return (await client.call_tool("echo", {"text": type(asyncio.get_running_loop()).__name__})).content[0].text


@mcp.tool
async def press(key: str) -> str:
    signal.raise_signal(signal.Signals[key])
    await asyncio.sleep(0.3)
    return "finished"


if __name__ == "__main__":
    mcp.run()
