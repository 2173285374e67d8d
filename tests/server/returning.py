"""A tool that returns a given value, called as a client would."""

import json
from typing import Any

from briskmcp import Client, MCPServer
from tests.support.wire import text_of


async def result_of(hint, value, **options):
    async def function():
        return value

    function.__annotations__ = {"return": hint}
    server = MCPServer("results")
    server.add_tool(function, **options)
    async with Client(server) as client:
        await client.list_tools()  # so that the client checks the result against its schema
        return await client.call_tool("function")


async def data_of(hint, value):
    """What arrives, as JSON text: in Python, False equals 0 and 1.0 equals 1."""
    result = await result_of(hint, value)
    assert not result.is_error, text_of(result)
    if hint is Any:
        return as_json(json.loads(text_of(result)))
    data = result.structured_content
    return as_json(data["result"] if list(data) == ["result"] else data)


async def error_of(hint, value):
    result = await result_of(hint, value)
    assert result.is_error, result
    return text_of(result)


def as_json(data):
    return json.dumps(data)
