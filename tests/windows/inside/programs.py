"""What the tests in this folder start."""

import io
import sys
from pathlib import Path

from briskmcp import StdioServerParameters

SERVER = str(Path(__file__).with_name("server.py"))


def child(command=sys.executable, args=(SERVER,), **options):
    return StdioServerParameters(command=str(command), args=list(args), errlog=io.StringIO(), **options)


def npm_shims(folder, name="npx"):
    """As npm installs a program: a batch file that passes its arguments on, beside a script for other systems."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text("#!/bin/sh\n")
    (folder / f"{name}.cmd").write_text(f'@ECHO OFF\nSETLOCAL\n"{sys.executable}" "{SERVER}" %*\n', "oem")
    return folder / f"{name}.cmd"


async def started(client):
    return (await client.call_tool("started")).structured_content
