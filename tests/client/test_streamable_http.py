"""The client against servers that are made to be wrong."""

import asyncio
import contextlib
import json
import ssl
import subprocess

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from briskmcp import (
    Client,
    EventsMissed,
    InvalidResultError,
    Limits,
    ResourceUpdated,
    TransportError,
    streamable_http_client,
)
from tests.support.kitchen import FILE, marked
from tests.support.processes import free_port, served
from tests.support.programs import program
from tests.support.wire import VERSION, serving, text_of


def stream(*messages):
    return Response("".join(f"data: {json.dumps(item)}\r\n\r\n" for item in messages), media_type="text/event-stream")


@contextlib.asynccontextmanager
async def scripted(answer, tools=(), **options):
    """`answer(body)` gives the result or the whole response for all but discovery and, by default, listing."""

    async def endpoint(request):
        body = await request.json()
        if body["method"] == "server/discover":
            reply = {"supportedVersions": [VERSION], "capabilities": {}}
        else:
            reply = {"tools": list(tools)} if body["method"] == "tools/list" and tools is not None else answer(body)
        return (
            reply
            if isinstance(reply, Response)
            else JSONResponse({"jsonrpc": "2.0", "id": body["id"], "result": reply})
        )

    async with serving(Starlette(routes=[Route("/mcp", endpoint, methods=["POST"])]), **options) as url:
        yield url


@pytest.fixture(params=["aiohttp", "httpx2"])
def through(request, http):
    return (
        (lambda url: url) if request.param == "aiohttp" else lambda url: streamable_http_client(url, http_client=http)
    )


@pytest.mark.parametrize(
    ("response", "status", "words"),
    [
        *[
            (HTMLResponse("<h1>Go\x1b[2J away</h1>", code), code, r"Go\x1b[2J away")
            for code in (401, 413, 421, 429, 502)
        ],
        (stream({"jsonrpc": "2.0", "method": "notifications/message"}), 200, "no result"),
        (JSONResponse({"jsonrpc": "2.0", "id": 999, "result": {}}), 200, "id 999"),
        (stream({"jsonrpc": "2.0", "id": 999, "result": {}}), 200, "id 999"),
        (JSONResponse({"error": {"code": -31429, "message": "Slow down"}}, 429), 429, ": Slow down (code -31429)"),
        (Response(b""), 200, "not valid"),
        (RedirectResponse("http://127.0.0.1:1/mcp?key=1"), 307, "another origin"),
    ],
)
async def test_a_bad_reply_is_one_typed_error_and_the_client_stays_usable(through, response, status, words):
    replies = [response, {"content": []}]
    async with scripted(lambda body: replies.pop(0)) as url, Client(through(url + "?key=secret")) as client:
        with pytest.raises(TransportError) as caught:
            await client.call_tool("any")
        assert (caught.value.address, caught.value.status) == (url, status)
        assert words in str(caught.value) and "secret" not in str(caught.value)
        assert (await client.call_tool("any")).content == []


async def test_a_refused_connection_is_a_typed_error(through):
    url = f"http://127.0.0.1:{free_port()}/mcp"
    with pytest.raises(TransportError, match=f"{url}: could not connect"):
        await Client(through(url)).__aenter__()


@pytest.mark.parametrize("framing", [JSONResponse, stream])
async def test_one_size_limit_holds_for_json_and_for_events(through, framing):
    result = {"content": [{"type": "text", "text": "x" * 3 * 2**20}]}
    async with scripted(lambda body: framing({"jsonrpc": "2.0", "id": body["id"], "result": result})) as url:
        async with Client(through(url)) as client:
            assert len(text_of(await client.call_tool("any"))) == 3 * 2**20
        async with Client(through(url), limits=Limits(max_message_size=2**20)) as client:
            with pytest.raises(TransportError, match="max_message_size"):
                await client.call_tool("any")


async def test_a_redirect_from_https_to_http_is_refused(tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    async with scripted(
        lambda body: RedirectResponse(url.replace("https", "http")), ssl_keyfile=key, ssl_certfile=certificate
    ) as url:
        with pytest.raises(TransportError, match="certificate"):
            await Client(url).__aenter__()
        async with Client(streamable_http_client(url, verify=ssl.create_default_context(cafile=certificate))) as client:
            with pytest.raises(TransportError, match="from HTTPS to HTTP"):
                await client.call_tool("any")


async def test_all_pages_are_read_good_tools_are_kept_and_a_cycle_ends():
    def tool(name, **more):
        return {"name": name, "inputSchema": {"type": "object"}, **more}

    pages = {
        None: {"tools": [tool("a"), {"name": None}], "nextCursor": ""},
        "": {"tools": [tool("b", inputSchema=3), tool("c")]},
    }
    async with scripted(lambda body: pages[body["params"].get("cursor")], tools=None) as url, Client(url) as client:
        assert [found.name for found in (await client.list_tools()).tools] == ["a", "c"]
        pages[""]["nextCursor"] = ""
        with pytest.raises(InvalidResultError, match="repeated cursor"):
            await client.list_tools()


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ({"content": [], "structuredContent": {"n": "1"}}, "n: "),
        ({"content": []}, "no structuredContent"),
        ({"resultType": "novel"}, "unknown resultType"),
        ({"resultType": "input_required", "inputRequests": {"k": {"method": "roots/list"}}}, "no callback"),
    ],
)
async def test_a_result_that_breaks_its_schema_or_the_protocol_is_refused(result, words):
    tool = {"name": "any", "inputSchema": {}, "outputSchema": {"properties": {"n": {"type": "integer"}}}}
    async with scripted(lambda body: result, [tool]) as url, Client(url) as client:
        with pytest.raises(InvalidResultError, match=words):
            await client.call_tool("any")


async def test_a_result_is_kept_when_the_listing_to_check_it_fails():
    replies = [{"tools": []}, {"content": [], "structuredContent": 1}, HTMLResponse("Gone", 502)]
    async with scripted(lambda body: replies.pop(0), tools=None) as url, Client(url) as client:
        assert (await client.call_tool("new")).structured_content == 1 and replies == []


async def test_headers_are_mirrored_before_any_listing_and_the_users_own_are_sent(kitchen_url, through):
    async with Client(through(kitchen_url), headers={"X-Team": "blue"}) as client:
        assert text_of(await client.call_tool("route", {"region": " zürich\n"})) == " zürich\n"
        assert (await client.call_tool("about")).structured_content["header"] == "blue"


async def test_a_users_httpx_client_neither_times_out_a_slow_tool_nor_gets_closed(kitchen_url):
    async with httpx2.AsyncClient(timeout=httpx2.Timeout(10, read=0.1)) as own:
        async with Client(streamable_http_client(kitchen_url, http_client=own)) as client:
            assert text_of(await client.call_tool("hang", {"seconds": 0.4})) == "woke"
        assert not own.is_closed


async def test_after_a_restart_it_listens_again_and_repeats_no_call():
    with served(FILE) as server:
        async with Client(server.url) as client, client.listen(resource_subscriptions=["notes://a"]) as events:
            pending = asyncio.create_task(client.call_tool("hang"))
            await marked(client, "hang began")
            server.kill()
            with pytest.raises(TransportError):
                await pending
            server.start()
            assert await anext(events) == EventsMissed()
            await client.call_tool("touch", {"uri": "notes://a"})
            assert await anext(events) == ResourceUpdated("notes://a")
            assert text_of(await client.call_tool("count_of", {"name": "hang began"})) == "0"
