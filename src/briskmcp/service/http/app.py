"""The ASGI app around the endpoint: routing, the guard, side routes, start-up and shutdown."""

import asyncio
import contextvars
import logging
from typing import Any
from urllib.parse import urlsplit

from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.options import check_options
from briskmcp.runtime.background import awaited, run_in
from briskmcp.service.http.endpoint import Endpoint
from briskmcp.service.http.guard import Guard, preflight_headers
from briskmcp.service.http.serving import AsgiServing
from briskmcp.service.options import AppOptions
from briskmcp.service.service import Service
from briskmcp.transport.asgi.messages import (
    DIRECT,
    HEADERS,
    OPEN_CALLS,
    App,
    Message,
    Receive,
    Scope,
    Send,
    adding_headers,
    parse_headers,
    refuse,
    respond,
    route_path,
)

logger = logging.getLogger("briskmcp.service")


class HttpApp:
    """A server as an ASGI app. `path` is that of its MCP endpoint."""

    def __init__(self, service: Service, options: AppOptions) -> None:
        check_options(options, AppOptions, hint="sizes are set with limits=")
        self._service = service
        self._worker = service.worker
        self._worker.shared = True
        self._health_path = options.get("health_path", "/health")
        self._endpoint = Endpoint(service.worker, options)
        self.path = self._endpoint.path
        self._serve_endpoint: App = self._endpoint
        # Where the protected resource metadata is served, for whoever routes between several apps.
        self.metadata_paths: set[str] = set()
        hosts = [options.get("host", "127.0.0.1")]
        if service.token_verifier is not None or service.auth is not None:
            hosts += self._protect()
        own_hosts = [f"[{name}]:*" if ":" in name else f"{name}:*" for name in hosts]
        self._guard = Guard(options.get("transport_security"), own_hosts)
        self._router: Any = None
        self._serving: AsgiServing | None = None

    def _protect(self) -> list[str]:
        """Put the endpoint behind the token verifier. Returns the server's public host name, if it has one."""
        from briskmcp.auth.verify.resource_server import ResourceServer

        service = self._service
        protected = ResourceServer(
            self._endpoint, self.path, service.token_verifier, service.auth, lambda: service.worker.store
        )
        self._serve_endpoint, self._serve_metadata = protected, protected.description
        self.metadata_paths = protected.description.paths
        public = service.auth and service.auth.resource_server_url
        return [str(urlsplit(public).hostname)] if public else []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            scope.get("state", {})[OPEN_CALLS] = self._endpoint.calls
            await self._run_lifespan(receive, send)
            return
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        serving = self._serving
        if serving is None or serving.loop is not asyncio.get_running_loop():
            # No lifespan event came, as when mounted: the app keeps the server running by itself.
            self._worker.lifespan.pinned = True
            serving = self._begin_serving()
        if scope.get("server") != serving.address:
            serving.note(scope.get("server"))
        path = route_path(scope).removesuffix("/")
        headers = scope[HEADERS] = parse_headers(scope["headers"])
        try:
            # A balancer's probe comes with an address for a Host.
            cors = None if path == self._health_path else self._guard.check(headers)
        except MCPError as error:
            await refuse(send, error)
            return
        if cors is not None:
            send = adding_headers(send, cors)
            if scope["method"] == "OPTIONS":
                await respond(send, 204, b"", preflight_headers(headers))
                return
        if path in self._endpoint.paths:
            await (self._serve_endpoint if DIRECT in scope else _in_own_context(self._serve_endpoint))(
                scope, receive, send
            )
        elif path in self.metadata_paths:
            await self._serve_metadata(scope, receive, send)
        else:
            await self._serve_side_route(scope, receive, send)

    async def _serve_side_route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._router is None or len(self._router.routes) != len(self._service.routes):
            from starlette.routing import Route, Router

            self._router = Router(
                [Route(**route._asdict()) for route in self._service.routes], default=self._serve_unrouted
            )
        await _in_own_context(self._router)(scope, receive, send)

    async def _serve_unrouted(self, scope: Scope, receive: Receive, send: Send) -> None:
        if route_path(scope).removesuffix("/") != self._health_path:
            await respond(send, 404, b'{"detail":"Not found: the MCP endpoint is %s"}' % (self.path or "/").encode())
        elif self._worker.draining:
            await respond(send, 503, b'{"status":"draining"}')
        else:
            await respond(send, 200, b'{"status":"ok"}')

    def _begin_serving(self) -> AsgiServing:
        if self._serving is not None:
            self._serving.close()
        self._serving = AsgiServing(self._worker, self._endpoint.calls)
        return self._serving

    async def _run_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self._worker.lifespan.acquire()
        except Exception as error:
            logger.exception("The server's lifespan failed to start")
            await send({"type": "lifespan.startup.failed", "message": repr(error)})
            return
        serving = self._begin_serving()
        try:
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await serving.drain_if_stopping()
        finally:
            await self._worker.lifespan.release()
            serving.close()
        await send({"type": "lifespan.shutdown.complete"})


def _in_own_context(app: App) -> App:
    """The ContextVars that users' code sets stay with its request, whatever the ASGI server does."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        # The ASGI server may go on reading the connection, or start its next request, from inside either function.
        outside = contextvars.copy_context()

        async def receive_outside() -> Message:
            return await run_in(outside, awaited(receive))

        async def send_outside(message: Message) -> None:
            await run_in(outside, awaited(send, message))

        await run_in(outside.copy(), awaited(app, scope, receive_outside, send_outside))

    return serve
