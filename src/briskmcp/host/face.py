"""The Client behind a Host's typed calls to one server.

It answers that server's questions, follows its tasks and checks its results, as the server's own Client would. But it
has no connection: each round goes to the Host's Handler, so whatever holds there holds for typed calls too.
"""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from briskmcp.client.client import Client
from briskmcp.extensions.base import Extension
from briskmcp.extensions.tasks.client import TasksClient
from briskmcp.protocol.handler import Exchange, Handler, Request, Result


class _Borrowed(Extension):
    """An extension that sees the face's calls, and stays attached to the server's own client."""

    def __init__(self, extension: Extension) -> None:
        self.identifier = extension.identifier
        self.settings = extension.settings
        self._extension = extension

    def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Awaitable[Result]:
        return self._extension(request, exchange, call_next)


@asynccontextmanager
async def face_of(client: Client, new_client: Callable[..., Client], rounds: Handler) -> AsyncIterator[Client]:
    """`new_client` makes one with the settings of `client`, and `rounds` takes requests in the server's own names."""
    # Tasks get a follower of the face's own, so that their polls are rounds like any other.
    extensions = [copy.copy(e) if isinstance(e, TasksClient) else _Borrowed(e) for e in client.extensions.values()]
    face = new_client(name=client.name, extensions=extensions)
    face.pipeline = client.pipeline  # which knows the tools' output schemas
    face.handler = rounds
    async with AsyncExitStack() as running:
        for extension in extensions:
            await running.enter_async_context(extension.running())
        yield face
