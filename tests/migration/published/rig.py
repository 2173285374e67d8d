"""Runs a published server as it was and as `briskmcp migrate` leaves it, and compares the two."""

import asyncio
import contextlib
import json
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from briskmcp import Client, RemoteError
from tests.support.processes import Process, free_port, run
from tests.support.programs import BRISKMCP, published

HERE = Path(__file__).parent
# No server looks for updates, reports its use, or asks a cloud who it is.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHON_DOTENV_DISABLED": "1",
}


@dataclass
class Side:
    """One version of a server, with a folder of its own to work in."""

    entry: str
    folder: Path
    path: list[Path]
    is_migrated: bool

    def command(self, args=(), env=None):
        settings = {
            "entry": self.entry,
            "args": list(map(str, args)),
            "env": {"HOME": str(self.folder), **OFFLINE, **(env or {})},
            "cwd": str(self.folder),
            "path": list(map(str, self.path)),
            "not_installed": ["mcp", "mcp_types", "fastmcp"] if self.is_migrated else [],
        }
        file = self.folder.with_suffix(".json")
        file.write_text(json.dumps(settings), "utf-8")
        # With -S, the original sees nothing of the tests' own environment.
        return [sys.executable, *([] if self.is_migrated else ["-S"]), str(HERE / "launch.py"), str(file)]

    def stdio(self, *args, env=None):
        return contextlib.nullcontext(self.command(args, env))

    @contextlib.asynccontextmanager
    async def http(self, *args, env=None, path="/mcp"):
        """`{port}` in an argument or a variable is filled in."""
        port = free_port()
        env = {name: value.format(port=port) for name, value in (env or {}).items()}
        command = self.command([arg.format(port=port) for arg in args], env)
        process = Process(*command, port=port, env={"PYTHONHASHSEED": "0"})  # as `contract` starts a command
        with contextlib.ExitStack() as stack:
            await asyncio.to_thread(stack.enter_context, process)
            yield process.origin + path


@dataclass
class Move:
    """A server before and after."""

    before: Side
    after: Side

    async def compare(self, start, use, headers=None):
        """The contract holds, and `use` gets the same from both. Gives what it got.

        Args:
            start: Takes a `Side`, and gives a context manager for its command or URL.
            use: Takes a `Caller`.
        """
        async with contextlib.AsyncExitStack() as stack:
            targets = [await stack.enter_async_context(start(side)) for side in (self.before, self.after)]
            await self._check_contract(*targets, headers or {})
            callers = [Caller(self.before), Caller(self.after)]
            async with asyncio.TaskGroup() as group:
                for caller, target in zip(callers, targets, strict=True):
                    group.create_task(caller.run(target, use, headers))
        for before, after in zip(*(caller.outcomes for caller in callers), strict=True):
            assert after == before, f"It was {before}\nand is {after}"
        return callers[0].outcomes

    async def _check_contract(self, before, after, headers):
        def contract(target, *options):
            flags = [f"--header={name}: {value}" for name, value in headers.items()]
            return run(*BRISKMCP, "contract", target if type(target) is str else shlex.join(target), *flags, *options)

        printed = await contract(before)
        assert printed.returncode == 0 and json.loads(printed.stdout)["tools"], printed.stderr
        (saved := self.before.folder.with_name("contract.json")).write_text(printed.stdout)
        checked = await contract(after, "--check", saved, "--json")
        assert checked.returncode == 0, checked.stdout + checked.stderr
        # A new item would be safe for callers, but the server would not be the same.
        assert [one for one in json.loads(checked.stdout)["changes"] if one["what"] == "was added"] == []


async def migrated(folder, library, package, entry, by_hand=()):
    """Copies `package` from the published servers on `library`, migrates the copy, and makes the edits `by_hand`."""
    installed, project = published(library), folder / "project"
    shutil.copytree(installed / package, project / package, ignore=shutil.ignore_patterns("__pycache__"))
    done = await run(*BRISKMCP, "migrate", project, "--write")
    assert done.returncode == (1 if by_hand else 0) and "Traceback" not in done.stderr, done.stderr
    for name, pattern, replacement in by_hand:
        file = project / package / name
        text, count = re.subn(pattern, replacement, file.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
        assert count, f"{name} has no {pattern}"
        file.write_text(text, "utf-8")
    sides = (
        Side(entry, folder / "before", [installed], False),
        Side(entry, folder / "after", [project, installed], True),
    )
    for side in sides:
        side.folder.mkdir()
    return Move(*sides)


class Caller:
    """A client that notes each outcome, without the differences that docs/migrating.md lists for every server."""

    def __init__(self, side):
        self.folder = side.folder
        self.outcomes = []

    async def run(self, target, use, headers):
        async with Client(target, **({"headers": headers} if headers else {})) as self.client:
            await use(self)

    async def call(self, tool, /, **arguments):
        try:
            result = await self.client.call_tool(tool, arguments)
        except RemoteError as error:
            return self.note({"failed": error.message})  # an unknown tool is an error result elsewhere
        text = "\n".join(block.text for block in result.content)
        if result.is_error:
            return self.note({"failed": re.sub(rf"^Error executing tool {tool}: ", "", text)})
        with contextlib.suppress(ValueError):
            text = json.dumps(json.loads(text))  # libraries indent it differently
        return self.note({"text": text, "data": result.structured_content})

    def note(self, outcome):
        own_folder = json.dumps(str(self.folder))[1:-1]
        self.outcomes.append(json.loads(json.dumps(outcome).replace(own_folder, "FOLDER")))
