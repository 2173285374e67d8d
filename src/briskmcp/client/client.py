"""A typed face on any Handler."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec

from briskmcp import types
from briskmcp.client import callbacks as user
from briskmcp.client.cache import CacheConfig, ResultCache
from briskmcp.client.connect import connector, normalize
from briskmcp.client.subscriptions import Subscription, listen_filter
from briskmcp.client.timeouts import Timeouts
from briskmcp.client.tool_index import ToolIndex
from briskmcp.extensions.base import Extension, identifier_of
from briskmcp.extensions.tasks.client import Task, TasksClient
from briskmcp.legacy.client.era import own_sessions_of
from briskmcp.protocol import meta as keys, methods
from briskmcp.protocol.errors import (
    UNSUPPORTED_PROTOCOL_VERSION,
    ConnectionClosedError,
    InvalidResultError,
    RemoteError,
    clip,
)
from briskmcp.protocol.handler import (
    JSON,
    CacheMode,
    Exchange,
    Handler,
    Middleware,
    Notify,
    Request,
    Result,
    for_current_caller,
    stack,
)
from briskmcp.protocol.limits import DEFAULT_LIMITS, Limits
from briskmcp.protocol.pages import all_pages, well_formed
from briskmcp.runtime.background import Background
from briskmcp.runtime.rounds import DEFAULT_MAX_ROUNDS, digest, run_rounds
from briskmcp.runtime.tracing import tracing_middleware
from briskmcp.transport.connection import Connection, ConnectOptions, Trace
from briskmcp.transport.http.client import Auth, shown
from briskmcp.transport.outgoing import plain

if TYPE_CHECKING:
    from briskmcp.legacy.client.own_sessions import OwnSessions

E = TypeVar("E", bound=Extension)
R = TypeVar("R", bound=types.Model)
_DEFAULT_CACHE = CacheConfig()


class Client:
    """`async with Client(target) as client`, for a URL, a command, a server object or any Handler.

    `client.handler` is the server as a Handler: one round of plain JSON, with the caller's own `_meta`.
    Through it, each verified principal gets a session of their own with an older server, unless `share_session=True`.
    `shared=True` says that the client only passes on others' calls, and has no user for its callbacks to ask.
    `tasks=False` leaves the Tasks extension undeclared, so that every call is an ordinary one.
    `raise_exceptions=True` is for tests in process: an unexpected exception on the server is not concealed.
    """

    def __init__(
        self,
        server: Any,
        *,
        headers: Mapping[str, str] | None = None,
        auth: str | Auth | None = None,
        mode: str = "auto",
        read_timeout_seconds: float | None = 60,
        total_timeout_seconds: float | None = 3600,
        elicitation_callback: user.ElicitationCallback | None = None,
        elicitation_capabilities: types.ElicitationCapability | None = None,
        sampling_callback: user.SamplingCallback | None = None,
        sampling_capabilities: types.SamplingCapability | None = None,
        list_roots_callback: user.RootsCallback | None = None,
        logging_callback: user.LoggingCallback | None = None,
        log_level: types.LoggingLevel | None = None,
        message_handler: user.MessageHandler | None = None,
        client_info: types.Implementation | None = None,
        input_required_max_rounds: int = DEFAULT_MAX_ROUNDS,
        validate_tool_results: bool = True,
        extensions: Sequence[Extension] | None = None,
        middleware: Sequence[Middleware] | None = None,
        cache: CacheConfig | None = _DEFAULT_CACHE,
        limits: Limits = DEFAULT_LIMITS,
        trace: Trace | None = None,
        name: str | None = None,
        shared: bool = False,
        share_session: bool = False,
        tasks: bool = True,
        raise_exceptions: bool = False,
    ) -> None:
        self._target = normalize(server)
        url = getattr(self._target, "url", None)
        self.address = shown(url) if url else getattr(self._target, "name", None) or str(self._target)
        # Makes the Exchange of a call that the program itself chooses to make.
        # A server in this process would otherwise give a tool's caller all the rights of the process.
        self.own_exchange = for_current_caller if callable(self._target) else Exchange
        self.total_timeout_seconds = total_timeout_seconds
        self.limits = limits
        self._read_timeout = read_timeout_seconds
        self._name = name
        self._max_rounds = input_required_max_rounds
        self._validates = validate_tool_results
        self.callbacks = user.Callbacks(
            elicitation=elicitation_callback,
            elicitation_capabilities=elicitation_capabilities,
            sampling=sampling_callback,
            sampling_capabilities=sampling_capabilities,
            roots=list_roots_callback,
            logging=logging_callback,
            messages=message_handler,
        )
        self.extensions = {identifier_of(extension): extension for extension in extensions or ()}
        if tasks:
            self.extensions.setdefault(TasksClient.identifier, TasksClient())
        self.meta = self._declare(client_info, log_level or ("debug" if logging_callback else None))
        self._tools = ToolIndex(limits, mirrors=url is not None)
        self.cache = None if cache is None else ResultCache(cache, self._identity)
        self._options = ConnectOptions(
            limits=limits,
            mode=mode,
            headers=headers,
            auth=auth,
            trace=trace,
            raise_exceptions=raise_exceptions,
            meta=self.meta,
            header_parameters=self._tools.header_parameters,
            on_notification=self._on_notification,
            answer_directly=None if shared else self.answer,
            share_session=share_session,
            on_private_change=self._on_own_change,
        )
        # Each gets an owner, and a list change of that principal's own session with an older server.
        self.own_change_watchers: list[Callable[[str, str], None]] = []
        self._connect = connector(self._target, self._options)
        layers: list[Any] = [*tracing_middleware("client"), *(middleware or ()), self.cache]
        self._timeouts = Timeouts(read_timeout_seconds, total_timeout_seconds, self.address)
        self.handler: Handler = stack(filter(None, [*layers, self._timeouts, self._tools]), self._transmit)
        # An extension that only declares something costs a call nothing.
        wrapping = [found for found in self.extensions.values() if type(found).__call__ is not Extension.__call__]
        self._to_completion = stack(wrapping, self._answer_rounds)
        self._connection: Connection | None = None
        self._resources = AsyncExitStack()
        self._notices = Background()
        self._discovered: types.DiscoverResult | None = None
        for extension in self.extensions.values():
            extension.attach(self)

    def _declare(self, info: types.Implementation | None, log_level: str | None) -> JSON:
        if log_level is not None and (log_level := log_level.lower()) not in keys.LOG_LEVELS:
            raise ValueError(f"log_level must be one of {', '.join(keys.LOG_LEVELS)}, not {log_level!r}")
        capabilities = self.callbacks.capabilities()
        if self.extensions:
            capabilities["extensions"] = {name: extension.settings for name, extension in self.extensions.items()}
        info = info or types.Implementation(name="briskmcp", version=keys.PACKAGE_VERSION)
        fields = {keys.VERSION: keys.PROTOCOL_VERSION, keys.CLIENT_INFO: info.to_json()}
        return {**fields, keys.CLIENT_CAPABILITIES: capabilities, **({keys.LOG_LEVEL: log_level} if log_level else {})}

    async def __aenter__(self) -> Self:
        if self._connection is not None:
            raise RuntimeError("This client is already open")
        self._connection = self._connect()
        try:
            await self.discover()
            for extension in self.extensions.values():
                await self._resources.enter_async_context(extension.running())
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """From any task, any number of times."""
        try:
            await self._resources.aclose()
        finally:
            connection, self._connection = self._connection, None
            if connection is not None:
                self._timeouts.end_all()
                try:
                    await asyncio.sleep(0)  # calls and listeners in flight fail now, the same on every transport
                finally:
                    await connection.close()

    # The server

    async def discover(self) -> types.DiscoverResult:
        try:
            result = await self.request("server/discover", cache_mode="bypass")
        except RemoteError as error:
            supported = error.data.get("supported") if isinstance(error.data, dict) else None
            if error.code != UNSUPPORTED_PROTOCOL_VERSION or not isinstance(supported, list):
                raise
            if keys.PROTOCOL_VERSION not in supported:
                raise RemoteError(error.code, f"{self.address} speaks only {clip(supported)}", error.data) from None
            result = await self.request("server/discover", cache_mode="bypass")
        self._discovered = self.typed(result, types.DiscoverResult)
        return self._discovered

    @property
    def _server(self) -> types.DiscoverResult:
        if self._discovered is None:
            raise RuntimeError("Open the client first: async with Client(...) as client")
        return self._discovered

    @property
    def protocol_version(self) -> str:
        versions = self._server.supported_versions
        return keys.PROTOCOL_VERSION if keys.PROTOCOL_VERSION in versions or not versions else versions[0]

    @property
    def server_capabilities(self) -> types.ServerCapabilities:
        return self._server.capabilities

    @property
    def instructions(self) -> str | None:
        return self._server.instructions

    @property
    def server_info(self) -> types.Implementation | None:
        try:
            return types.Implementation.model_validate((self._server.meta or {}).get(keys.SERVER_INFO))
        except ValueError:
            return None

    @property
    def name(self) -> str:
        """What callbacks are told the server is called."""
        return self._name or (self.server_info.name if self.server_info else self.address)

    @property
    def own_sessions(self) -> "OwnSessions | None":
        """The principals' own sessions, if the server is a remote one of an older revision."""
        return own_sessions_of(self._connection)

    def extension(self, kind: type[E]) -> E:
        found = self.extensions.get(kind.identifier)
        if not isinstance(found, kind):
            raise ValueError(f"This client lacks that extension: pass extensions=[{kind.__name__}()]")
        return found

    # Requests

    async def request(
        self,
        method: str,
        params: JSON | None = None,
        *,
        meta: JSON | None = None,
        progress_callback: user.ProgressCallback | None = None,
        read_timeout_seconds: float | None = None,
        cache_mode: CacheMode = "use",
        detach: bool = False,
    ) -> Result:
        """Any method, as plain JSON, with its questions answered. A task is followed to its end, unless `detach`."""
        if cache_mode not in ("use", "refresh", "bypass"):
            raise ValueError(f"cache_mode must be 'use', 'refresh' or 'bypass', not {cache_mode!r}")
        fields = {**self.meta, **plain(meta)} if meta else self.meta
        if progress_callback is not None or methods.METHODS.get(method, methods.UNKNOWN).may_ask:
            # Even with no callback, progress shows that the server is alive.
            fields = {**fields, keys.PROGRESS_TOKEN: 0}
        call = self.own_exchange(partial(self.callbacks.notice, progress=progress_callback))
        call.read_timeout, call.cache_mode = read_timeout_seconds, cache_mode
        result = await self._to_completion(Request(method, plain(params or {}), fields), call)
        if result.get("resultType", "complete") != "complete":
            if result["resultType"] == "task" and method == "tools/call" and TasksClient.identifier in self.extensions:
                return result if detach else await self.extension(TasksClient).follow(result, call.notify)
            raise InvalidResultError(f"unknown resultType {clip(result['resultType'])}", address=self.address)
        return result

    def typed(self, result: Result, kind: type[R]) -> R:
        try:
            return msgspec.convert(result, kind)
        except msgspec.ValidationError as error:
            raise InvalidResultError(f"not a valid {kind.__name__}: {clip(str(error))}", address=self.address) from None

    async def call_tool(
        self,
        name: str,
        arguments: JSON | None = None,
        read_timeout_seconds: float | None = None,
        progress_callback: user.ProgressCallback | None = None,
        *,
        meta: JSON | None = None,
    ) -> types.CallToolResult:
        params = {"name": name, "arguments": arguments or {}}
        result = await self.request(
            "tools/call",
            params,
            meta=meta,
            progress_callback=progress_callback,
            read_timeout_seconds=read_timeout_seconds,
        )
        return await self._checked(params, result, read_timeout_seconds)

    async def _checked(self, params: JSON, result: Result, seconds: float | None = None) -> types.CallToolResult:
        if self._validates and not result.get("isError"):
            await self._tools.check_result(
                self._fresh, Request("tools/call", params, self.meta), result, seconds or self._read_timeout
            )
        return self.typed(result, types.CallToolResult)

    async def start_task(self, name: str, arguments: JSON | None = None, **options: Any) -> Task | types.CallToolResult:
        """Call a tool, and leave its task running. The server decides: where it makes no task, this is the result."""
        params = {"name": name, "arguments": arguments or {}}
        result = await self.request("tools/call", params, detach=True, **options)
        return self.typed(result, Task) if result.get("resultType") == "task" else await self._checked(params, result)

    async def get_task(self, task_id: str) -> Task:
        return await self.extension(TasksClient).get(task_id)

    async def wait_task(
        self, task_id: str, progress_callback: user.ProgressCallback | None = None
    ) -> types.CallToolResult:
        """Follow a task that any process started, answering its questions. Giving up leaves it running."""
        result = await self.extension(TasksClient).wait(
            task_id, partial(self.callbacks.notice, progress=progress_callback)
        )
        return self.typed(result, types.CallToolResult)

    async def cancel_task(self, task_id: str) -> None:
        await self.extension(TasksClient).cancel(task_id)

    async def get_prompt(
        self, name: str, arguments: dict[str, str] | None = None, **options: Any
    ) -> types.GetPromptResult:
        result = await self.request("prompts/get", {"name": name, "arguments": arguments or {}}, **options)
        return self.typed(result, types.GetPromptResult)

    async def read_resource(self, uri: object, **options: Any) -> types.ReadResourceResult:
        return self.typed(await self.request("resources/read", {"uri": str(uri)}, **options), types.ReadResourceResult)

    async def complete(
        self,
        ref: types.PromptReference | types.ResourceTemplateReference,
        argument: dict[str, str],
        context_arguments: dict[str, str] | None = None,
    ) -> types.CompleteResult:
        context = {"context": {"arguments": context_arguments}} if context_arguments else {}
        result = await self.request("completion/complete", {"ref": ref.to_json(), "argument": argument, **context})
        return self.typed(result, types.CompleteResult)

    async def list_tools(self, **options: Any) -> types.ListToolsResult:
        """Every page; with `cursor=` or `all_pages=False`, one. The same holds for the other lists."""
        return await self._list("tools/list", types.ListToolsResult, types.Tool, **options)

    async def list_prompts(self, **options: Any) -> types.ListPromptsResult:
        return await self._list("prompts/list", types.ListPromptsResult, types.Prompt, **options)

    async def list_resources(self, **options: Any) -> types.ListResourcesResult:
        return await self._list("resources/list", types.ListResourcesResult, types.Resource, **options)

    async def list_resource_templates(self, **options: Any) -> types.ListResourceTemplatesResult:
        kind = types.ListResourceTemplatesResult
        return await self._list("resources/templates/list", kind, types.ResourceTemplate, **options)

    async def _list(self, method: str, kind: type[R], item: type, cursor: str | None = None, **options: Any) -> R:
        member = str(methods.METHODS[method].items)
        if options.pop("all_pages", True) and cursor is None:
            fetch, claim = partial(self.request, method, **options), for_current_caller().claim
            result = await all_pages(fetch, member, limits=self.limits, claim=claim)
        else:
            result = await self.request(method, {} if cursor is None else {"cursor": cursor}, **options)
        items = result.get(member)
        return self.typed({**result, member: well_formed(items, item) if isinstance(items, list) else items}, kind)

    def listen(
        self,
        *,
        tools_list_changed: bool = False,
        prompts_list_changed: bool = False,
        resources_list_changed: bool = False,
        resource_subscriptions: Sequence[str] = (),
        extra: JSON | None = None,
    ) -> Subscription:
        """`async with client.listen(...) as events: async for event in events`. `extra` is for extensions' filters."""
        wanted = listen_filter(tools_list_changed, prompts_list_changed, resources_list_changed, resource_subscriptions)
        request = Request(methods.LISTEN, {"notifications": {**wanted, **(extra or {})}}, self.meta)

        def open_stream(notify: Notify) -> Awaitable[Result]:
            return self.handler(request, self.own_exchange(notify))

        return Subscription(open_stream, lambda: self._connection is not None)

    # The layers

    def answer(self, questions: JSON) -> Awaitable[JSON]:
        """The `inputResponses` for these `inputRequests`, from the callbacks."""
        return self.callbacks.answer(self.name, questions)

    def _answer_rounds(self, request: Request, exchange: Exchange) -> Awaitable[Result]:
        return run_rounds(self.handler, request, exchange, self.answer, self._max_rounds)

    def _fresh(self, request: Request, exchange: Exchange) -> Awaitable[Result]:
        call = self.own_exchange(self.callbacks.notice)
        call.cache_mode = "refresh"
        return self.handler(request, call)

    def _transmit(self, request: Request, exchange: Exchange) -> Awaitable[Result]:
        if self._connection is None:
            message = "the client is not open: use `async with Client(...)`"
            raise ConnectionClosedError(message, address=self.address, may_have_run=False)
        if request.meta.get(keys.VERSION) != keys.PROTOCOL_VERSION:
            # A caller's request speaks the caller's revision; this hop speaks ours.
            fields = {keys.CLIENT_CAPABILITIES: {}, **request.meta, keys.VERSION: keys.PROTOCOL_VERSION}
            request = request.replace(meta=fields)
        return self._connection(request, exchange)

    def _identity(self, exchange: Exchange) -> str | None:
        credentials: str | None = getattr(self._connection, "identity", "")
        caller = exchange.principal
        if credentials is None or (caller is None and exchange.headers is not None):
            return None  # anonymous callers over HTTP are not one person
        return f"{credentials}\n{exchange.owner}\n{caller and digest(caller.token)}"

    def _on_own_change(self, owner: str, method: str) -> None:
        if self.cache is not None:
            self.cache.notice(method, {})
        for watcher in self.own_change_watchers:
            watcher(owner, method)

    def _on_notification(self, method: str, params: JSON) -> None:
        if self.cache is not None:
            self.cache.notice(method, params)
        if (self.callbacks.logging or self.callbacks.messages) and len(self._notices) < 10_000:
            self._notices.spawn(self.callbacks.notice(method, params))
