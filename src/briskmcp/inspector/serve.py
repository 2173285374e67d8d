"""The inspector's process: two loopback sockets, the connection, and the watch on the server's files."""

import asyncio
import importlib.util
import logging
import os
import socket
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

import uvicorn
import watchfiles

from briskmcp.inspector.connection import ClientFactory, ServerConnection
from briskmcp.inspector.feed import Feed
from briskmcp.inspector.web import WebApp
from briskmcp.service.process import ExitSignals


async def serve(
    factory: ClientFactory,
    page: socket.socket,
    sandbox: socket.socket,
    watched: Path | None,
    announce: Callable[[str, str], None],
) -> None:
    """Runs until SIGINT or SIGTERM. `announce` gets the page's address, and a second one that works only once."""
    feed = Feed()
    logging.getLogger("briskmcp").addHandler(_WarningsToPage(feed))
    connection = ServerConnection(factory, feed, watched.name if watched else None)
    port = page.getsockname()[1]
    app = WebApp(connection, feed, port, sandbox.getsockname()[1])
    config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=2)
    server, stop = _Server(config), asyncio.Event()
    with ExitSignals(stop.set):
        async with asyncio.TaskGroup() as tasks:
            if watched is not None:
                tasks.create_task(_reload_on_save(watched.parent, connection, feed, stop))
            connected = tasks.create_task(connection.run())
            tasks.create_task(server.serve([page, sandbox]))
            announce(f"http://127.0.0.1:{port}/#token={app.token}", f"http://127.0.0.1:{port}/#token={app.ticket}")
            await stop.wait()
            feed.end()
            server.should_exit = True
            connected.cancel()


class _WarningsToPage(logging.Handler):
    """The client's warnings say, for one, why a tool is missing from the list."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(logging.WARNING)
        self._feed = feed
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._feed.log, "client", record.getMessage(), record.levelname.lower())


class _Server(uvicorn.Server):
    def capture_signals(self) -> nullcontext[None]:  # type: ignore[override]
        # uvicorn would wait for the pages' streams, and then end the process before the server's child is stopped.
        return nullcontext()


async def _reload_on_save(folder: Path, connection: ServerConnection, feed: Feed, stop: asyncio.Event) -> None:
    def is_source(change: watchfiles.Change, path: str) -> bool:
        # Relative, so that a project below a folder with an ignored name is still watched.
        return python_files(change, os.path.relpath(path, folder))

    python_files = watchfiles.PythonFilter()
    try:
        async for changes in watchfiles.awatch(
            folder, watch_filter=is_source, stop_event=stop, ignore_permission_denied=True
        ):
            paths = sorted({path for _, path in changes})
            for path in paths:
                # Python takes its bytecode for current if a save keeps the file's size and second.
                with suppress(OSError):
                    Path(importlib.util.cache_from_source(path)).unlink()
            feed.log("inspector", f"Reloading: {', '.join(Path(path).name for path in paths)} changed")
            connection.reconnect()
    except (OSError, RuntimeError) as error:
        feed.log("inspector", f"{folder} cannot be watched, so press Reconnect after a save: {error}", "error")
