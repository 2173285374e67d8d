"""The Context that a function is given. `base_context.py` has most of its methods."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, cast

import typing_extensions

from briskmcp.protocol.handler import JSON, RequestId, current_caller
from briskmcp.server.any_thread import waits_from_any_thread
from briskmcp.server.asking.current import PassingRun, note_context, noted_context
from briskmcp.server.asking.replay import Run
from briskmcp.server.base_context import BaseContext
from briskmcp.server.registry import Items
from briskmcp.worker.worker import get_worker

if TYPE_CHECKING:
    from pydantic import AnyUrl

    from briskmcp.server.mcpserver import MCPServer
    from briskmcp.server.session import Session

LifespanT = typing_extensions.TypeVar("LifespanT", default=Any)
_RequestT = typing_extensions.TypeVar("_RequestT", default=Any)  # the official SDK's Context has two parameters


class RequestContext(NamedTuple, Generic[LifespanT]):
    """The request as plain data, with what the lifespan yielded, under the official SDK's names."""

    lifespan_context: LifespanT
    request_id: RequestId
    method: str
    params: JSON
    meta: JSON


class ReadResourceContents(NamedTuple):
    """One part of a resource that the server read for itself. A blob has been decoded."""

    content: str | bytes
    mime_type: str | None = None
    meta: JSON | None = None


class Context(BaseContext, Generic[LifespanT, _RequestT]):
    """What a function can know about its request, and do during it. Annotate a parameter with it.

        @mcp.tool
        async def delete(path: str, ctx: Context) -> str:
            answer = await ctx.elicit(f"Delete {path}?", Confirmation)

    In a plain `def` function, call its methods without `await`. `Context[AppState]` types what the lifespan yields.

    Attributes:
        mcp_server: The server that is being called.
    """

    def __init__(self, server: "MCPServer", run: Run, loop: asyncio.AbstractEventLoop | None = None) -> None:
        BaseContext.__init__(self, server.worker, run, loop)
        self.mcp_server = server

    @property
    def lifespan_context(self) -> LifespanT:
        """What the server's lifespan yielded."""
        yielded: LifespanT = self.mcp_server.lifespan_context
        return yielded

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """So that a function under pydantic's `validate_call` may take one."""
        from pydantic_core import core_schema

        return core_schema.is_instance_schema(cls)

    @property
    def request_context(self) -> RequestContext[LifespanT]:
        """The request as plain data, and what the lifespan yielded as its `lifespan_context`."""
        request = self._request
        return RequestContext(
            self.mcp_server.lifespan_context, request.id, request.method, request.params, request.meta
        )

    @property
    def session(self) -> "Session":
        """The official SDK's spellings of this Context's methods. There is no session behind it."""
        from briskmcp.server.session import Session

        return Session(self)

    @waits_from_any_thread
    async def read_resource(self, uri: "str | AnyUrl") -> list[ReadResourceContents]:
        """Read one of this server's resources, with the caller's rights."""
        return await self.mcp_server.read_resource(uri, self)


def get_context() -> Context:
    """The Context of the request being served, for code deep in a call, or in a middleware.

    It can ask only if the tool, prompt or resource has a `Context`, `Depends` or `Resolve` parameter itself.

    Raises:
        RuntimeError: No `MCPServer` is serving a request here.
    """
    with suppress(RuntimeError):
        worker, caller = get_worker(), current_caller.get()
        if isinstance(noted := noted_context(worker), Context):
            return noted
        if isinstance(worker.registry, Items) and caller is not None and caller.request is not None:
            server = cast("MCPServer", worker.registry.service)
            context: Context = Context(server, PassingRun(caller.request, caller), worker.lifespan.loop)
            note_context(context)
            return context
    raise RuntimeError(
        "get_context() works only while an MCPServer serves a request, and in the tasks and threads of that"
    )
