"""briskmcp dev"""

import os
import socket
import threading
import webbrowser
from pathlib import Path
from typing import Any

import click

from briskmcp import types
from briskmcp.cli.exits import run_command
from briskmcp.cli.server_file import split_spec
from briskmcp.cli.target import Target, takes_target
from briskmcp.cli.terminal.display import say, show_wire_event
from briskmcp.client.client import Client
from briskmcp.transport.connection import Trace, WireEvent
from briskmcp.transport.stdio.child import StdioServerParameters

_PORT = click.IntRange(0, 65535)
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command("dev")
@takes_target
@click.option("--port", type=_PORT, default=0, help="The page's port (any free one).")
@click.option("--sandbox-port", type=_PORT, default=0, help="The port of the sandbox for apps (any free one).")
@click.option("--root", "roots", type=_FOLDER, multiple=True, help="A folder to give when the server asks for roots.")
@click.option("--no-open", is_flag=True, help="Only print the address; open no browser.")
@click.option("--no-reload", is_flag=True, help="Do not start the server again when a Python file is saved.")
def command(
    target: Target, port: int, sandbox_port: int, roots: tuple[Path, ...], no_open: bool, no_reload: bool
) -> None:
    """Open a page to browse, call and watch a server."""
    from briskmcp.inspector.serve import serve

    def client(trace: Trace, **options: Any) -> Client:
        def trace_twice(event: WireEvent) -> None:
            trace(event)
            show_wire_event(event)

        if roots:
            listed = [types.Root(uri=root.as_uri(), name=root.name) for root in roots]
            options["list_roots_callback"] = lambda _: types.ListRootsResult(roots=listed)
        return target.client(trace=trace_twice if target.trace else trace, **options)

    def announce(address: str, for_one_use: str) -> None:
        say(f"The inspector is at {address}\nPress Ctrl+C to stop it.")
        if not no_open:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[for_one_use], daemon=True).start()

    target.client()  # a bad target or option is told here, before any page opens
    watched = None if no_reload else _python_file(target)
    with _listening(port, "--port") as page, _listening(sandbox_port, "--sandbox-port") as sandbox:
        run_command(serve(client, page, sandbox, watched, announce))


def _python_file(target: Target) -> Path | None:
    """The target's own file, or the one that its command names, as in `uv run server.py`."""
    server, _ = target.resolve()
    if not isinstance(server, StdioServerParameters):
        return None
    files = [Path(server.cwd or "", os.path.expanduser(word)) for word in [server.command, *server.args]]
    return next(
        (spec.path.resolve() for file in files if (spec := split_spec(str(file))) and spec.path.is_file()), None
    )


def _listening(port: int, option: str) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise click.UsageError(f"Port {port} cannot be used ({error.strerror}): give another {option}") from None
