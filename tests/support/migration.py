"""Writing a small project, migrating it, and asking it the same questions before and after."""

import json
import sys
import textwrap

from click.testing import CliRunner

from briskmcp import Client, StdioServerParameters
from briskmcp.cli.main import main

QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "PYTHONDONTWRITEBYTECODE": "1"}


def write(folder, files):
    """A text alone is `server.py`."""
    for name, text in ({"server.py": files} if isinstance(files, str) else files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())


def migrate(path, *options):
    return CliRunner().invoke(main, ["migrate", str(path), *options], catch_exceptions=False)


def migrated(folder, files=None, *, exit_code=0):
    """Migrates with --write, and checks that a second run changes nothing. Returns the first run."""
    write(folder, files or {})
    first, second = migrate(folder, "--write"), migrate(folder)
    assert first.exit_code == exit_code, first.stderr
    assert second.stdout == ""
    return first


def _block(block):
    try:
        return json.loads(block.text)
    except (ValueError, AttributeError):
        return getattr(block, "text", block.type)


def outcome(result):
    """Without what the libraries are known to write differently: JSON's layout, and the words before an error."""
    if result.is_error:
        return "error", result.content[0].text.rpartition(": ")[2]
    return [_block(block) for block in result.content], result.structured_content


async def behaviour(target, calls):
    async with Client(target) as client:
        tools = {
            tool.name: (sorted(tool.input_schema.get("properties", ())), (tool.output_schema or {}).get("required"))
            for tool in (await client.list_tools()).tools
        }
        results = [await call(client) if callable(call) else outcome(await client.call_tool(*call)) for call in calls]
        return {"instructions": client.instructions, "tools": tools, "results": results}


async def over_stdio(folder, calls, python=sys.executable):
    return await behaviour(StdioServerParameters(command=python, args=["server.py"], cwd=folder, env=QUIET), calls)


async def same_before_and_after(folder, python, files, *calls):
    write(folder, files)
    before = await over_stdio(folder, calls, python)
    migrated(folder)
    assert "briskmcp" in "".join(path.read_text() for path in folder.rglob("*.py"))
    assert await over_stdio(folder, calls) == before
    return before
