"""The client of the deprecated HTTP+SSE transport, with servers that let it down."""

import asyncio
import itertools
import json

import pytest
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from briskmcp import Client, TransportError
from tests.servers import odd
from tests.support.wire import serving

SCRIPT = odd.GREETINGS["older"] | {"tools/list": {"tools": []}, "prompts/get": {"messages": []}}


def sse_server(sessions, endpoint="/messages"):
    numbers = itertools.count()

    async def stream(request):
        replies = sessions[number := str(next(numbers))] = asyncio.Queue()

        async def events():
            yield f"event: endpoint\ndata: {endpoint}?id={number}\n\n"
            while True:
                yield b"data: [DONE]\n\ndata: " + await replies.get() + b"\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    async def post(request):
        if (replies := sessions.get(request.query_params["id"])) is None:
            return Response("Could not find the session", 404)
        message = json.loads(await request.body())
        if message["method"] == "resources/read":
            return Response("Too large", 413)
        if "id" in message:
            replies.put_nowait(odd.reply_to(SCRIPT, message))
        return Response(status_code=202)

    return Starlette(routes=[Route("/mcp", stream), Route("/messages", post, methods=["POST"])])


async def test_a_forgotten_session_is_opened_again_and_a_refused_post_fails_only_its_call():
    sessions = {}
    async with serving(sse_server(sessions)) as url, Client(url) as client:
        sessions.clear()
        assert (await client.get_prompt("a")).messages == []
        with pytest.raises(TransportError, match="HTTP 413"):
            await client.read_resource("a:b")
        assert (await client.get_prompt("a")).messages == []
        assert list(sessions) == ["1"]


async def test_an_endpoint_at_another_origin_is_refused():
    async with serving(sse_server({}, "http://127.0.0.1:1/messages")) as url:
        with pytest.raises(TransportError, match="another origin"):
            await Client(url).__aenter__()
