"""Callers who note all that reaches them, and a server on the TypeScript SDK 1.x that speaks when it is told to."""

import asyncio
import contextlib
from pathlib import Path

import psutil

from briskmcp import Client, types
from tests.support.processes import eventually
from tests.support.programs import PEERS, node
from tests.support.wire import text_of

SERVER = PEERS / "typescript1_server.mjs"


def older_command():
    return [node(), str(SERVER), "stdio"]


def older_entry(**members):
    return {"command": node(), "args": [str(SERVER), "stdio"], **members}


def children():
    """The ids of this process's children that run the older server on stdio."""
    found = set()
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.cmdline()[1:] == [str(SERVER), "stdio"]:
                found.add(child.pid)
    return found


class Person(Client):
    """They answer each question with their own name. `prefix` goes before each tool's name."""

    def __init__(self, url, who, prefix="o__", **options):
        self.who, self.prefix, self.questions, self.logs = who, prefix, [], []
        callbacks = {"elicitation_callback": self._reply, "logging_callback": lambda log: self.logs.append(log.data)}
        super().__init__(url, auth=who and f"{who}-token", cache=None, **callbacks, **options)

    def _reply(self, context, params):
        self.questions.append(params.message)
        return types.ElicitResult(action="accept", content={"mark": str(self.who)})

    async def use(self, tool, mark="", **arguments):
        return text_of(await self.call_tool(self.prefix + tool, {"mark": str(mark), **arguments}))

    async def pid(self):
        return int((await self.use("whoami")).split()[0])

    async def begin(self, tool, mark):
        """A task that holds the call, once the server is running it."""
        call = asyncio.create_task(self.use(tool, mark))
        await eventually(Path(f"{mark}.began").exists, 90)
        return call


def let_go(mark):
    Path(f"{mark}.go").touch()


async def outcome_of(mark):
    """Let the server log and ask, and give the answer that it got."""
    let_go(mark)
    await eventually(Path(f"{mark}.outcome").exists)
    return Path(f"{mark}.outcome").read_text()


async def give_up(call):
    call.cancel()
    await asyncio.wait([call])
