"""The server's Streamable HTTP edge: one POST is one request. What older clients send is handed to `legacy`."""

from collections.abc import Awaitable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from briskmcp.protocol import headers as mirrored, meta
from briskmcp.protocol.codec import parse
from briskmcp.protocol.errors import INVALID_REQUEST, MCPError
from briskmcp.protocol.handler import Request
from briskmcp.protocol.jsonrpc import check_meta, encode_result, id_of, read_request
from briskmcp.protocol.methods import LISTEN
from briskmcp.service.service import Service
from briskmcp.transport.asgi.call import HttpCall, OpenCalls
from briskmcp.transport.asgi.messages import HEADERS, Receive, Scope, Send, refuse, route_path

if TYPE_CHECKING:
    from briskmcp.legacy.server.http_sse import SseEndpoints
    from briskmcp.legacy.server.streamable_http import HttpFront


def _normal(path: str) -> str:
    """Paths have no slash at their end."""
    return ("/" + path.strip("/")).rstrip("/")


def _is_older(headers: Mapping[str, str], request: Request | None) -> bool:
    """Of a message with no version in its `_meta`: whether it is an older client's, or a modern one's mistake."""
    if request is not None and request.method in ("server/discover", LISTEN):
        return False
    opens = request is not None and request.method == "initialize"
    return opens or "mcp-session-id" in headers or headers.get("mcp-protocol-version") != meta.PROTOCOL_VERSION


class Endpoint:
    def __init__(
        self,
        service: Service,
        *,
        streamable_http_path: str = "/mcp",
        json_response: bool = False,
        sse_path: str | None = None,
        message_path: str = "/messages/",
    ) -> None:
        self.path = _normal(streamable_http_path)
        self.paths = {self.path}
        self._service = service
        self._limits = service.limits
        self._json_response = json_response
        self._admits_all = type(service).admit is Service.admit
        self.calls = OpenCalls(service.limits, service.memory)
        self._sse: SseEndpoints | None = None
        if sse_path is not None:
            from briskmcp.legacy.server import http_sse

            self.paths |= {_normal(sse_path), _normal(message_path)}
            self._sse = http_sse.SseEndpoints(service, self.calls, _normal(sse_path), _normal(message_path))

    @cached_property
    def _older(self) -> "HttpFront":
        from briskmcp.legacy.server.streamable_http import HttpFront

        return HttpFront(self._service, self._json_response)

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        method = scope["method"]
        if self._sse is not None:
            if (serving := self._sse.serve(scope, receive, send)) is not None:
                return serving
            if route_path(scope).removesuffix("/") != self.path:
                return self._sse.refuse(send)
        if method == "POST":
            if "mcp-session-id" in scope[HEADERS]:
                return self._older.guard(self.calls, scope, receive, send, self._post)
            return HttpCall(self.calls, scope, receive, send).run(self._post)
        if method in ("GET", "DELETE") and "mcp-session-id" in scope[HEADERS]:
            call = HttpCall(self.calls, scope, receive, send)
            return call.run(self._older.get if method == "GET" else self._older.delete)
        message = "This is an MCP endpoint: POST one JSON-RPC message to it"
        return refuse(send, MCPError(INVALID_REQUEST, message, http_status=405, http_headers={"allow": "POST"}))

    async def _post(self, call: HttpCall) -> bytes | None:
        service, headers = self._service, call.headers
        call.may_stream = False
        if not self._admits_all:
            await service.admit(headers, call.principal)
        message = parse(await call.read_body(), self._limits, call.claim)
        call.request_id = id_of(message)
        if (type(message) is not dict or "method" not in message) and _is_older(headers, None):
            return await self._older.post(call, message, None)
        request = read_request(message)
        if meta.VERSION not in request.meta and _is_older(headers, request):
            return await self._older.post(call, message, request)
        if "id" not in message:
            return None
        mirrored.check_standard(headers, request)
        check_meta(request)
        exchange = call.exchange()
        if request.method == "tools/call" and (parameters := service.header_parameters(request, exchange)):
            mirrored.check_parameters(headers, request, parameters)
        call.method = request.method
        call.may_stream = request.method == LISTEN or (not self._json_response and call.takes_events())
        del message
        if request.method == LISTEN:
            call.claim.message = b""  # no function will look at it, and a stream lasts
        return encode_result(request.id, await service(request, exchange), self._limits.max_message_size, call.claim)
