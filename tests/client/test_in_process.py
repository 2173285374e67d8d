import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel, Field

from briskmcp import Client, Limits, MCPError, MCPServer, RemoteError, TransportError, types
from tests.support.processes import run

LONG = ["x" * 5000, "é\n" * 5000, "—🙂" * 50_000]


async def mirror(request, exchange):
    if request.method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": {}}
    return {"seen": request.params}


@pytest.mark.parametrize("text", LONG, ids=["ascii", "latin", "wide"])
async def test_long_text_arrives_whole(text):
    server = MCPServer("echo")

    @server.tool
    async def echo(text: str) -> str:
        return text

    async with Client(server) as client:
        result = await client.call_tool("echo", {"text": text})
    assert result.content[0].text == result.structured_content["result"] == text


values = st.recursive(
    st.sampled_from([*LONG[:2], "", "short", 1, 1.5, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["a", "b", "1", 1]), inner, max_size=3)
    ),
)


@given(values)
async def test_whatever_holds_long_text_arrives_as_json_would_bring_it(value):
    before = repr(value)
    async with Client(mirror) as client:
        assert (await client.request("mirror", {"value": value}))["seen"] == json.loads(json.dumps({"value": value}))
    assert repr(value) == before


async def test_long_text_meets_the_same_refusals_as_on_a_wire():
    server = MCPServer("broken")
    server.add_tool(lambda: "—" * 70_000 + "\ud800", "surrogate")
    server.add_tool(lambda: "x" * 200_001, "large")
    async with Client(server, limits=Limits(max_message_size=200_000)) as client:
        with pytest.raises(MCPError, match="Not sent: params.arguments holds a lone surrogate"):
            await client.call_tool("large", {"text": "x" * 70_000 + "\udfff"})
        with pytest.raises(MCPError, match="larger than 200000 bytes"):
            await client.call_tool("large", {"a": "x" * 150_000, "b": "x" * 150_000})
        with pytest.raises(MCPError, match="larger than 200000 bytes"):
            await client.call_tool("large", {"text": "😀" * 60_000})
        with pytest.raises(RemoteError, match="UTF-8"):
            await client.call_tool("surrogate")
        with pytest.raises(RemoteError, match="the limit is 200000"):
            await client.call_tool("large")


@dataclass
class Point:
    x: float


@pytest.mark.parametrize(
    ("value", "place"),
    [
        (Point(math.inf), "x"),
        ((1, {"k": -math.inf}), "1.k"),
        ({math.nan}, "0"),
        ([[math.nan]], "0.0"),
        ([1e308] * 40 + [math.nan], "40"),
        ([10**400] * 40 + [math.inf], "40"),
    ],
)
async def test_a_number_that_json_lacks_is_found_in_any_container(value, place):
    async with Client(mirror) as client:
        with pytest.raises(MCPError, match=f"params.value.{place} is NaN or infinite"):
            await client.request("mirror", {"text": LONG[0], "value": value})


async def test_raise_exceptions_shows_a_test_what_a_caller_is_spared():
    server = MCPServer("broken")
    server.add_prompt(lambda: {}["hunter2"], "broken")
    async with Client(server) as plain, Client(server, raise_exceptions=True) as testing:
        with pytest.raises(RemoteError, match="reference") as concealed:
            await plain.get_prompt("broken")
        with pytest.raises(RemoteError, match="hunter2") as shown:
            await testing.get_prompt("broken")
        with pytest.raises(RemoteError, match="Unknown prompt"):
            await testing.get_prompt("missing")
    assert isinstance(shown.value.__cause__, KeyError) and concealed.value.__cause__ is None


class Book(BaseModel):
    page_count: int = Field(alias="pageCount")
    extra: Any = None


async def test_models_and_paths_are_sent_as_json_and_what_has_no_json_is_refused():
    async with Client(mirror) as client:
        result = await client.request("mirror", {"books": [Book(pageCount=3)], "path": Path("a"), "at": Point(1)})
        assert result["seen"] == {"books": [{"pageCount": 3, "extra": None}], "path": "a", "at": {"x": 1}}
        with pytest.raises(MCPError, match="Not sent: Book.extra.0 is NaN"):
            await client.request("mirror", {"book": Book(pageCount=3, extra=[math.nan])})
        with pytest.raises(MCPError, match="Not sent: .*object"):
            await client.request("mirror", {"thing": object()})


async def test_the_limits_of_both_sides_hold():
    server = MCPServer("strict", limits=Limits(max_message_size=10_000, max_depth=8))
    server.add_tool(lambda x: "ok", "take")
    server.add_tool(
        lambda: types.CallToolResult(content=[], structured_content=json.loads("[" * 130 + "]" * 130)), "deep"
    )
    async with Client(server, log_level="INFO") as client:
        with pytest.raises(MCPError, match="max_message_size"):
            await client.call_tool("take", {"x": "x" * 10_001})
        with pytest.raises(RemoteError, match="more than 8 levels"):
            await client.call_tool("take", {"x": json.loads("[" * 9 + "]" * 9)})
        with pytest.raises(TransportError, match="more than 128 levels"):
            await client.call_tool("deep")


async def test_a_large_message_needs_no_ctypes():
    program = (
        "import sys; sys.modules['ctypes'] = None; from briskmcp import BlockingClient, MCPServer\n"
        "server = MCPServer(); server.add_tool(lambda x: len(x), 'count')\n"
        "with BlockingClient(server) as client: print(client.call_tool('count', {'x': [1] * 90000}).content[0].text)"
    )
    assert (await run(sys.executable, "-c", program)).stdout.strip() == "90000"
