"""briskmcp run"""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

import click
import msgspec

from briskmcp.cli.http_options import given_options, http_options, security_settings
from briskmcp.cli.server_file import existing_spec, load_server
from briskmcp.service import process
from briskmcp.service.options import HttpOptions, RunOptions
from briskmcp.service.runner import app_for, log_to_stderr, uvicorn_options
from briskmcp.transport.stdio.standard_streams import claim

if TYPE_CHECKING:
    from briskmcp.service.http.app import HttpApp

# How the settings reach the processes that uvicorn starts.
_SETTINGS = "BRISKMCP_RUN_SETTINGS"

_Transport = Literal["stdio", "streamable-http", "sse"]


class _Settings(msgspec.Struct):
    """All that a process needs to make the app."""

    file: str
    transport: _Transport
    workers: int
    host: str
    path: str | None
    json_response: bool
    allow_host: Sequence[str]
    allow_origin: Sequence[str]

    def app_options(self) -> HttpOptions:
        options: HttpOptions = {"host": self.host}
        if self.json_response:
            options["json_response"] = True
        if self.allow_host or self.allow_origin:
            options["transport_security"] = security_settings(self.allow_host, self.allow_origin)
        return options if self.path is None else {**options, "streamable_http_path": self.path}


@click.command("run")
@click.argument("file", metavar="FILE[:OBJECT]")
@click.option("--transport", type=click.Choice(["stdio", "streamable-http", "sse"]), default="stdio", show_default=True)
@http_options
@click.option("--path", help="The endpoint's path (/mcp).")
@click.option("--json-response", is_flag=True, help="Never answer a call with an event stream.")
@click.option("--workers", type=click.IntRange(1), default=1, help="The number of processes (1).")
@click.option("--reload", is_flag=True, help="Start again when a Python file in the file's folder is saved.")
def command(file: str, transport: _Transport, port: int, workers: int, reload: bool, **http: Any) -> None:
    """Serve the MCPServer in a Python file."""
    path, _ = existing_spec(file)
    if transport == "stdio":
        if given := given_options("port", "workers", "reload", *http):
            raise click.UsageError(f"{', '.join(given)}: only for HTTP, so add --transport streamable-http")
        claim()  # before the import, which may print
        _serve(file, transport)
        return
    if reload and workers > 1:
        raise click.UsageError("--reload runs one process, so it cannot go with --workers")
    settings = _Settings(file, transport, workers, **http)
    options = settings.app_options()
    if workers == 1 and not reload:
        _serve(file, transport, port=port, **options)
        return
    import uvicorn

    # Under --reload the file may be broken at first, and must not be loaded here.
    tuning = uvicorn_options(None if reload else load_server(file))
    tuning["loop"] = "briskmcp.service.runner:worker_loop"
    os.environ[_SETTINGS] = json.dumps(msgspec.structs.asdict(settings))
    processes: dict[str, Any] = {"reload": True, "reload_dirs": [str(path.parent)]} if reload else {"workers": workers}
    uvicorn.run(f"{__name__}:worker_app", factory=True, host=settings.host, port=port, **processes, **tuning)


def _serve(file: str, transport: _Transport, **options: Unpack[RunOptions]) -> None:
    load_server(file).run(transport, **options)
    # The file's own threads too: no program goes on that could need them.
    process.exit_in_spite_of(process.holding_up_exit(), now=True)


def worker_app() -> "HttpApp":
    settings = _Settings(**json.loads(os.environ[_SETTINGS]))
    server = load_server(settings.file)
    server.worker.lifespan.is_one_of_many = settings.workers > 1
    log_to_stderr(server.log_level)
    return app_for(server, settings.transport, settings.app_options())
