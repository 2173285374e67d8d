"""Many servers as one, for an application that has a model and a user."""

import os
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec

from briskmcp import types
from briskmcp.client.callbacks import invoke
from briskmcp.client.client import Client
from briskmcp.client.subscriptions import Subscription, listen_filter
from briskmcp.extensions.apps import EXTENSION_ID as APPS
from briskmcp.extensions.base_client import ProgressCallback
from briskmcp.host import names
from briskmcp.host.config.load import load_config
from briskmcp.host.listen import ListenStreams
from briskmcp.host.merged import Location, Merged
from briskmcp.host.roster import Roster, Send
from briskmcp.host.subject import PROMPT, RESOURCE, TOOL, Subject, subject_of
from briskmcp.host.upstream import ServerStatus, Upstream, seeing_apps
from briskmcp.protocol import methods
from briskmcp.protocol.budget import Budget
from briskmcp.protocol.errors import ConnectionClosedError, clip, invalid_params
from briskmcp.protocol.handler import JSON, Exchange, Request, Result, for_current_caller
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.protocol.pages import well_formed
from briskmcp.runtime.rounds import INPUT_REQUIRED, binding, digest, is_retry

R = TypeVar("R", bound=types.Model)
_DECLINED = {"content": [{"type": "text", "text": "The user declined this tool call."}], "isError": True}


@dataclass(frozen=True)
class ToolCall:
    """What the consent hook is asked about. `name` is as the model sees it, and `tool` as its server does."""

    server: str
    tool: str
    name: str
    arguments: JSON
    definition: types.Tool | None


class Host:
    """`async with Host({"name": target, ...}) as host`. It is a Handler too, so `Client(host)` works.

    `consent(call)` may be plain or async, and the tool runs only if it returns True. Any other keyword goes to each
    server's `Client`; a callback's `context.server` says which one is asking. `gate` stands before every round that
    the Handler sends to a server. `memory` is the budget of a Service that the host is part of.
    """

    def __init__(
        self,
        servers: Mapping[str, Any],
        *,
        consent: Callable[[ToolCall], bool | Awaitable[bool]] | None = None,
        startup_wait: float = 10,
        gate: Send | None = None,
        memory: Budget | None = None,
        **client_options: Any,
    ) -> None:
        if wrong := sorted(client_options.keys() & {"headers", "auth", "name"}):
            raise TypeError(f"{wrong[0]}= would go to every server: put it in one server's config entry")
        limits = client_options.get("limits", DEFAULT_LIMITS)
        memory = memory or Budget(limits.memory, "bytes in memory", "Limits.max_buffered_bytes")
        self.roster = Roster(servers, client_options, startup_wait, memory)
        self.streams = ListenStreams(self.roster)
        self.merged = Merged(self.roster, gate or self.roster.send, self.streams)
        self._own = Merged(self.roster, self._send_as_self, self.streams)
        self._consent = consent
        self._consented: Counter[str] = Counter()  # rounds that may be answered without asking again
        self._is_open = False

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """Raises ConfigError for a file that cannot be read. A bad entry only shows in `status()`."""
        return cls(load_config(path, use_logins=True).servers, **options)

    async def __aenter__(self) -> Self:
        """Starts every server and returns at once."""
        if self._is_open:
            raise RuntimeError("This host is already open")
        self._is_open = True
        self.roster.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._is_open = False
        self.streams.end_all()
        await self.roster.close()

    def _require_open(self) -> None:
        if not self._is_open:
            raise ConnectionClosedError("the host is not open: use `async with Host(...)`", may_have_run=False)

    def status(self) -> dict[str, ServerStatus]:
        return {name: upstream.status() for name, upstream in self.roster.upstreams.items()}

    async def update(self, servers: Mapping[str, Any]) -> None:
        """Change the set of servers. Calls that run, and calls that wait for an answer, finish where they began."""
        self._require_open()
        await self.roster.replace(servers)

    async def client(self, server: str) -> Client:
        """One server's open client, in that server's own names and with no consent hook."""
        return (await self._ready(server)).client

    async def _ready(self, server: str) -> Upstream:
        self._require_open()
        upstream = self.roster.get(server)
        await upstream.require_ready()
        return upstream

    # As a Handler

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        self._require_open()
        if self._consent is None or request.method != TOOL or (subject := subject_of(request)) is None:
            return await self.merged(request, exchange)
        location, call = await self.merged.locate(subject, exchange), binding(request, exchange)
        # Looking like a retry is not enough: it must answer a round that this host passed on.
        ticket = digest([call, request.params.get("requestState")])
        if is_retry(request.params) and ticket in self._consented:
            self._consented -= Counter([ticket])
        elif not await self._agrees(subject.name, location, request.params.get("arguments") or {}):
            return dict(_DECLINED)
        result = await self.merged.forward(subject, location, request, exchange)
        if result.get("resultType") == INPUT_REQUIRED:
            self._consented[digest([call, result.get("requestState")])] += 1
            if len(self._consented) > DEFAULT_LIMITS.max_held_calls:
                del self._consented[next(iter(self._consented))]
        return result

    async def _agrees(self, name: str, location: Location, arguments: JSON) -> bool:
        upstream = await self._ready(location.server)
        if self._consent is None:
            return True
        known = well_formed([upstream.tools[location.name]], types.Tool) if location.name in upstream.tools else []
        call = ToolCall(location.server, location.name, name, arguments, known[0] if known else None)
        return await invoke(self._consent, call) is True

    async def is_app_only(self, location: Location) -> bool:
        upstream = self.roster.upstreams.get(location.server)
        if upstream is not None:
            await upstream.wait_for_start_as_a_call()
        return upstream is not None and names.is_app_only(upstream.tools.get(location.name, {}))

    def _send_as_self(self, server: str, request: Request, exchange: Exchange) -> Awaitable[Result]:
        upstream = self.roster.get(server)
        if upstream.has_run:
            # As the typed calls are sent, so that they reach the session whose lists and events these are.
            exchange = upstream.client.pipeline.new_exchange(exchange.notify)
            fields = upstream.client.meta
            request = request.replace(meta=seeing_apps(fields) if request.declares(APPS) else fields)
        return self.roster.send(server, request, exchange)

    # Typed

    async def list_tools(self, *, app_only: bool = False) -> types.ListToolsResult:
        """What the model may be given. `app_only=True` adds the tools that only an app's page may call."""
        return await self._list("tools/list", types.ListToolsResult, types.Tool, seeing_apps({}) if app_only else {})

    async def list_prompts(self) -> types.ListPromptsResult:
        return await self._list("prompts/list", types.ListPromptsResult, types.Prompt, {})

    async def list_resources(self) -> types.ListResourcesResult:
        return await self._list("resources/list", types.ListResourcesResult, types.Resource, {})

    async def list_resource_templates(self) -> types.ListResourceTemplatesResult:
        kind = types.ListResourceTemplatesResult
        return await self._list("resources/templates/list", kind, types.ResourceTemplate, {})

    async def _list(self, method: str, kind: type[R], item: type, fields: JSON) -> R:
        self._require_open()
        member = names.LISTS[method].member
        result = await self._own(Request(method, {}, fields), for_current_caller())
        return kind.model_validate({**result, member: well_formed(result[member], item)})

    async def call_tool(
        self,
        name: str,
        arguments: JSON | None = None,
        read_timeout_seconds: float | None = None,
        progress_callback: ProgressCallback | None = None,
        *,
        meta: JSON | None = None,
        app_only: bool = False,
    ) -> types.CallToolResult:
        """A call that the consent hook declines gives an error result, for the model to read."""
        location = await self._locate(TOOL, name)
        if not app_only and await self.is_app_only(location):
            raise invalid_params(f"Unknown tool: {clip(name)}")
        if not await self._agrees(name, location, arguments or {}):
            return types.CallToolResult.model_validate(_DECLINED)
        with await self._ready(location.server) as client:
            result = await client.call_tool(
                location.name, arguments, read_timeout_seconds, progress_callback, meta=meta
            )
        return result if all(block.type == "text" for block in result.content) else self._public(location, TOOL, result)

    async def get_prompt(
        self, name: str, arguments: dict[str, str] | None = None, **options: Any
    ) -> types.GetPromptResult:
        location = await self._locate(PROMPT, name)
        with await self._ready(location.server) as client:
            return self._public(location, PROMPT, await client.get_prompt(location.name, arguments, **options))

    async def read_resource(self, uri: object, **options: Any) -> types.ReadResourceResult:
        location = await self._locate(RESOURCE, str(uri))
        with await self._ready(location.server) as client:
            return self._public(location, RESOURCE, await client.read_resource(location.name, **options))

    async def complete(
        self,
        ref: types.PromptReference | types.ResourceTemplateReference,
        argument: dict[str, str],
        context_arguments: dict[str, str] | None = None,
    ) -> types.CompleteResult:
        kind, member = (PROMPT, "name") if isinstance(ref, types.PromptReference) else (RESOURCE, "uri")
        location = await self._locate(kind, getattr(ref, member))
        own = msgspec.structs.replace(ref, **{member: location.name})
        with await self._ready(location.server) as client:
            return await client.complete(own, argument, context_arguments)

    async def _locate(self, kind: str, name: str) -> Location:
        self._require_open()
        return await self._own.locate(Subject(kind, name), for_current_caller())

    def _public(self, location: Location, method: str, result: R) -> R:
        return result.model_validate(names.public_result(self.roster.labels[location.server], method, result.to_json()))

    def listen(
        self,
        *,
        tools_list_changed: bool = False,
        prompts_list_changed: bool = False,
        resources_list_changed: bool = False,
        resource_subscriptions: Sequence[str] = (),
    ) -> Subscription:
        """As `Client.listen`. A server's loss and its return are list changes too."""
        self._require_open()
        wanted = listen_filter(tools_list_changed, prompts_list_changed, resources_list_changed, resource_subscriptions)
        request = Request(methods.LISTEN, {"notifications": wanted})
        return Subscription(lambda notify: self._own(request, for_current_caller(notify)), lambda: self._is_open)
