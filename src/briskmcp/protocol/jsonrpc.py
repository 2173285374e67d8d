"""JSON-RPC envelopes."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from briskmcp.protocol import meta
from briskmcp.protocol.budget import SMALL, UNCOUNTED, Claim
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    UNSUPPORTED_PROTOCOL_VERSION,
    InvalidResultError,
    MCPError,
    RemoteError,
    clip,
    conceal,
    forget_frames,
)
from briskmcp.protocol.handler import JSON, Request, RequestId, Result
from briskmcp.protocol.shared_result import shared_behind

END_BYTES = 256
_ID_AT_AN_END = re.compile(
    rb'\A\s*\{\s*(?:"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*,\s*)*"id"\s*:\s*(-?\d{1,18}|"[\w.:-]*")\s*,'
    rb'|,\s*"id"\s*:\s*(-?\d{1,18}|"[\w.:-]*")\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z'
)


def id_of(message: Any) -> RequestId | None:
    """The id to answer `message` with, if it has a legal one."""
    value = message.get("id") if type(message) is dict else None
    return value if type(value) is int or type(value) is str else None


def ends_of(message: bytes) -> bytes:
    """All that is kept of a message that will not be read: its two ends, where `guess_id` looks."""
    return message if len(message) <= 2 * END_BYTES else message[:END_BYTES] + message[-END_BYTES:]


def guess_id(data: bytes) -> RequestId | None:
    """The id of a message that could not be decoded, so that its sender is not left waiting."""
    match = _ID_AT_AN_END.search(ends_of(data))
    if match is None:
        return None
    text = (match[1] or match[2]).decode()
    return text[1:-1] if text.startswith('"') else int(text)


def read_request(message: Any) -> Request:
    """A request or a notification (tell them apart by `"id" in message`) as a Request."""
    if type(message) is not dict or message.get("jsonrpc") != "2.0" or type(message.get("method")) is not str:
        raise MCPError(INVALID_REQUEST, 'A message must be one JSON object with "jsonrpc": "2.0" and a "method"')
    request_id = message.get("id", 0)
    if type(request_id) is not int and type(request_id) is not str:
        raise MCPError(INVALID_REQUEST, 'The "id" must be a string or an integer')
    params = message.get("params")
    if params is None:
        return Request(message["method"], {}, {}, request_id)
    if type(params) is not dict:
        raise _malformed('"params" must be an object')
    params = params.copy()
    request_meta = params.pop("_meta", None)
    if request_meta is None:
        request_meta = {}
    elif type(request_meta) is not dict:
        raise _malformed('"params._meta" must be an object')
    return Request(message["method"], params, request_meta, request_id)


def check_meta(request: Request) -> None:
    """Refuse a request whose `_meta` lacks what every request of this revision carries."""
    fields = request.meta
    version = fields.get(meta.VERSION)
    if version != meta.PROTOCOL_VERSION:
        if type(version) is not str:
            raise _malformed(f'params._meta needs "{meta.VERSION}": "{meta.PROTOCOL_VERSION}"')
        data = {"supported": [meta.PROTOCOL_VERSION], "requested": version[:64]}
        raise MCPError(UNSUPPORTED_PROTOCOL_VERSION, f"Unsupported protocol version {clip(version)}", data)
    if type(fields.get(meta.CLIENT_CAPABILITIES)) is not dict:
        raise _malformed(f'params._meta needs "{meta.CLIENT_CAPABILITIES}", an object ({{}} declares none)')
    if meta.LOG_LEVEL in fields and fields[meta.LOG_LEVEL] not in meta.LOG_LEVELS:
        raise _malformed(f'"{meta.LOG_LEVEL}" must be one of {", ".join(meta.LOG_LEVELS)}')
    if meta.PROGRESS_TOKEN in fields and type(fields[meta.PROGRESS_TOKEN]) not in (int, str):
        raise _malformed('"progressToken" must be a string or an integer')


def _malformed(message: str) -> MCPError:
    return MCPError(INVALID_PARAMS, message, http_status=400)


def read_reply(message: JSON) -> Result:
    """The result of a response; its error is raised."""
    result = message.get("result")
    if type(result) is dict:
        return result
    error = message.get("error")
    if type(error) is dict and type(error.get("code")) is int:
        raise RemoteError(error["code"], str(error.get("message", "")), error.get("data"))
    raise InvalidResultError("the response has neither a result object nor an error", excerpt=clip(message))


def encode_request(request_id: RequestId, method: str, params: JSON, request_meta: JSON) -> bytes:
    if request_meta:
        params = {**params, "_meta": request_meta}
    return encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def encode_notification(method: str, params: JSON) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


class Outlet:
    """One request's use of a connection that many share. Nothing of the request may follow its reply there."""

    __slots__ = ("send",)

    def __init__(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        self.send: Callable[[bytes], Awaitable[None]] | None = send  # None once nothing more may be sent

    async def notify(self, method: str, params: JSON) -> None:
        if self.send is not None:
            await self.send(encode_notification(method, params))


def encode_result(request_id: RequestId, result: Result, max_size: int, claim: Claim = UNCOUNTED) -> bytes:
    """Raises MCPError for a result that cannot go on the wire. `claim` counts it until it has been read."""
    shared = None if type(result) is dict else shared_behind(result)
    try:
        data = encode({"jsonrpc": "2.0", "id": request_id, "result": result if shared is None else shared.json})
    except (TypeError, ValueError, RecursionError) as error:
        raise MCPError(INTERNAL_ERROR, conceal(error, "Writing the result as UTF-8 JSON")) from None
    if len(data) > max_size:
        sizes = f"its result is {len(data)} bytes, and the limit is {max_size}"
        raise MCPError(INTERNAL_ERROR, f"The request ran, but {sizes} (Limits.max_message_size)")
    if len(data) > SMALL:  # else dropping it would free next to nothing
        claim.add_result(len(data))
    return data


def encode_error(request_id: RequestId | None, error: MCPError) -> bytes:
    """The end of `error`, which keeps no traceback."""
    forget_frames(error)
    head = {"jsonrpc": "2.0"} if request_id is None else {"jsonrpc": "2.0", "id": request_id}
    try:
        return encode({**head, "error": error.to_json()})
    except (TypeError, ValueError, RecursionError) as cause:
        cause.__suppress_context__ = True  # a log file could not take that error's text either
        message = conceal(cause, "Writing the error as UTF-8 JSON")
        return encode({**head, "error": {"code": error.code, "message": message}})
