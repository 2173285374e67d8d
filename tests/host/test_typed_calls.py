"""The typed methods are a face on the Host's Handler."""

import asyncio
import inspect

import pytest

from briskmcp import (
    Client,
    Context,
    Exchange,
    Extension,
    Host,
    InvalidResultError,
    MCPError,
    MCPServer,
    RemoteError,
    Request,
    Tasks,
    TransportError,
    types,
)
from briskmcp.host.options import ClientOptions
from tests.gateway.rig import files_server, tool_names
from tests.servers.kitchen import mcp as kitchen
from tests.support.kitchen import choose_blue, unique
from tests.support.wire import META, text_of

COLOUR = {"type": "object", "properties": {"colour": {"type": "string"}}}


class Shouting(Host):
    """Its one rule is in its Handler: it notes each round, and puts the text of a tool's result in capitals."""

    def __init__(self, servers, **options):
        super().__init__(servers, **options)
        self.rounds = []

    async def __call__(self, request, exchange):
        self.rounds.append((request.method, request.params.get("name") or request.params.get("uri")))
        result = await super().__call__(request, exchange)
        for block in result.get("result", result).get("content", ()):
            block["text"] = block["text"].upper()
        return result


def task_server():
    server = MCPServer("jobs", store="memory://", extensions=[Tasks(poll_interval=0.02)])
    server.began, server.release = asyncio.Event(), asyncio.Event()

    @server.tool(task=True)
    async def paint(ctx: Context) -> str:
        return (await ctx.elicit("Which?", COLOUR)).data["colour"]

    @server.tool(task=True)
    async def linger() -> str:
        server.began.set()
        await server.release.wait()
        return "done"

    return server


async def test_every_round_of_every_typed_method_goes_through_the_handler():
    async with Shouting({"k": kitchen}, elicitation_callback=choose_blue) as host:
        await host.list_tools()
        assert text_of(await host.call_tool("k__confirm", {"name": unique()})) == "BLUE"
        await host.get_prompt("k__greet", {"name": "Ann"})
        await host.read_resource("notes://k/a")
        await host.complete(types.PromptReference(name="k__greet"), {"name": "name", "value": "A"})
        async with host.listen(tools_list_changed=True):
            pass
    assert host.rounds == [
        ("tools/list", None),
        *[("tools/call", "k__confirm")] * 2,
        ("prompts/get", "k__greet"),
        ("resources/read", "notes://k/a"),
        ("completion/complete", None),
        ("subscriptions/listen", None),
    ]


async def test_a_task_is_followed_through_the_handler_and_its_question_names_its_server():
    askers, calls = [], []

    def answer(context, params):
        askers.append(context.server)
        return types.ElicitResult(action="accept", content={"colour": "blue"})

    def consent(call):
        calls.append(call.name)
        return True

    servers = {"one": task_server(), "two": task_server()}
    async with Shouting(servers, elicitation_callback=answer, consent=consent) as host:
        assert text_of(await host.call_tool("two__paint")) == "BLUE"
    assert {"tasks/get", "tasks/update"} <= {method for method, _ in host.rounds}
    assert (askers, calls) == (["two"], ["two__paint"])


async def test_a_task_that_is_left_running_can_be_taken_up_with_its_servers_client():
    server = task_server()
    async with Host({"jobs": server}, total_timeout_seconds=1) as host:
        with pytest.raises(TransportError, match="not cancelled") as raised:
            await host.call_tool("jobs__linger")
        server.release.set()
        assert text_of(await (await host.client("jobs")).wait_task(raised.value.data["taskId"])) == "done"


async def test_a_task_is_followed_to_its_end_after_its_server_was_removed():
    server = task_server()
    async with Host({"jobs": server}) as host:
        call = asyncio.create_task(host.call_tool("jobs__linger"))
        await server.began.wait()
        await host.update({})
        server.release.set()
        assert text_of(await call) == "done"


async def test_closing_the_host_fails_a_call_that_follows_a_task():
    server = task_server()
    async with Host({"jobs": server}) as host:
        call = asyncio.create_task(host.call_tool("jobs__linger"))
        await server.began.wait()
    with pytest.raises(TransportError):
        await asyncio.wait_for(call, 60)


@pytest.mark.parametrize("face", ["typed", "handler"])
async def test_a_question_with_no_state_is_answered_to_the_server_that_asked_it(face):
    def asking(name):
        async def handler(request, exchange, call_next):
            if request.method != "tools/call":
                return await call_next(request, exchange)
            if "inputResponses" in request.params:
                return {"content": [{"type": "text", "text": name}]}
            return {"resultType": "input_required", "inputRequests": {"roots": {"method": "roots/list"}}}

        return MCPServer(name, store="memory://", middleware=[handler])

    async def replace_then_answer(context):
        await host.update({"s": asking("new")})
        return types.ListRootsResult(roots=[])

    async with (
        Host({"s": asking("old")}, list_roots_callback=replace_then_answer) as host,
        Client(host, list_roots_callback=replace_then_answer) as client,
    ):
        assert text_of(await (host if face == "typed" else client).call_tool("s__ask")) == "old"


async def test_a_result_is_checked_against_its_tools_output_schema_and_errors_keep_their_types():
    async def spoil(request, exchange, call_next):
        result = await call_next(request, exchange)
        return {**result, "structuredContent": {"result": 7}} if request.method == "tools/call" else result

    async with Host({"f": files_server(middleware=[spoil])}) as host:
        with pytest.raises(InvalidResultError, match="output schema"):
            await host.call_tool("f__read_file")
        with pytest.raises(RemoteError, match="Unknown"):
            await host.get_prompt("f__missing")
    async with Host({"f": files_server(middleware=[spoil])}, validate_tool_results=False) as host:
        assert (await host.call_tool("f__read_file")).structured_content == {"result": 7}


async def test_an_extension_is_attached_once_and_sees_each_call_once_in_its_servers_names():
    seen = []

    class Noting(Extension):
        identifier = "com.example/noting"

        def attach(self, owner):
            seen.append("attached")

        def __call__(self, request, exchange, call_next):
            if request.method == "tools/call":
                seen.append(request.params["name"])
            return call_next(request, exchange)

    async with Host({"k": kitchen}, extensions=[Noting()], elicitation_callback=choose_blue) as host:
        await host.call_tool("k__confirm", {"name": unique()})
    assert seen == ["attached", "confirm"]


async def test_a_fault_in_the_consent_hook_reaches_the_caller_as_it_is():
    async with Host({"f": files_server()}, consent=lambda call: 1 / 0) as host:
        with pytest.raises(ZeroDivisionError):
            await host.call_tool("f__read_file")


async def test_a_name_that_is_unknown_for_a_while_finds_its_tool_once_that_is_added():
    async with Host({"f": files_server()}) as host:
        name = (await tool_names(host))[1]
    server = MCPServer("late", store="memory://")
    server.add_tool(lambda: "", "other")
    async with Host({"f": server}) as host:
        with pytest.raises(MCPError, match="Unknown tool"):
            await host.call_tool(name)
        server.add_tool(lambda: "gone", "admin.delete")
        assert text_of(await host.call_tool(name)) == "gone"


async def test_what_a_caller_or_the_hook_is_given_is_theirs_to_change():
    schemas = []

    def consent(call):
        schemas.append(dict(call.definition.input_schema))
        call.definition.input_schema.clear()
        return False

    async with Host({"f": files_server()}, consent=consent) as host:
        for _ in range(2):
            listed = await host(Request("tools/list", {}, META), Exchange())
            listed["tools"][0]["inputSchema"].clear()
            declined = await host(Request("tools/call", {"name": "f__read_file"}, META), Exchange())
            assert "declined" in declined["content"].pop()["text"]
    assert [schema["type"] for schema in schemas] == ["object", "object"]


def test_a_misspelt_keyword_is_refused_even_with_no_server():
    with pytest.raises(TypeError, match="elicitation_callbak"):
        Host({}, elicitation_callbak=print)


def test_a_host_takes_every_keyword_of_client_that_suits_all_servers():
    own = {"server", "headers", "auth", "name", "principal", "raise_tool_exceptions"}
    assert ClientOptions.__annotations__.keys() == inspect.signature(Client).parameters.keys() - own
