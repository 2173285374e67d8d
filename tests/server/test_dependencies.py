import asyncio
import contextvars
import io
import sqlite3
import threading
import time
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Annotated, TextIO
from unittest.mock import MagicMock

import anyio
import httpx2
import pytest
from pydantic import BaseModel

from briskmcp import Client, Context, Depends, Elicit, Limits, MCPServer, Resolve, ToolError, get_context
from tests.server.composing import FORM, because, said, user
from tests.support.processes import eventually
from tests.support.wire import text_of


def providers(log):
    """Each way to write a dependency that is torn down."""

    @contextmanager
    def plain_manager():
        log.append("open")
        try:
            yield "db"
        except BaseException as error:
            log.append(type(error).__name__)  # and swallowed
        else:
            log.append("close")

    def generator():
        with plain_manager() as value:
            yield value

    async def async_generator():
        with plain_manager() as value:
            yield value

    class Manager:
        def __enter__(self):
            self.inner = plain_manager()
            return self.inner.__enter__()

        def __exit__(self, *exception):
            return self.inner.__exit__(*exception)

    class AsyncManager:
        async def __aenter__(self):
            self.inner = Manager()
            return self.inner.__enter__()

        async def __aexit__(self, *exception):
            return self.inner.__exit__(*exception)

    async def returns_manager():
        return AsyncManager()

    return {
        "generator": generator,
        "async generator": async_generator,
        "contextmanager": plain_manager,
        "asynccontextmanager": asynccontextmanager(async_generator),
        "class": Manager,
        "async class": AsyncManager,
        "returns a manager": lambda: Manager(),
        "returns an async manager": returns_manager,
    }


@pytest.mark.parametrize("way", providers([]))
@pytest.mark.parametrize("is_async", [True, False])
async def test_a_dependency_is_torn_down_however_the_call_ends(way, is_async):
    log, mcp, go_on = [], MCPServer("shop"), threading.Event()
    provider = providers(log)[way]

    def work(ending: str, db: str = Depends(provider)) -> int:
        log.append(f"use {db}")
        if ending == "hang":
            go_on.wait(20)
            log.append("returned")
        return {"well": 1, "badly": "one", "hang": 1}[ending]

    async def async_work(ending: str, db: Annotated[str, Depends(provider)]) -> int:
        if ending == "hang":
            log.append(f"use {db}")
            await asyncio.Event().wait()
        return work(ending, db)

    mcp.add_tool(async_work if is_async else work, "work")
    async with Client(mcp) as client:
        assert list((await client.list_tools()).tools[0].input_schema["properties"]) == ["ending"]
        for ending, last in (("well", "close"), ("crash", "KeyError"), ("badly", "InvalidOutputError")):
            result = await client.call_tool("work", {"ending": ending})
            assert (result.is_error, log) == (ending != "well", ["open", "use db", last])
            log.clear()
        call = asyncio.create_task(client.call_tool("work", {"ending": "hang"}))
        await eventually(lambda: "use db" in log)
        call.cancel()
        await asyncio.wait([call])
        await client.list_tools()
        go_on.set()
        await eventually(lambda: "CancelledError" in log)
        assert log == ["open", "use db", *["returned"] * (not is_async), "CancelledError"]


async def test_nested_dependencies_run_once_for_each_call_and_close_in_reverse():
    log, mcp = [], MCPServer("shop")

    async def connection(ctx: Context):
        log.append("connect")
        yield ctx.principal.client_id
        log.append("disconnect")

    def repository(order: int, table: str = "orders", owner: str = Depends(connection)):
        yield f"{owner}/{table}/{order}"
        log.append("flush")

    def asked(owner: str = Depends(connection)):
        return owner.upper()

    @mcp.tool
    async def refund(
        loud: Annotated[str, Resolve(asked)], order: int = 7, table: str = "", row: str = Depends(repository)
    ) -> str:
        return f"{row} {loud}"

    async with Client(mcp, principal=user("ann")) as ann, Client(mcp, principal=user("bob")) as bob:
        assert await said(ann, "refund", table="users") == "ann/orders/7 ANN"
        assert log == ["connect", "flush", "disconnect"]
        assert await asyncio.gather(said(ann, "refund", order=1), said(bob, "refund", order=2)) == [
            "ann/orders/1 ANN",
            "bob/orders/2 BOB",
        ]
        assert (await ann.call_tool("refund", {"row": "mine"})).is_error


async def test_a_dependency_that_fails_undoes_the_earlier_ones_and_a_failed_commit_fails_the_call():
    log, mcp = [], MCPServer("shop")

    def refuse():
        raise ToolError("Not for you")

    def commit():
        yield
        raise ToolError("The commit failed")

    mcp.add_tool(lambda a=Depends(providers(log)["generator"]), b=Depends(refuse): log.append("ran"), "guarded")
    mcp.add_tool(lambda a=Depends(commit): "done", "write")
    async with Client(mcp) as client:
        assert [await said(client, name) for name in ("guarded", "write")] == ["Not for you", "The commit failed"]
    assert log == ["open", "ToolError"]


def test_a_dependency_that_takes_what_the_call_lacks_is_refused():
    with pytest.raises(TypeError, match="takes request, and the call has no such argument"):
        MCPServer().add_tool(lambda x=Depends(lambda y=Depends(lambda request: 1): 1): 1, "work")


async def test_a_shared_client_is_passed_on_and_not_closed():
    mcp = MCPServer("shop")
    async with httpx2.AsyncClient() as shared:

        @mcp.tool
        async def fetch(http: httpx2.AsyncClient = Depends(lambda: shared), untyped=Depends(lambda: shared)) -> bool:
            return http is untyped is shared

        async with Client(mcp) as client:
            assert (await said(client, "fetch"), shared.is_closed) == ("true", False)


async def test_a_plain_tool_and_its_plain_dependencies_share_a_thread():
    mcp, together = MCPServer("shop"), threading.Barrier(8)

    def database():
        with closing(sqlite3.connect(":memory:")) as db:
            together.wait(20)
            yield db

    @mcp.tool
    def query(number: int, db: sqlite3.Connection = Depends(database)) -> int:
        return db.execute("select ?", [number]).fetchone()[0]

    async with Client(mcp) as client:
        assert await asyncio.gather(*(said(client, "query", number=n) for n in range(8))) == list("01234567")


@pytest.mark.parametrize("is_async", [True, False])
async def test_calls_that_wait_for_a_connection_cannot_keep_its_holder_from_giving_it_back(is_async):
    mcp, connection = MCPServer("shop", limits=Limits(threads=2)), threading.Lock()

    def database():
        assert connection.acquire(timeout=20)
        yield
        connection.release()

    async def async_work(db=Depends(database)):
        return "done"

    mcp.add_tool(async_work if is_async else lambda db=Depends(database): "done", "work")
    async with Client(mcp) as client:
        assert await asyncio.gather(*(said(client, "work") for _ in range(10))) == ["done"] * 10


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_dependency_can_set_variables_and_hold_a_task_group(is_async):
    mcp, first, second = MCPServer("shop"), contextvars.ContextVar("first"), contextvars.ContextVar("second")

    def plain():
        token = first.set("a")
        yield
        first.reset(token)

    async def grouped():
        async with anyio.create_task_group():
            token = second.set(first.get() + "b")
            yield
            second.reset(token)

    def work(a=Depends(plain), b=Resolve(lambda c=Depends(grouped): 1)):
        return first.get() + second.get()

    async def async_work(a=Depends(plain), b=Depends(grouped)):
        return work()

    mcp.add_tool(async_work if is_async else work, "work")
    async with Client(mcp) as client:
        assert await said(client, "work") == "aab"


async def test_a_timeout_is_reported_while_the_teardown_still_waits_for_the_thread():
    log, mcp, go_on = [], MCPServer("shop"), threading.Event()
    began = threading.Event()

    @mcp.tool(timeout=1)
    def slow(db: str = Depends(providers(log)["async generator"])) -> None:
        began.set()
        go_on.wait(20)

    async with Client(mcp) as client:
        assert "timeout" in await said(client, "slow")
        assert log == ["open"] or not began.is_set()
        go_on.set()
        await eventually(lambda: log == ["open", "CancelledError"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["open", "asked", "close"]),
        ({"replay": True}, ["open", "CancelledError", "asked", "open", "close"]),
        ({"task": True}, ["open", "asked", "close"]),
    ],
)
async def test_a_dependency_lasts_as_long_as_one_run_of_its_function(options, expected):
    log, mcp = [], MCPServer("shop", store="memory://")

    @mcp.tool(**options)
    def ask(ctx: Context, db: str = Depends(providers(log)["generator"])) -> str:
        return db + ctx.elicit("Why?", FORM).data["why"]

    def answer(context, params):
        log.append("asked")
        return because("!")(context, params)

    async with Client(mcp, elicitation_callback=answer) as client:
        assert (await said(client, "ask"), log) == ("db!", expected)


async def test_calls_that_wait_for_an_answer_do_not_use_up_the_threads():
    mcp, everyone = MCPServer("shop", limits=Limits(threads=2)), asyncio.Barrier(6)

    class Reason(BaseModel):
        why: str

    mcp.add_tool(lambda a=Depends(providers([])["generator"]), b=Resolve(lambda: Elicit("Why?", Reason)): b.why, "ask")

    async def answer(context, params):
        await everyone.wait()
        return because("so")(context, params)

    async with Client(mcp, elicitation_callback=answer) as client, asyncio.timeout(30):
        assert await asyncio.gather(*(said(client, "ask") for _ in range(6))) == ["so"] * 6


async def test_prompts_resources_and_mounted_servers_take_dependencies_that_a_test_can_override():
    inner, outer = MCPServer("inner"), MCPServer("outer")

    def database():
        return "real"

    def fake(ctx: Context):
        yield "fake"

    inner.add_tool(lambda row=Depends(lambda db=Depends(database): db): row, "work")
    inner.add_prompt(lambda db=Depends(database): db, "review")
    inner.add_resource(lambda db=Depends(database): db, "db://name")
    outer.mount(inner)
    async with Client(outer) as client:
        for overrides, expected in (({database: fake}, "fake"), ({}, "real")):
            outer.dependency_overrides = overrides
            prompt, resource = await client.get_prompt("review"), await client.read_resource("db://name")
            assert {await said(client, "work"), prompt.messages[0].content.text, resource.contents[0].text} == {
                expected
            }


# get_context


async def test_code_deep_in_any_call_gets_its_own_callers_context():
    @asynccontextmanager
    async def lifespan(server):
        yield server.name

    async def middleware(request, exchange, call_next):
        assert get_context().lifespan_context == "outer"
        return await call_next(request, exchange)

    inner = MCPServer("inner", lifespan=lifespan)
    outer = MCPServer("outer", lifespan=lifespan, middleware=[middleware], store="memory://")

    def who():
        return f"{get_context().principal.client_id} in {get_context().lifespan_context}"

    def plain():
        get_context().report_progress(1)
        return who()

    async def in_a_task():
        await get_context().report_progress(1)
        return await asyncio.create_task(asyncio.to_thread(who))

    async def with_context(ctx: Context):
        assert get_context() is ctx
        return await in_a_task()

    for function in (plain, in_a_task, with_context):
        inner.add_tool(function)
    inner.add_tool(plain, "as_task", task=True)
    outer.mount(inner)
    async with Client(outer, principal=user("ann")) as ann, Client(outer, principal=user("bob")) as bob:
        for name in ("plain", "in_a_task", "with_context", "as_task"):
            progress = []
            calls = (
                client.call_tool(name, progress_callback=lambda *p, seen=progress: seen.append(p[0]))
                for client in (ann, bob)
            )
            assert [text_of(result) for result in await asyncio.gather(*calls)] == ["ann in inner", "bob in inner"]
            assert progress == [1, 1]


async def test_asking_through_get_context_needs_a_context_parameter_and_says_so(caplog):
    mcp = MCPServer("shop")

    async def without():
        return (await get_context().elicit("Why?", FORM)).data["why"]

    @mcp.tool
    async def having(ctx: Context):
        return await without() + await without()

    mcp.add_tool(without)
    async with Client(mcp, elicitation_callback=because("so")) as client:
        assert await said(client, "having") == "soso"
        assert (await client.call_tool("without")).is_error
    assert "add `ctx: Context`" in caplog.text


async def test_get_context_works_in_a_direct_call_and_nowhere_outside_one():
    (mcp := MCPServer("shop")).add_tool(lambda: get_context().mcp_server.name, "name")
    assert text_of(await mcp.call_tool("name", {})) == "shop"
    with pytest.raises(RuntimeError, match="only while an MCPServer serves"):
        get_context()


@pytest.mark.parametrize("ending", ["cancelled", "timed out"])
async def test_a_teardown_that_has_begun_is_not_cut_short(ending, clock):
    log, mcp, go_on = [], MCPServer("shop"), asyncio.Event()

    async def session():
        yield
        log.append("closing")
        await go_on.wait()
        log.append("closed")

    @mcp.tool(timeout=60 if ending == "timed out" else None)
    async def work(db=Depends(session)) -> None: ...

    async with Client(mcp) as client:
        call = asyncio.create_task(client.call_tool("work", read_timeout_seconds=600))
        await eventually(lambda: log)
        call.cancel() if ending == "cancelled" else await clock.skip(61)
        await asyncio.wait([call])
        go_on.set()
        await eventually(lambda: "closed" in log)


async def test_a_teardown_that_hangs_is_cancelled_some_seconds_after_its_call(clock):
    log, mcp = [], MCPServer("shop")

    async def session():
        yield
        with providers(log)["contextmanager"]():
            await asyncio.Event().wait()

    mcp.add_tool(lambda db=Depends(session): None, "work")
    async with Client(mcp) as client:
        call = asyncio.create_task(client.call_tool("work"))
        await eventually(lambda: log)
        call.cancel()
        await asyncio.wait([call])
        await clock.skip(6)
        await eventually(lambda: log == ["open", "CancelledError"])


@pytest.mark.parametrize("is_mounted", [True, False])
async def test_the_lifespan_ends_only_after_the_teardown_of_a_call_that_was_given_up(is_mounted):
    log = []

    @asynccontextmanager
    async def lifespan(server):
        yield
        log.append("pool closed")

    async def session():
        try:
            yield
        finally:
            await asyncio.sleep(0.1)
            log.append("given back")

    async def work(db=Depends(session)) -> None:
        log.append("began")
        await asyncio.Event().wait()

    mcp, inner = MCPServer("shop", lifespan=lifespan), MCPServer("inner")
    mcp.mount(inner)
    (inner if is_mounted else mcp).add_tool(work)
    async with Client(mcp) as client:
        call = asyncio.create_task(client.call_tool("work"))
        await eventually(lambda: log)
        call.cancel()
    assert log == ["began", "given back", "pool closed"]


async def test_a_plain_resolver_uses_a_dependency_in_its_thread():
    mcp = MCPServer("shop")

    def database():
        with closing(sqlite3.connect(":memory:")) as db:
            yield db

    def price(db=Depends(database)):
        return db.execute("select 4").fetchone()[0]

    mcp.add_tool(lambda amount=Resolve(price): amount, "quote")
    async with Client(mcp) as client:
        assert await said(client, "quote") == "4"


@pytest.mark.parametrize("way", ["generator", "async generator"])
async def test_a_dependency_stays_open_while_a_resolver_uses_it(way):
    log, mcp = [], MCPServer("shop")

    def slow(db=Depends(providers(log)[way])):
        log.append("began")
        time.sleep(0.2)
        log.append("returned")

    mcp.add_tool(lambda value=Resolve(slow): value, "work")
    async with Client(mcp) as client:
        call = asyncio.create_task(client.call_tool("work"))
        await eventually(lambda: "began" in log)
        call.cancel()
    assert log[:3] == ["open", "began", "returned"]


@pytest.mark.parametrize(("hint", "make"), [(TextIO, io.StringIO), (httpx2.AsyncClient, MagicMock)])
async def test_a_shared_file_or_a_mock_is_passed_on_as_it_is(hint, make):
    mcp, shared = MCPServer("shop"), make()

    @mcp.tool
    def write(target: hint = Depends(lambda: shared)) -> bool:
        target.write("line")
        return target is shared

    async with Client(mcp) as client:
        assert [await said(client, "write") for _ in range(2)] == ["true"] * 2


async def test_a_dependency_gets_the_tools_default_under_a_written_schema_too():
    mcp = MCPServer("shop")
    mcp.add_tool(lambda region="eu", db=Depends(lambda region: region): db, "work", input_schema={"type": "object"})
    async with Client(mcp) as client:
        assert (await said(client, "work"), await said(client, "work", region="us")) == ("eu", "us")
