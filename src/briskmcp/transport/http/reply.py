"""Reading the reply to a POSTed request: one JSON object, or an event stream that ends with one."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from briskmcp.protocol.budget import UNCOUNTED, Claim
from briskmcp.protocol.errors import (
    INTERRUPTED,
    UNAVAILABLE,
    ConnectionClosedError,
    MCPError,
    RemoteError,
    TransportError,
    clip,
)
from briskmcp.protocol.handler import JSON, RequestId, Result
from briskmcp.protocol.jsonrpc import id_of, read_reply
from briskmcp.protocol.sse import Event, EventParser
from briskmcp.transport.connection import ConnectOptions
from briskmcp.transport.http.client import HttpResponse, read_body, shown, status_error
from briskmcp.transport.reading.messages import read_messages

POST_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
# With any other error status, the HTTP layer itself refused the request, whatever the body says.
_STATUSES_OF_PROTOCOL_ERRORS = (200, 400, 404, 422, 500)
_END_OF_STREAM_SECONDS = 0.02
_START_OF_JSON = re.compile(rb"[\s\[]*\{")

OnMessage = Callable[[JSON], Awaitable[None]]


def is_event_stream(response: HttpResponse) -> bool:
    return response.status == 200 and response.headers.get("content-type", "").lower().startswith("text/event-stream")


async def read_result(
    response: HttpResponse,
    url: str,
    wire_id: RequestId,
    options: ConnectOptions,
    on_message: OnMessage,
    parser: EventParser | None = None,
    claim: Claim = UNCOUNTED,
) -> Result:
    """The result for `wire_id`; what comes before it goes to `on_message`. It closes the response."""
    try:
        if not is_event_stream(response):
            return await _read_json(response, url, wire_id, options, claim)
        reply = await read_events(
            response, url, options, on_message, parser or EventParser(options.limits.max_message_size), claim
        )
        if reply is None:
            raise ConnectionClosedError("the stream ended with no result", address=shown(url), status=200)
        # Seeing the stream's end keeps the connection for the next call.
        with suppress(TimeoutError, TransportError):
            async with asyncio.timeout(_END_OF_STREAM_SECONDS):
                await response.read_chunk()
        return _accept(reply, response, url, wire_id)
    finally:
        await response.close()


async def _read_json(
    response: HttpResponse, url: str, wire_id: RequestId, options: ConnectOptions, claim: Claim
) -> Result:
    body = b""
    try:
        body = await read_body(response, options.limits.max_message_size, claim)
        messages = read_messages(_without_event_framing(body), options.limits, options.oddities)
    except MCPError as error:
        if isinstance(error, TransportError) or error.code == INTERRUPTED:
            raise
        raise status_error(url, response, body, error.message if response.status == 200 else "") from None
    reply = messages[-1] if messages else {}
    if not _is_reply(reply, response.status):
        raise status_error(url, response, body, "not a JSON-RPC response" if response.status == 200 else "")
    if response.status not in _STATUSES_OF_PROTOCOL_ERRORS:
        words = f"{reply['error'].get('message')} (code {reply['error'].get('code')})"
        raise status_error(url, response, words.encode(), was_refused=reply["error"].get("code") == UNAVAILABLE)
    return _accept(reply, response, url, wire_id)


def _without_event_framing(body: bytes) -> bytes:
    """A proxy or a framework may have put its own Content-Type on an event stream. Its last message is the reply."""
    if not body.startswith((b"event:", b"data:", b"id:", b":")):
        return body
    parser = EventParser(len(body))
    events = list(filter(holds_messages, parser.feed(body) + parser.finish()))
    return events[-1].data if events else body


def holds_messages(event: Event) -> bool:
    """Not so `[DONE]`, with which the model APIs end a stream, or a word that keeps the connection alive."""
    return event.name == "message" and _START_OF_JSON.match(event.data) is not None


def _is_reply(reply: JSON, status: int) -> bool:
    return (status == 200 and "result" in reply) or type(reply.get("error")) is dict


def _accept(reply: JSON, response: HttpResponse, url: str, wire_id: RequestId) -> Result:
    # An error may come with no id, or with one of the server's own when it refused to read the request.
    if id_of(reply) != wire_id and "result" in reply:
        message = f"the reply has id {clip(reply.get('id'))}, but the request had {wire_id!r}"
        raise TransportError(message, address=shown(url), status=response.status, excerpt=clip(reply))
    try:
        return read_reply(reply)
    except RemoteError as error:
        error.http_status = response.status
        raise


async def read_events(
    response: HttpResponse,
    url: str,
    options: ConnectOptions,
    on_message: OnMessage,
    parser: EventParser,
    claim: Claim = UNCOUNTED,
) -> JSON | None:
    """Pass on the stream's messages until a response, which is returned; None when the stream ends first."""
    while (messages := await _next_messages(response, url, options, parser, claim)) is not None:
        for message in messages:
            if "method" not in message:
                return message
            await on_message(message)
    return None


async def _next_messages(
    response: HttpResponse, url: str, options: ConnectOptions, parser: EventParser, claim: Claim
) -> list[JSON] | None:
    def messages_in(events: list[Event]) -> list[JSON]:
        texts = (event.data for event in events if holds_messages(event))
        return [message for text in texts for message in read_messages(text, options.limits, options.oddities)]

    with claim.another() as arriving:
        while chunk := await response.read_chunk():
            arriving.add_result(max(0, parser.size - arriving.size))
            try:
                if events := parser.feed(chunk):
                    return messages_in(events)
            except MCPError as error:
                raise TransportError(error.message, address=shown(url), status=response.status) from None
    # Some servers leave out the last event's empty line. An event that was cut short is no JSON.
    with suppress(MCPError):
        return messages_in(parser.finish()) or None
    return None
