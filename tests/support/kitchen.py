"""Reaching tests/servers/kitchen.py in each way."""

import io
import sys
import uuid
from typing import NamedTuple

import pytest

from briskmcp import StdioServerParameters, types
from tests.support.processes import eventually
from tests.support.programs import ROOT

FILE = ROOT / "tests/servers/kitchen.py"


class Way(NamedTuple):
    era: str
    transport: str

    def target(self, request):
        """`request` is pytest's, through which only the server that is needed gets started."""
        if self.transport == "http":
            return request.getfixturevalue("kitchen_url")
        if self.transport == "asgi":
            return request.getfixturevalue("kitchen_asgi")
        if self.transport == "sse":
            return request.getfixturevalue("kitchen_sse").origin + "/sse"
        if self.transport == "stdio":
            return over_stdio()
        from tests.servers.kitchen import mcp

        return mcp


WAYS = [
    *(Way("modern", transport) for transport in ("in_process", "stdio", "http", "asgi")),
    *(Way("legacy", transport) for transport in ("in_process", "stdio", "http", "asgi", "sse")),
]


def only_in(era):
    """For a test that uses the fixture `connect`, of what differs between the eras."""
    return pytest.mark.parametrize("way", [way for way in WAYS if way.era == era], indirect=True, ids="-".join)


def over_stdio(**env):
    arguments = ["-m", "briskmcp", "run", str(FILE)]
    return StdioServerParameters(command=sys.executable, args=arguments, env=env, errlog=io.StringIO())


def unique():
    return uuid.uuid4().hex


async def count_of(client, name):
    return (await client.call_tool("count_of", {"name": name})).structured_content["result"]


async def marked(client, name, times=1):
    async def reached():
        return await count_of(client, name) >= times

    await eventually(reached)


def choose_blue(context, params):
    return types.ElicitResult(action="accept", content={"colour": "blue"} if params.mode == "form" else None)


ANSWERS = {
    "elicitation_callback": choose_blue,
    "list_roots_callback": lambda context: types.ListRootsResult(roots=[types.Root(uri="file:///work")]),
    "sampling_callback": lambda context, params: types.CreateMessageResult(
        role="assistant", model="m", content=types.TextContent(text=params.messages[0].content.text + "!")
    ),
}
