"""A Handler with all that serving it takes: a name, limits, a store, a lifespan and the transports."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from briskmcp.extensions.base import Extension, identifier_of
from briskmcp.protocol import meta
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.codec import Frozen, thaw
from briskmcp.protocol.errors import UNAUTHORIZED, MCPError, RemoteError, TransportError, as_mcp_error, unavailable
from briskmcp.protocol.handler import (
    JSON,
    AccessToken,
    Exchange,
    Handler,
    Middleware,
    Request,
    Result,
    current_caller,
    stack,
)
from briskmcp.protocol.headers import HeaderParameter
from briskmcp.protocol.limits import DEFAULT_LIMITS, Limits
from briskmcp.protocol.methods import LISTEN
from briskmcp.protocol.upstream_errors import for_caller
from briskmcp.runtime.background import Background
from briskmcp.runtime.rounds import is_retry
from briskmcp.runtime.tracing import tracing_middleware
from briskmcp.service.lifespan import Lifespan
from briskmcp.service.subscriptions import Subscriptions

if TYPE_CHECKING:
    from briskmcp.service.http.app import HttpApp
    from briskmcp.service.seal import RequestStateSecurity, Seal
    from briskmcp.store import Store

logger = logging.getLogger("briskmcp.service")

E = TypeVar("E", bound=Extension)
F = TypeVar("F", bound=Callable[..., Any])


class Service:
    """Serves any Handler. `MCPServer` is the Service whose Handler calls your functions."""

    def __init__(
        self,
        handler: Handler,
        info: JSON,
        *,
        lifespan: Callable[[Any], AbstractAsyncContextManager[Any]] | None = None,
        middleware: Sequence[Middleware] | None = None,
        extensions: Sequence[Extension] | None = None,
        store: str | None = None,
        source: str = "",
        limits: Limits = DEFAULT_LIMITS,
        token_verifier: Any = None,
        auth: Any = None,
        request_state_security: "RequestStateSecurity | None" = None,
        log_level: str | None = "INFO",
    ) -> None:
        self.name: str = info["name"]
        self.limits = limits
        self.token_verifier = token_verifier
        self.auth = auth
        self.log_level = log_level
        self.middleware = list(middleware or ())
        self.extensions: dict[str, Extension] = {}
        self.routes: list[JSON] = []
        self.lifespan_context: Any = {}
        self.store_url = store or os.environ.get("BRISKMCP_STORE") or None
        # Whether other processes may answer for this one. A stdio server on the default store stands alone.
        self.shared = self.store_url is not None
        self.subscriptions = Subscriptions(self)
        self.lifespan = Lifespan(self._run_lifespan)
        self.memory = Budget(limits.memory, "bytes in memory", "Limits.max_buffered_bytes")
        self.active_calls = 0
        self._calls = Budget(limits.max_concurrent_calls, "calls running", "Limits.max_concurrent_calls")
        self.draining = False
        self.result_meta = {meta.SERVER_INFO: info}
        self.worker_id = ""
        # For what keeps streams of its own: called when shutdown begins.
        self.on_drain: list[Callable[[], object]] = []
        self._inner = self._handler = handler
        self._user_lifespan = lifespan
        self._source = source
        self._state_security = request_state_security
        self._store: Store | None = None
        self._seal: Seal | None = None
        self._resources: AsyncExitStack | None = None
        self._starting = Background()
        if self.store_url is not None:
            _ = self.store  # a wrong setting should fail now; this opens no connection
        for extension in extensions or ():
            self.add_extension(extension)
        self._build_stack()

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        if self.draining:
            raise unavailable("The server is shutting down; send the request again")
        try:
            exchange.claim.require_as_much_again()
        except MCPError:
            if not is_retry(request.params) and not request.method.startswith("tasks/"):  # those end work
                raise
        account, counted = exchange.account, request.method != LISTEN
        if counted:
            self._calls.take(account)
            self.active_calls += 1
        outer = current_caller.set(exchange)
        try:
            if not self.lifespan.running:
                await self.lifespan.start()
            result = await self._handler(request, exchange)
            return result if type(result) is Frozen else self.stamp(result)
        except MCPError as error:
            # Another server's 401 is about our credentials, and must not send our own caller to log in.
            if isinstance(error, TransportError) or (isinstance(error, RemoteError) and error.code == UNAUTHORIZED):
                raise for_caller(error, request.method, "The server behind this one", logger) from None
            raise
        except Exception as error:
            raise as_mcp_error(error, request.method) from error
        finally:
            current_caller.reset(outer)
            if counted:
                self._calls.give_back(account)
                self.active_calls -= 1

    def stamp(self, result: Result) -> Result:
        """Add what every result carries."""
        stamped = {"resultType": "complete", "_meta": self.result_meta, **result}
        if "_meta" in result:
            stamped["_meta"] = {**self.result_meta, **(result["_meta"] or {})}
        return stamped

    def _build_stack(self) -> None:
        layers: list[Middleware] = [*tracing_middleware("server"), *self.middleware]
        if self.middleware:
            layers.append(_private_copy)
        self._handler = stack([*layers, *self.extensions.values()], self._inner)

    def add_extension(self, extension: Extension) -> None:
        if identifier_of(extension) in self.extensions:
            raise ValueError(f"The extension {extension.identifier} was added twice")
        self.extensions[extension.identifier] = extension
        extension.attach(self)
        self._build_stack()
        if self._resources is not None:
            starting = self._resources.enter_async_context(extension.running())
            self.lifespan.loop.call_soon_threadsafe(self._starting.spawn, starting)  # a plain function may add it

    def extension(self, kind: type[E]) -> E:
        """The extension of this class, added with its defaults if it is not there yet."""
        if kind.identifier not in self.extensions:
            self.add_extension(kind())
        found = self.extensions[kind.identifier]
        assert isinstance(found, kind)
        return found

    def behind(self, extension: Extension) -> Handler:
        """What `call_next` is for this extension, for work that it starts by itself."""
        layers = list(self.extensions.values())
        return stack(layers[layers.index(extension) + 1 :], self._inner)

    @property
    def store(self) -> "Store":
        if self._store is None:
            from briskmcp.store import default_url, open_store

            self._store = open_store(self.store_url or default_url(self.name, self._source), self.name)
        return self._store

    @property
    def seal(self) -> "Seal":
        if self._seal is None:
            from briskmcp.service.seal import Seal

            self._seal = Seal(self.name, lambda: self.store, self._state_security)
        return self._seal

    @property
    def input_timeout(self) -> float:
        return (self._state_security and self._state_security.ttl) or self.limits.input_timeout

    def header_parameters(self, request: Request, exchange: Exchange) -> Sequence[HeaderParameter]:
        """The arguments of this `tools/call` that must be mirrored in headers."""
        return ()

    async def admit(self, headers: Mapping[str, str], principal: AccessToken | None) -> None:
        """Override it to refuse an HTTP request, by raising MCPError, before its body is read."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the lifespan now, rather than from the first request until the process ends."""
        await self.lifespan.acquire()
        try:
            yield
        finally:
            await self.lifespan.release()

    @asynccontextmanager
    async def _run_lifespan(self) -> AsyncIterator[None]:
        self.worker_id = os.urandom(12).hex()
        self._build_stack()
        for layer in self.middleware:
            if hasattr(layer, "attach"):
                layer.attach(self)
        async with AsyncExitStack() as resources:
            resources.push_async_callback(self._close)
            if self._user_lifespan is not None:
                self.lifespan_context = await resources.enter_async_context(self._user_lifespan(self))
            resources.push_async_callback(self.stop_work)
            for extension in list(self.extensions.values()):
                await resources.enter_async_context(extension.running())
            self._resources = resources
            yield

    async def stop_work(self) -> None:
        """End all that outlives a request, while what the lifespan opened is still there."""
        self._resources = None
        await self.subscriptions.close()

    async def _close(self) -> None:
        if self._store is not None:
            await self._store.close()

    async def drain(self, grace: float) -> None:
        """Take no new call, end the streams, and wait up to `grace` seconds for the calls that run."""
        self.draining = True
        for callback in self.on_drain:
            callback()
        self.subscriptions.end_all()
        deadline = asyncio.get_running_loop().time() + grace
        await asyncio.sleep(0)
        while (self.active_calls or self.subscriptions.count) and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)

    def custom_route(
        self, path: str, methods: list[str], name: str | None = None, include_in_schema: bool = True
    ) -> Callable[[F], F]:
        """Serve a Starlette endpoint beside the MCP one. It is not behind the token verifier."""

        def register(endpoint: F) -> F:
            route = {"path": path, "endpoint": endpoint, "methods": methods, "name": name}
            self.routes.append({**route, "include_in_schema": include_in_schema})
            return endpoint

        return register

    def streamable_http_app(self, **options: Any) -> "HttpApp":
        """The ASGI app. Options: `streamable_http_path`, `json_response`, `transport_security`, `health_path`."""
        from briskmcp.service.http.app import HttpApp

        return HttpApp(self, **options)

    def sse_app(self, *, sse_path: str = "/sse", message_path: str = "/messages/", **options: Any) -> "HttpApp":
        """The same app, with the two endpoints of the deprecated HTTP+SSE transport as well."""
        return self.streamable_http_app(sse_path=sse_path, message_path=message_path, **options)

    def run(self, transport: Literal["stdio", "streamable-http", "sse"] = "stdio", **options: Any) -> None:
        """Serve until stopped. Over HTTP the options are `host`, `port` and those of `streamable_http_app`."""
        from briskmcp.service.runner import run

        run(self, transport, options)

    async def run_stdio_async(self) -> None:
        from briskmcp.service.stdio import serve_stdio

        await serve_stdio(self)

    def run_streamable_http_async(self, **options: Any) -> Awaitable[None]:
        from briskmcp.service.runner import serve_http

        return serve_http(self, "streamable-http", **options)


async def _private_copy(request: Request, exchange: Exchange, call_next: Handler) -> Result:
    # Users' middleware may change a result in place, so it never gets a shared one.
    return thaw(await call_next(request, exchange))


def caller_source() -> str:
    """The file whose code is creating a server."""
    frame: Any = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("briskmcp."):
        frame = frame.f_back
    return os.path.abspath(frame.f_globals.get("__file__") or ".")
