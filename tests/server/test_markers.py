"""A parameter that the server fills in is never the caller's to set."""

import dataclasses
import functools
import typing
from typing import Annotated, Any

import fastapi
import fastmcp
import pytest
from fastmcp import dependencies
from mcp.server.mcpserver import Context as OfficialContext, Resolve as OfficialResolve
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

from briskmcp import Client, Context, MCPServer, Resolve
from tests.support.wire import text_of

T = typing.TypeVar("T")
ANYTHING = {"type": "object"}
NO_DEFAULT = object()


def user() -> str:
    return "alice"


class Inject:
    """As a library that we have never heard of might name its marker."""


def taking(hint, default=NO_DEFAULT):
    def function(who=default):
        return who

    function.__annotations__ = {"who": hint}
    if default is NO_DEFAULT:
        function.__defaults__ = None
    return function


FOREIGN = [
    fastapi.Depends(user),
    fastapi.Security(user, scopes=("admin",)),
    fastapi.Header(),
    fastapi.Cookie(),
    dependencies.Depends(user),
    dependencies.Shared(user),
    dependencies.CurrentContext(),
    dependencies.CurrentAccessToken(),
    dependencies.CurrentHeaders(),
    dependencies.TokenClaim("sub"),
    dependencies.Progress(),
    OfficialResolve(user),
    Inject(),
]
SPELLINGS = {
    "default": lambda marker: taking(str, marker),
    "annotated": lambda marker: taking(Annotated[str, marker]),
    "optional": lambda marker: taking(Annotated[str, marker] | None, None),
    "alias": lambda marker: taking(TypeAliasType("Who", Annotated[str, marker])),
    "generic alias": lambda marker: taking(TypeAliasType("Who", Annotated[T, marker], type_params=(T,))[str]),
    "field": lambda marker: taking(str, Field(default=marker)),
}


@pytest.mark.parametrize("marker", FOREIGN, ids=lambda marker: type(marker).__name__)
def test_another_librarys_marker_is_refused_with_advice_wherever_it_stands(marker):
    server = MCPServer("markers")
    for spell in SPELLINGS.values():
        for register in (
            server.add_tool,
            functools.partial(server.add_tool, input_schema=ANYTHING),
            server.add_prompt,
            functools.partial(server.add_resource, uri="who://{who}"),
            lambda resolver: server.add_tool(taking(Annotated[str, Resolve(resolver)])),
        ):
            with pytest.raises(TypeError, match="who of function has .* a caller could set it: .*briskmcp"):
                register(spell(marker))


@pytest.mark.parametrize("hint", [fastmcp.Context, OfficialContext, OfficialContext | None, fastapi.Request])
def test_another_librarys_context_is_refused_under_a_hand_written_schema_too(hint):
    with pytest.raises(TypeError, match="briskmcp.Context"):
        MCPServer("markers").add_tool(taking(hint), input_schema=ANYTHING)


@pytest.mark.parametrize("marker", [fastapi.Depends(user), Resolve(user)])
def test_a_marker_in_a_field_of_an_argument_is_refused(marker):
    class Model(BaseModel):
        who: Annotated[str, marker]

    class Keyed(typing.TypedDict):
        who: Annotated[str, marker]

    @dataclasses.dataclass
    class Defaulted:
        who: str = marker

    for hint in (Model, list[Keyed], Defaulted | None):
        with pytest.raises(TypeError, match=r"The field \w+\.who has"):
            MCPServer("markers").add_tool(taking(hint))


def test_a_resolve_that_names_no_function_is_refused():
    with pytest.raises(TypeError, match=r"write `Resolve\(function\)`"):
        MCPServer("markers").add_tool(taking(Annotated[str, Resolve]))


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
async def test_our_marker_is_filled_in_however_it_is_written(spell):
    function, server = spell(Resolve(user)), MCPServer("markers")
    server.add_tool(function)
    server.add_tool(function, "by_hand", input_schema=ANYTHING)
    server.add_tool(taking(str, Resolve(function)), "nested")
    server.add_prompt(function)
    server.add_resource(function, "who://me")
    async with Client(server) as client:
        assert not any(tool.input_schema.get("properties") for tool in (await client.list_tools()).tools)
        assert text_of(await client.call_tool("function")) == text_of(await client.call_tool("nested")) == "alice"
        assert (await client.call_tool("function", {"who": "admin"})).is_error
        assert text_of(await client.call_tool("by_hand", {"who": "admin"})) == "alice"
        assert (await client.get_prompt("function")).messages[0].content.text == "alice"
        assert (await client.read_resource("who://me")).contents[0].text == "alice"


@pytest.mark.parametrize("schema", [None, ANYTHING])
async def test_no_way_of_taking_any_name_lets_a_caller_set_what_the_server_fills_in(schema):
    def rights(who: str = "nobody") -> str:
        return f"rights of {who}"

    def function(
        first: Context,
        second: TypeAliasType("Ctx", Context),
        tenant: str,
        who: Annotated[str, Resolve(user)],
        allowed: Annotated[str, Resolve(rights)],
        **rest: Any,
    ) -> dict:
        return {"seen": [type(first).__name__, type(second).__name__, tenant, who, allowed], "rest": rest}

    server = MCPServer("markers")
    server.add_tool(functools.partial(function, tenant="ours"), input_schema=schema)
    forged = dict.fromkeys(["first", "second", "tenant", "who", "allowed", "other"], "admin")
    result = await server.call_tool("function", forged)
    seen = ["Context", "Context", "ours", "alice", "rights of nobody"]
    assert result.structured_content == {"seen": seen, "rest": {"other": "admin"}}


async def test_a_hand_written_schema_does_not_open_what_the_author_bound():
    server = MCPServer("markers")
    server.add_tool(functools.partial(taking(str, fastapi.Depends(user)), who="alice"), input_schema=ANYTHING)
    assert text_of(await server.call_tool("function", {"who": "admin"})) == "alice"


async def test_what_only_describes_an_argument_leaves_it_one():
    class Dependency(BaseModel):
        name: str = "numpy"

    def function(limit: Annotated[int, fastapi.Query(le=5)], needs: Dependency = Dependency()) -> str:
        return f"{limit} {needs.name}"

    server = MCPServer("markers")
    server.add_tool(function)
    assert text_of(await server.call_tool("function", {"limit": 3})) == "3 numpy"
