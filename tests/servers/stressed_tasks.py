"""tasks.py with tools that are hard on their worker, on a clock that is off by the seconds in the file `clock`."""

import contextlib
import multiprocessing
import os
import runpy
import time
from pathlib import Path

from briskmcp import Context

plain = runpy.run_path(str(Path(__file__).with_name("tasks.py")))
mcp, note, gate, FOLDER = plain["mcp"], plain["note"], plain["gate"], plain["EFFECTS"].parent
true_time = time.time


def wrong_time():
    with contextlib.suppress(FileNotFoundError):
        return true_time() + float(os.readlink(FOLDER / "clock"))
    return true_time()


if os.environ.get("WRONG_CLOCK"):
    time.time = wrong_time


@mcp.tool(task=True)
def spin(seconds: float) -> int:
    while not (FOLDER / "open").exists():
        time.sleep(0.02)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
    return os.getpid()


@mcp.tool(task=True)
async def block(seconds: float) -> int:
    await gate("open")
    time.sleep(seconds)
    return os.getpid()


@mcp.tool(task=True, replay=True)
async def with_child(label: str, ctx: Context) -> int:
    if not (FOLDER / "open").exists():
        multiprocessing.get_context("fork").Process(target=time.sleep, args=(120,), daemon=True).start()
    await ctx.report_progress(1, 2, "begun")
    await gate("open")
    return os.getpid()
